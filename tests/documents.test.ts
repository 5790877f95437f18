/** Stock `y-websocket` clients against the real binary. */

import { expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { WebsocketProvider } from "y-websocket";
import * as Y from "yjs";
import { network, ROOM, startServer } from "./support/scene.js";
import { API_KEY, mintToken } from "./support/server.js";

function open({ url }: { url: string }, token: string, doc = new Y.Doc()) {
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

async function synced(at: { url: string }, name: string) {
  const client = open(at, mintToken(name));
  await expect.poll(() => client.provider.synced).toBe(true);
  return client;
}

function content(doc: Y.Doc) {
  return { text: doc.getText("text").toDelta(), map: doc.getMap("map").toJSON(), xml: `${doc.getXmlFragment("xml")}` };
}

function editAtRandom(doc: Y.Doc, below: (limit: number) => number): void {
  const [text, xml] = [doc.getText("text"), doc.getXmlFragment("xml")];
  // Yjs breaks an emoji wherever an edit begins or ends inside one, and tells others only if the edit changed something.
  const units = text
    .toDelta()
    .map(({ insert }: { insert: unknown }) => (typeof insert === "string" ? insert : " "))
    .join("");
  const whole = (offset: number) => (/[\udc00-\udfff]/.test(units[offset] ?? "") ? offset + 1 : offset);
  const anywhere = below(text.length + 1);
  const at = whole(anywhere);
  const length = whole(Math.min(at + below(6), text.length)) - at;
  const edits = [
    () => text.insert(at, ["a", "日本", "👩‍👩‍👧", "🎉🎉", "word ".repeat(60)][below(5)] ?? ""),
    () => text.insert(anywhere, "b😀", { italic: true }),
    () => text.delete(at, length),
    () => text.format(at, length, { bold: below(2) ? true : null }),
    () => text.insertEmbed(at, { image: below(9) }),
    () => doc.getMap("map").set(`${below(4)}`, Y.Array.from([below(9), 0.5, "é", { deep: [null] }])),
    () => {
      const paragraph = new Y.XmlElement("p");
      paragraph.insert(0, [new Y.XmlText(`${below(99)}`)]);
      xml.insert(below(xml.length + 1), [paragraph]);
    },
    () => xml.length > 0 && xml.delete(below(xml.length), 1),
  ];
  edits[below(edits.length)]?.();
}

test("five clients converge, with a newcomer, through cuts, compaction and kill -9", async () => {
  const { server, proxy } = await network();
  const clients = await Promise.all(["a", "b", "c", "d", "e"].map((name) => synced(proxy, name)));
  let seed = 20;
  const below = (limit: number) => {
    seed = (seed * 48_271) % 2_147_483_647;
    return seed % limit;
  };
  const converge = async () => {
    const stored = async () => {
      const doc = new Y.Doc();
      Y.applyUpdate(
        doc,
        new Uint8Array(await (await server.request("GET", `channels/${ROOM}/document`)).arrayBuffer()),
      );
      return clients.every((client) => Y.equalSnapshots(Y.snapshot(client.doc), Y.snapshot(doc)));
    };
    await expect.poll(stored, { timeout: 40_000, interval: 100 }).toBe(true);
  };

  for (let round = 0; round < 12; round++) {
    const fault = round % 4;
    if (fault === 1) proxy.goOffline();
    if (fault === 3) await server.kill("SIGKILL");
    for (let step = 0; step < 120; step++) {
      editAtRandom(clients[below(5)]?.doc as Y.Doc, below);
      if (fault === 2 && step % 30 === 0) proxy.link.cut();
      await new Promise(setImmediate);
    }
    if (fault === 1) proxy.goOnline();
    if (fault === 3) await server.run();
    await converge();
  }

  const newcomer = await synced(server, "newcomer");
  for (const { doc } of clients) expect(content(doc)).toEqual(content(newcomer.doc));
  expect(newcomer.text.length).toBeGreaterThan(1000);
  const socket = new WebSocket(`${server.url}/v1/ws`);
  onTestFinished(() => socket.close());
  await new Promise((resolve) => socket.once("open", resolve));
  socket.send(JSON.stringify({ type: "hello", token: API_KEY }));
  socket.send(JSON.stringify({ type: "subscribe", channel: `$doc:${ROOM}`, after: "0" }));
  const frames: unknown[] = [];
  socket.on("message", (frame) => frames.push(JSON.parse(`${frame}`)));
  await expect.poll(() => frames[1], { message: "the log was compacted" }).toMatchObject({ reset: "expired" });
});

test("a client that only deleted while offline is heard after the server was killed", async () => {
  const server = await startServer();
  const [ana, bo] = [await synced(server, "ana"), await synced(server, "bo")];
  ana.text.insert(0, "one two");
  await expect.poll(() => `${bo.text}`).toBe("one two");
  await server.kill("SIGKILL");
  bo.text.delete(0, 4);
  await server.run();
  await expect.poll(() => `${ana.text}`).toBe("two");
  expect(`${(await synced(server, "cy")).text}`).toBe("two");
});

test("awareness reaches others and newcomers, and goes with its client", async () => {
  const server = await startServer();
  const ana = await synced(server, "ana");
  ana.provider.awareness.setLocalState({ name: "Ana" });
  const bo = await synced(server, "bo");
  const seen = () => bo.provider.awareness.getStates().get(ana.doc.clientID);
  await expect.poll(seen).toEqual({ name: "Ana" });
  ana.provider.awareness.setLocalState({ name: "Ana", cursor: 3 });
  await expect.poll(seen).toEqual({ name: "Ana", cursor: 3 });
  ana.provider.shouldConnect = false;
  (ana.provider.ws as unknown as WebSocket).terminate();
  await expect.poll(seen).toBeUndefined();
});

test("a reader's edits go nowhere, and it keeps getting those of others", async () => {
  const server = await startServer({ config: '[[channels]]\nmatch = "room:*"\nsubscribe = "users"' });
  const [reader, ana] = [open(server, mintToken("reader", { rooms: "other" })), await synced(server, "ana")];
  reader.doc.getMap("map").set("graffiti", true);
  await expect.poll(() => reader.provider.synced).toBe(true);
  ana.text.insert(0, "x".repeat(2 << 20));
  await expect.poll(() => reader.text.length).toBe(2 << 20);
  expect(content((await synced(server, "cy")).doc).map).toEqual({});
});

test("a bad token, a missing grant and a document past its limit close with their codes", async () => {
  const server = await startServer({ env: { SEQLINE_LIMITS_DOCUMENT_SIZE: "1KiB" } });
  const large = new Y.Doc();
  large.getText("text").insert(0, "x".repeat(2000));
  const clients = [
    open(server, "a.b.c"),
    open(server, mintToken("bo", { rooms: "other" })),
    open(server, mintToken("cy"), large),
  ];
  const codes = clients.map(
    ({ provider }) => new Promise((resolve) => provider.once("connection-close", (event) => resolve(event?.code))),
  );
  expect(await Promise.all(codes)).toEqual([4401, 4403, 4413]);
});
