/** Snapshot plus delta. */

import type { SubscribeOptions } from "seqline";
import { expect, test, vi } from "vitest";
import { slowCallback } from "./support/calls.js";
import { listen, range } from "./support/recorder.js";
import { connected, HOUR, pass, recover } from "./support/stage.js";

/** A subscription whose first load is under way, on a channel that already had messages 1 and 2. */
async function loading(options: SubscribeOptions = {}) {
  const stage = await connected();
  stage.server.publish(1, 2);
  const { calls, callback } = slowCallback<void>();
  const heard = listen(stage.room, { ...options, load: callback });
  await pass();
  return { ...stage, calls, heard };
}

test("delivers what came during the load after it, however much that is", async () => {
  const { server, calls, heard } = await loading({ last: 50 });
  server.publish(...range(3, 700));
  await pass();
  expect(heard.story).toEqual([]);
  calls[0]?.finish();
  await pass();
  server.publish(701);
  await pass();
  expect(heard.story).toEqual([...range(3, 700), "live", 701]);
  expect([calls.length, server.received("subscribe").length]).toEqual([1, 1]);
});

test.each([
  ["an older", 1, [2, 3, 4]],
  ["a newer", 3, [4]],
])("goes on from %s cursor that the snapshot names", async (_, seq, expected) => {
  const { server, calls, heard } = await loading();
  server.publish(3, 4);
  calls[0]?.finish({ cursor: server.log().cursorAt(seq) });
  await pass();
  expect(heard.data).toEqual(expected);
});

test("a reconnect, during the load or after it, loads nothing more", async () => {
  const stage = await loading();
  for (const next of [3, 4]) {
    stage.server.goDown();
    stage.server.publish(next);
    await recover(stage);
    stage.calls[0]?.finish();
    await pass();
  }
  expect(stage.heard.story).toEqual([3, "live", 4, "live"]);
  expect(stage.calls).toHaveLength(1);
});

test("a failed load is reported and made again with growing delays", async () => {
  const { server, calls, heard, errors } = await loading();
  calls[0]?.fail();
  await pass(1000);
  calls[1]?.fail();
  await pass(1999);
  expect(calls).toHaveLength(2);
  await pass(1);
  server.publish(3);
  await pass();
  calls[2]?.finish();
  await pass();
  expect(heard.story).toEqual([3, "live"]);
  expect(errors).toMatchObject(Array(2).fill({ code: "handler_failed", cause: { message: "the backend is down" } }));
});

test("with a cursor it loads only after a reset, which then needs no handler", async () => {
  const { server, room, errors } = await connected();
  const story: unknown[] = [];
  server.publish(1, 2);
  room.subscribe({ after: "1-mark0", load: () => void story.push("load"), onMessage: ({ data }) => story.push(data) });
  await pass();
  server.log().rewindBy(1);
  server.publish("in the snapshot");
  await pass(2000);
  server.publish(3);
  await pass();
  expect(story).toEqual([2, "load", 3]);
  expect(errors).toEqual([]);
});

test("loads again when what came during the load has expired", async () => {
  const { server, calls, heard } = await loading();
  server.publish(3, 4, 5);
  await pass();
  server.log().trimTo(1);
  calls[0]?.finish();
  await pass(2000);
  server.publish(6);
  await pass();
  calls[1]?.finish();
  await pass();
  expect(heard.story).toEqual(["reset:expired", 6, "live"]);
});

test("a snapshot that always names a dead cursor is loaded ever less often", async () => {
  const { room } = await connected();
  const load = vi.fn(() => ({ cursor: "9-gone" }));
  room.subscribe({ load });
  await pass(20_000);
  expect(load).toHaveBeenCalledTimes(5);
});

test("nothing follows a load that outlives its subscription", async () => {
  const { server, calls, heard } = await loading();
  heard.stop();
  server.publish(3);
  calls[0]?.finish();
  await pass();
  expect([heard.story, server.peer.subscriptions.size]).toEqual([[], 0]);
});

test("the end of access is told, and ends the retries", async () => {
  const { server, calls, heard } = await loading();
  calls[0]?.fail();
  server.peer.wire.push({ type: "unsubscribed", channel: "room", reason: "forbidden" });
  await pass(HOUR);
  expect([heard.story, calls.length]).toEqual([["end:forbidden"], 1]);
});

test("closing the client leaves no timer", async () => {
  const { client, calls } = await loading();
  calls[0]?.fail();
  await pass();
  client.close();
  await pass();
  expect(vi.getTimerCount()).toBe(0);
});
