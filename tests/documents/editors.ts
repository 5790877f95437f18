/** Yjs clients, stock and ours. Each is closed when the test ends. */

import type { SeqlineError, SeqlineOptions } from "seqline";
import { YjsProvider } from "seqline/yjs";
import { expect, onTestFinished } from "vitest";
import { WebSocket } from "ws";
import { WebsocketProvider } from "y-websocket";
import * as Y from "yjs";
import { join, ROOM } from "../support/scene.js";
import { mintToken, type Server } from "../support/server.js";

export function stock({ url }: { url: string }, token: string, doc = new Y.Doc()) {
  const provider = new WebsocketProvider(`${url.replace("http", "ws")}/v1/yjs`, ROOM, doc, {
    params: { token },
    WebSocketPolyfill: WebSocket as never,
    maxBackoffTime: 100,
    // With it, clients in one process would converge without any server.
    disableBc: true,
  });
  onTestFinished(() => {
    provider.destroy();
    doc.destroy();
  });
  return { doc, provider, text: doc.getText("text") };
}

export async function syncedStock(at: { url: string }, name: string) {
  const client = stock(at, mintToken(name));
  await expect.poll(() => client.provider.synced).toBe(true);
  return client;
}

export function content(doc: Y.Doc) {
  return { text: doc.getText("text").toDelta(), map: doc.getMap("map").toJSON(), xml: `${doc.getXmlFragment("xml")}` };
}

export function ours(at: { url: string }, name: string, options?: SeqlineOptions, doc = new Y.Doc()) {
  const { client } = join(at, name, options);
  const provider = new YjsProvider(client, ROOM, doc);
  const [story, errors] = [[] as string[], [] as SeqlineError[]];
  provider.on("state", ({ status }) => story.push(status));
  provider.on("error", (error) => errors.push(error));
  onTestFinished(() => doc.destroy());
  const reaches = (status: string) => expect.poll(() => provider.state.status).toBe(status);
  return { client, doc, provider, text: doc.getText("text"), story, errors, reaches };
}

export async function syncedOurs(at: { url: string }, name: string, options?: SeqlineOptions) {
  const editor = ours(at, name, options);
  await editor.reaches("saved");
  return editor;
}

/** The document as the backend reads it. */
export async function stored(server: Server, channel = ROOM): Promise<Y.Doc> {
  const response = await server.request("GET", `channels/${channel}/document`);
  const doc = new Y.Doc();
  Y.applyUpdate(doc, new Uint8Array(await response.arrayBuffer()));
  return doc;
}

export async function storedText(server: Server, channel = ROOM, name = "text"): Promise<string> {
  return `${(await stored(server, channel)).getText(name)}`;
}
