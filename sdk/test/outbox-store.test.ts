/** The outbox's duties towards a store that outlives it. */

import { expect, test, vi } from "vitest";
import { Clock } from "../src/connection/clock.js";
import { Connection } from "../src/connection/connection.js";
import type { Context } from "../src/context.js";
import { settingsFrom } from "../src/options.js";
import { Outbox } from "../src/outbox/outbox.js";
import { MemoryStore, type OutboxStore } from "../src/outbox/store.js";
import { dialerFor } from "../src/transport/dialer.js";
import { loseAnswer, ScriptedServer } from "./support/server.js";
import { pass } from "./support/stage.js";

function openOutbox(server: ScriptedServer, store: OutboxStore): Outbox {
  const context: Context = { ...settingsFrom({}), clock: new Clock(), report: console.error };
  const outbox = new Outbox(context, store, () => {});
  const dialer = dialerFor("http://seqline.test", { transports: ["websocket"], WebSocket: server.WebSocket }, context);
  new Connection(context, dialer, { token: "alice" }, { onState: () => outbox.linkChanged(), onDelivery() {} });
  return outbox;
}

test("writes nothing until the store has recorded the attempt", async () => {
  const [server, store] = [new ScriptedServer(), new MemoryStore()];
  const save = vi.spyOn(store, "save").mockImplementation(() => new Promise((saved) => setTimeout(saved, 500)));
  openOutbox(server, store).send("room", 1);
  await pass(400);
  expect(save).toHaveBeenLastCalledWith([expect.objectContaining({ firstSent: expect.any(Number) })]);
  expect(server.received("publish")).toEqual([]);
  await pass(200);
  expect(server.stored()).toEqual([1]);
});

test("sends what an earlier page left, once and before anything new", async () => {
  const [server, store] = [new ScriptedServer(), new MemoryStore()];
  server.onNext("publish", loseAnswer);
  const earlier = openOutbox(server, store);
  earlier.send("room", 1);
  await pass();
  earlier.send("room", 2);
  vi.clearAllTimers();

  openOutbox(server, store).send("room", 3);
  await pass();
  expect(server.stored()).toEqual([1, 2, 3]);
  expect(await store.load()).toEqual([]);
});
