/** Stock `y-websocket` clients against the real binary. */

import { expect, test } from "vitest";
import type { WebSocket } from "ws";
import * as Y from "yjs";
import { startServer } from "../support/scene.js";
import { mintToken } from "../support/server.js";
import { content, stock, syncedStock } from "./editors.js";

test("a client that only deleted while offline is heard after the server was killed", async () => {
  const server = await startServer();
  const [ana, bo] = [await syncedStock(server, "ana"), await syncedStock(server, "bo")];
  ana.text.insert(0, "one two");
  await expect.poll(() => `${bo.text}`).toBe("one two");
  await server.kill("SIGKILL");
  bo.text.delete(0, 4);
  await server.run();
  await expect.poll(() => `${ana.text}`).toBe("two");
  expect(`${(await syncedStock(server, "cy")).text}`).toBe("two");
});

test("awareness reaches others and newcomers, and goes with its client", async () => {
  const server = await startServer();
  const ana = await syncedStock(server, "ana");
  ana.provider.awareness.setLocalState({ name: "Ana" });
  const bo = await syncedStock(server, "bo");
  const seen = () => bo.provider.awareness.getStates().get(ana.doc.clientID);
  await expect.poll(seen).toEqual({ name: "Ana" });
  ana.provider.awareness.setLocalState({ name: "Ana", cursor: 3 });
  await expect.poll(seen).toEqual({ name: "Ana", cursor: 3 });
  ana.provider.shouldConnect = false;
  (ana.provider.ws as unknown as WebSocket).terminate();
  await expect.poll(seen).toBeUndefined();

  // Without its timer, which would announce it again in the end anyway.
  clearInterval(ana.provider.awareness._checkInterval);
  ana.provider.connect();
  await expect.poll(seen).toEqual({ name: "Ana", cursor: 3 });
});

test("half an emoji in an attribute, or a huge number in an embed, blocks no later edit", async () => {
  const server = await startServer();
  const [ana, bo] = [await syncedStock(server, "ana"), await syncedStock(server, "bo")];
  ana.text.insert(0, "x", { title: "🎉".slice(0, 1) });
  ana.text.insertEmbed(1, { n: 1e19 });
  ana.text.insert(2, "y", {});
  const expected = [{ insert: "x", attributes: { title: "\ufffd" } }, { insert: { n: 1e19 } }, { insert: "y" }];
  await expect.poll(() => bo.text.toDelta()).toEqual(expected);
  expect((await syncedStock(server, "cy")).text.toDelta()).toEqual(expected);
});

test("a reader's edits go nowhere, and it keeps getting those of others", async () => {
  const server = await startServer({ config: '[[channels]]\nmatch = "room:*"\nsubscribe = "users"' });
  const [reader, ana] = [stock(server, mintToken("reader", { rooms: "other" })), await syncedStock(server, "ana")];
  reader.doc.getMap("map").set("graffiti", true);
  await expect.poll(() => reader.provider.synced).toBe(true);
  ana.text.insert(0, "x".repeat(2 << 20));
  await expect.poll(() => reader.text.length).toBe(2 << 20);
  expect(content((await syncedStock(server, "cy")).doc).map).toEqual({});
});

test("a bad token, a missing grant and a document past its limit close with their codes", async () => {
  const server = await startServer({ env: { SEQLINE_LIMITS_DOCUMENT_SIZE: "1KiB" } });
  const large = new Y.Doc();
  large.getText("text").insert(0, "x".repeat(2000));
  const clients = [
    stock(server, "a.b.c"),
    stock(server, mintToken("bo", { rooms: "other" })),
    stock(server, mintToken("cy"), large),
  ];
  const codes = clients.map(
    ({ provider }) => new Promise((resolve) => provider.once("connection-close", (event) => resolve(event?.code))),
  );
  expect(await Promise.all(codes)).toEqual([4401, 4403, 4413]);
});
