/** A node at its limit of connections. */

import { expect, test } from "vitest";
import { range } from "../../sdk/test/support/recorder.js";
import { call } from "../support/http.js";
import { metric } from "../support/metrics.js";
import { join, listenLive, ROOM, startServer } from "../support/scene.js";
import { API_KEY, mintToken } from "../support/server.js";
import { Wire } from "../support/wire.js";

const OVERLOADED = { type: "error", code: "overloaded", retry: true };

test("of a crowd, as many get in as the limit says, and the rest are told to come back at different times", async () => {
  const server = await startServer({ env: { SEQLINE_LIMITS_CONNECTIONS: "5" } });
  const crowd = await Promise.all(range(1, 25).map((n) => Wire.open(server, mintToken(`user${n}`))));
  const [inside, shed] = [true, false].map((is) =>
    crowd.filter(({ frames }) => (frames[0]?.type === "welcome") === is),
  );
  expect(shed?.map(({ frames }) => frames)).toMatchObject(Array(20).fill([OVERLOADED]));
  const waits = shed?.map(({ frames }) => Number(frames[0]?.retry_after_ms)) ?? [];
  expect(waits.filter((ms) => ms >= 1000 && ms <= 10_000)).toEqual(waits);
  expect(new Set(waits).size).toBeGreaterThan(10);
  for (const wire of shed ?? []) expect(Math.floor((await wire.closed).code / 100)).toBe(45);
  expect(await metric(server, "shed_total")).toBe(20);

  for (const wire of inside ?? []) {
    expect(await wire.ask({ type: "subscribe", channel: ROOM })).toMatchObject({ type: "subscribed" });
  }
  inside?.[0]?.cut();
  await expect.poll(async () => (await Wire.open(server, mintToken("late"))).frames[0]?.type).toBe("welcome");
});

test("streams and guests are shed too, but not the backend, nor the sends of a client that is in", async () => {
  const server = await startServer({ env: { SEQLINE_LIMITS_CONNECTIONS: "1" } });
  const { room } = join(server, "alice", { transports: ["sse"] });
  const heard = await listenLive(room);
  // A subscription replaces her stream, and between the two her place is free. A message comes on the second.
  await server.publish(ROOM, ["first"]);
  await expect.poll(() => heard.data).toEqual(["first"]);
  const token = mintToken("bob");
  const stream = await call(server, "POST", "/v1/stream", { body: JSON.stringify({ type: "hello", token }) });
  expect(await stream.text()).toContain('"overloaded"');
  const events = await call(server, "GET", `/v1/events?channel=${ROOM}&token=${token}`);
  expect([events.status, await events.text()]).toEqual([200, expect.stringContaining('"overloaded"')]);
  expect((await Wire.open(server)).frames).toMatchObject([OVERLOADED]);

  expect((await Wire.open(server, API_KEY)).frames).toMatchObject([{ type: "welcome" }]);
  await server.publish(ROOM, ["the backend's"]);
  room.send("hers");
  await expect.poll(() => heard.data).toEqual(["first", "the backend's", "hers"]);
});
