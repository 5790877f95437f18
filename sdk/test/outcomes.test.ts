/** How sends end. */

import { expect, test } from "vitest";
import { failAfterStoring, failWith, ignore, loseAnswer } from "./support/server.js";
import { connected, HOUR, moveDeviceClock, pass, recover, sleep } from "./support/stage.js";

test("reports each status, and resolves with the place of the message", async () => {
  const { client, room, server } = await connected();
  const statuses: string[] = [];
  client.on("send", ({ status }) => statuses.push(status));
  const send = room.send({ text: "hi" });
  await pass();
  expect(statuses).toEqual(["pending", "sending", "sent"]);
  expect(await send.done).toEqual({ status: "sent", seq: 1, cursor: server.log().head, time: expect.any(Number) });
  expect(send.retry()).toBe(send);
});

test("sends the data as it was when the send was made", async () => {
  const { room, server } = await connected();
  const data = { count: 1 };
  room.send(data);
  data.count++;
  await pass();
  expect(server.stored()).toEqual([{ count: 1 }]);
});

test("data that is too large or isn't JSON fails alone", async () => {
  const { room, server } = await connected();
  const sends = ["x".repeat(1000), undefined, 1n, "x".repeat(20_000), "good"].map((data) => room.send(data));
  await pass();
  expect(sends.map(({ outcome }) => outcome)).toMatchObject([
    ...["too_large", "bad_request", "bad_request", "too_large"].map((code) => ({ status: "failed", error: { code } })),
    { status: "sent" },
  ]);
  expect(server.stored()).toEqual(["good"]);
});

test("only a send that was never attempted can be cancelled", async () => {
  const { room, server } = await connected();
  server.onNext("publish", ignore);
  const attempted = room.send(1);
  await pass();
  server.peer.wire.cut();
  const waiting = room.send(2);
  expect([attempted.cancel(), waiting.cancel()]).toEqual([false, true]);
  await pass(1050);
  expect([attempted.status, waiting.status, server.stored()]).toEqual(["sent", "cancelled", [1]]);
});

test.each([
  ["failed", "no other attempt", [failWith("forbidden")]],
  ["failed", "an attempt that was held back", [failWith("rate_limited", true), failWith("forbidden")]],
  ["failed", "an unanswered attempt, on grounds that can't change", [ignore, failWith("id_reused")]],
  ["unknown", "an unanswered attempt", [ignore, failWith("forbidden")]],
  ["failed", "a backend that was down", [failWith("backend_unavailable", true), failWith("rejected")]],
  ["unknown", "an unanswered attempt, which the backend may have allowed", [ignore, failWith("rejected")]],
  ["unknown", "a store error", [failAfterStoring, failWith("too_deep")]],
  ["unknown", "the dedupe window", [failWith("rate_limited", true), failWith("too_old")]],
])("a refusal is %s after %s", async (status, _history, scripts) => {
  const { room, server } = await connected();
  server.onNext("publish", ...scripts);
  const sends = [room.send(1)];
  await pass(5000);
  sends.push(room.send(2));
  await pass();
  expect(sends.map((send) => send.status)).toEqual([status, "sent"]);
});

test("a full outbox refuses the new send", async () => {
  const { room, server } = await connected({ outbox: { maxMessages: 2 } });
  const [, , third] = [1, 2, 3].map((value) => room.send(value));
  expect(third?.outcome).toMatchObject({ status: "failed", error: { code: "outbox_full", retry: true } });
  await pass();
  expect(server.stored()).toEqual([1, 2]);
});

test.each([
  ["old age", "expired", () => pass(HOUR)],
  ["close", "cancelled", (close: () => void) => close()],
])("%s leaves an attempted send unknown and another %s", async (_cause, status, cause) => {
  const { client, room, server } = await connected({ outbox: { maxAgeMs: HOUR } });
  server.onNext("publish", loseAnswer);
  const attempted = room.send(1);
  await pass();
  server.goDown();
  const waiting = room.send(2);
  await cause(() => client.close());
  expect([attempted.status, waiting.status]).toEqual(["unknown", status]);
});

test("a send on a closed client fails at once", async () => {
  const { client, room } = await connected();
  client.close();
  expect(room.send(1).outcome).toMatchObject({ status: "failed", error: { code: "closed" } });
});

test("sleep counts towards the age of the sends made before it, and no others", async () => {
  const stage = await connected();
  stage.server.goDown();
  const before = stage.room.send("before");
  sleep(stage.server, 30 * HOUR);
  const after = stage.room.send("after");
  await recover(stage);
  expect([before.status, after.status]).toEqual(["expired", "sent"]);
});

test("a jump of the device's clock expires nothing", async () => {
  const stage = await connected();
  stage.server.goDown();
  const send = stage.room.send(1);
  moveDeviceClock(30 * HOUR);
  await recover(stage);
  expect(send.status).toBe("sent");
});

test("retry queues a failed send at the end, once, under a new id", async () => {
  const { room, server } = await connected();
  server.onNext("publish", failWith("forbidden"));
  const failed = room.send(1);
  await pass();
  room.send(2);
  expect(failed.retry().id).not.toBe(failed.id);
  expect(failed.retry()).toBe(failed.retry());
  await pass();
  expect(server.stored()).toEqual([2, 1]);
});

test("retry of an unknown send keeps its id, so it is stored once", async () => {
  const { room, server } = await connected();
  server.onNext("publish", loseAnswer, failWith("forbidden"));
  const unknown = room.send(1);
  await pass(5000);
  const again = unknown.retry();
  expect(again.cancel()).toBe(false);
  await pass();
  expect([unknown.status, again.status, again.id, server.stored()]).toEqual(["unknown", "sent", unknown.id, [1]]);
});
