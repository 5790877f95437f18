import { expect, test } from "vitest";
import { range } from "../sdk/test/support/recorder.js";
import { goOffline, ROOM, scene } from "./support/scene.js";

test("twenty queued, a lost first attempt, and more during the flush: once each, in order", async () => {
  const { server, proxy, client, room, heard } = await scene();
  await goOffline(proxy, client);
  const sends = range(1, 20).map((value) => room.send(value));
  const stopLosing = client.on("state", ({ status }) => status === "connected" && proxy.link.up.hold());
  proxy.goOnline();
  await expect.poll(() => sends.at(-1)?.status).toBe("sending");
  stopLosing();
  proxy.link.cut();

  client.on("send", ({ status }) => status === "sent" && sends.length < 40 && sends.push(room.send(sends.length + 1)));
  await expect.poll(() => sends.map(({ status }) => status)).toEqual(Array(40).fill("sent"));
  expect(await server.stored(ROOM)).toEqual(range(1, 40));
  await expect.poll(() => heard.data).toEqual(range(1, 40));
});

test("a batch that reaches the server from a dead link, after its resend, stores nothing more", async () => {
  const { server, proxy, room } = await scene();
  const old = proxy.link;
  const { entered } = old.up;
  old.silence();
  room.send(1);
  room.send(2);
  await expect.poll(() => old.up.entered).toBeGreaterThan(entered);
  // Only the client learns that the link is gone.
  old.clientSide.removeAllListeners("close").destroy();
  await room.send(3).done;

  old.up.release();
  await old.down.sees('"duplicate":true');
  expect(await server.stored(ROOM)).toEqual([1, 2, 3]);
});

/** A send that the server has stored, by a client that went offline without hearing so. */
async function withLostAck(env: Record<string, string> = {}) {
  const stage = await scene({ env });
  stage.proxy.link.down.hold();
  const send = stage.room.send("once");
  await stage.proxy.link.down.sees('"ack"');
  await goOffline(stage.proxy, stage.client);
  return { ...stage, send };
}

test("a send whose ack is lost is stored once, even across a kill of the server", async () => {
  const { server, proxy, send } = await withLostAck();
  await server.kill();
  await server.run();
  proxy.goOnline();
  expect(await send.done).toMatchObject({ status: "sent", seq: 1 });
  expect(await server.stored(ROOM)).toEqual(["once"]);
});

test("a send whose ack is lost until after the dedupe window ends unknown, with no second copy", async () => {
  const { server, proxy, send } = await withLostAck({ SEQLINE_DEDUPE_WINDOW: "500ms", SEQLINE_SWEEP_INTERVAL: "50ms" });
  // An id that was stored later shows, by being new again, that the window has passed for both.
  const witness = () => server.request("POST", "channels/witness/messages", '{"id": "witness", "data": 0}');
  await witness();
  await expect.poll(async () => (await witness()).status).toBe(201);
  proxy.goOnline();
  expect(await send.done).toMatchObject({ status: "unknown", error: { code: "too_old" } });
  expect(await send.retry().done).toMatchObject({ status: "unknown" });
  expect(await server.stored(ROOM)).toEqual(["once"]);
});

test("of five sends queued offline the good one arrives, and each other reports its fate", async () => {
  const { server, proxy, client, room } = await scene({}, { outbox: { maxAgeMs: 2000 } });
  await goOffline(proxy, client);
  const expired = await room.send("expired").done;
  const sends = [
    client.channel("staff").send("forbidden"),
    room.send("cancelled"),
    room.send("x".repeat(70_000)),
    room.send("good"),
  ];
  sends[1]?.cancel();
  proxy.goOnline();
  expect([expired, ...(await Promise.all(sends.map(({ done }) => done)))]).toMatchObject([
    { status: "expired" },
    { status: "failed", error: { code: "forbidden" } },
    { status: "cancelled" },
    { status: "failed", error: { code: "too_large" } },
    { status: "sent" },
  ]);
  expect([await server.stored(ROOM), await server.stored("staff")]).toEqual([["good"], []]);
});

test("a string cut in the middle of an emoji is delivered as it is, and blocks nothing", async () => {
  const { room, heard, proxy } = await scene();
  const values = ["before", "cut 🙂".slice(0, -1), "after"];
  for (const value of values) room.send(value);
  await expect.poll(() => heard.data).toEqual(values);
  expect(proxy.links).toHaveLength(1);
});

test("data that is nested too deep fails alone", async () => {
  const { room } = await scene();
  const sends = [1, JSON.parse("[".repeat(500) + "]".repeat(500)), 2].map((value) => room.send(value).done);
  expect(await Promise.all(sends)).toMatchObject([{ seq: 1 }, { error: { code: "too_deep" } }, { seq: 2 }]);
});

test("sends past the rate limit are held back, not lost or swapped", async () => {
  const { server, room } = await scene({
    env: { SEQLINE_LIMITS_SENDS_PER_SECOND: "100", SEQLINE_LIMITS_SEND_BURST: "10" },
  });
  await Promise.all(range(1, 60).map((value) => room.send(value).done));
  expect(await server.stored(ROOM)).toEqual(range(1, 60));
});
