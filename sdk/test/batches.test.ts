/** How sends travel: batches, resends and their pace. */

import { expect, test } from "vitest";
import { listen, range } from "./support/recorder.js";
import { failAfterStoring, ignore, loseAnswer, type Script, type ScriptedServer } from "./support/server.js";
import { connected, HOUR, moveDeviceClock, pass, recover, start } from "./support/stage.js";

function batches(server: ScriptedServer): unknown[][] {
  return server.received("publish").map(({ messages }) => messages.map(({ data }) => data));
}

test("keeps one batch in flight per channel, and other channels don't wait for it", async () => {
  const { client, server, room } = await connected();
  server.peer.wire.down.stall();
  room.send(1);
  room.send(2);
  await pass();
  room.send(3);
  client.channel("other").send("x");
  await pass();
  expect(batches(server)).toEqual([[1, 2], ["x"]]);
  server.peer.wire.resume();
  await pass();
  expect(batches(server)).toEqual([[1, 2], ["x"], [3]]);
});

test("a listener hears a send made right after it, before any link", async () => {
  const { room } = start();
  const heard = listen(room);
  const send = room.send("hi");
  await pass();
  expect(heard.messages).toMatchObject([{ id: send.id, from: "alice", data: "hi" }]);
});

test("keeps batches within the server's limits", async () => {
  const { server, room } = start();
  server.limits.batch_messages = 15;
  const values = [...range(1, 20), ...Array(20).fill("é".repeat(450))];
  for (const value of values) room.send(value);
  await pass();
  expect(server.stored()).toEqual(values);
  expect(batches(server)[0]).toHaveLength(15);
  for (const frame of server.received("publish")) expect(Buffer.byteLength(JSON.stringify(frame))).toBeLessThan(10_000);
});

test("after 3 s without an ack it probes, then resends half the batch from the oldest", async () => {
  const { server, room } = await connected();
  server.onNext("publish", ignore, ignore);
  for (const value of range(1, 8)) room.send(value);
  await pass(2990);
  expect(server.received("ping")).toHaveLength(0);
  await pass();
  expect(server.received("ping")).toHaveLength(1);
  await pass(7000);
  expect(batches(server)).toEqual([range(1, 8), range(1, 4), [1, 2], range(3, 6), [7, 8]]);
});

test("piles no copies onto a link that is still carrying the first", async () => {
  const { server, room } = await connected();
  server.peer.wire.up.stall();
  const send = room.send("large");
  await pass(30_000);
  server.peer.wire.resume();
  await pass(5000);
  expect(send.status).toBe("sent");
  expect(batches(server)).toHaveLength(1);
});

test("accepts the ack of an earlier attempt from a store that is always slow", async () => {
  const { server, room } = await connected();
  const slowly: Script = (asked, peer) => setTimeout(() => peer.serve(asked), 6000);
  server.onNext("publish", slowly, slowly, slowly);
  const send = room.send(1);
  await pass(6050);
  expect(send.status).toBe("sent");
});

test("every attempt carries the server's time of the first attempt, whatever the device's clock does", async () => {
  const { server, room } = await connected();
  server.onNext("publish", loseAnswer, failAfterStoring);
  moveDeviceClock(2 * HOUR);
  const firstSent = expect.closeTo(server.now(), -1);
  const send = room.send(1);
  await pass(10_000);
  expect(server.received("publish").map(({ messages }) => messages[0]?.first_sent)).toEqual([
    firstSent,
    firstSent,
    firstSent,
  ]);
  expect([send.status, server.stored()]).toEqual(["sent", [1]]);
});

test("a rate limit holds back a message and those after it for as long as the server asks", async () => {
  const { server, room } = await connected();
  server.allowance = 1;
  const sends = range(1, 3).map((value) => room.send(value));
  await pass();
  server.allowance = 10;
  await pass(1900);
  expect(sends.map(({ status }) => status)).toEqual(["sent", "sending", "sending"]);
  await pass(100);
  expect(server.stored()).toEqual([1, 2, 3]);
});

test("halves a batch whose link ends before the ack, and grows it again with each ack", async () => {
  const { server, room } = await connected();
  const cut: Script = (_asked, peer) => peer.wire.cut();
  server.onNext("publish", cut, cut);
  for (const value of range(1, 8)) room.send(value);
  await pass(4000);
  expect(batches(server)).toEqual([range(1, 8), range(1, 4), [1, 2], range(3, 6), [7, 8]]);
});

test("keeps the size of a batch that was answered before its link ended", async () => {
  const stage = await connected();
  stage.server.allowance = 0;
  for (const value of range(1, 8)) stage.room.send(value);
  await pass();
  await recover(stage);
  expect(batches(stage.server)).toEqual([range(1, 8), range(1, 8)]);
});

test("a first attempt that arrives after the dedupe window is not stored again", async () => {
  const stage = await connected();
  const { server, room } = stage;
  const { wire } = server.peer;
  wire.up.stall();
  room.send(1);
  await pass();
  await recover(stage);
  server.epochMs += server.dedupeMs + HOUR;
  wire.resume();
  await pass();
  expect([batches(server), server.stored()]).toEqual([[[1], [1]], [1]]);
});
