/** The key, and whose devices get a push. */

import { expect, test } from "vitest";
import { range } from "../../sdk/test/support/recorder.js";
import { call, verdict } from "../support/http.js";
import { metric } from "../support/metrics.js";
import { answer, type Device, PushService } from "../support/push.js";
import { ROOM } from "../support/scene.js";
import { API_KEY, mintToken, type Server } from "../support/server.js";
import { BOB, expectOnly, notify, pushScene, SHORT_LEASE } from "./scene.js";

const ALICE = mintToken("alice");

function tell(server: Server, method: "POST" | "DELETE", body: unknown, as?: string): Promise<string> {
  return verdict(call(server, method, "/v1/push/subscriptions", { as, body: JSON.stringify(body) }));
}

test("the key and the subscriptions outlast kill -9, and guests get neither", async () => {
  const { server, phone } = await pushScene(SHORT_LEASE);
  await server.kill();
  await server.run();
  for (const as of [BOB, API_KEY]) {
    expect(await (await call(server, "GET", "/v1/push/key", { as })).json()).toEqual({ key: phone.key });
  }
  await notify(server, "hello");
  await expect.poll(() => phone.titles).toEqual(["hello"]);
  expect(await verdict(call(server, "GET", "/v1/push/key"))).toBe("401 unauthorized");
  expect(await tell(server, "POST", phone)).toBe("401 unauthorized");
});

test("each device of each named user gets one push, however often it subscribed or was named", async () => {
  const { server, service, phone } = await pushScene();
  expect(await tell(server, "POST", phone, BOB)).toBe("204");
  const [tablet, alices] = [await service.enrol(server, BOB), await service.enrol(server, ALICE)];
  const carols = await service.enrol(server, mintToken("carol"));
  await notify(server, "hello", { users: ["bob", "alice", "bob", "nobody"] });
  for (const device of [phone, tablet]) await expectOnly(server, device, ["hello"]);
  await expectOnly(server, alices, ["hello"], "alice");
  expect(alices.pushes[0]?.payload.user).toBe("alice");
  await expectOnly(server, carols, [], "carol");
});

test("a browser where another user has signed in gets nothing more for the first", async () => {
  const { server, service, phone } = await pushScene();
  const tablet = await service.enrol(server, BOB);
  expect(await tell(server, "POST", phone, ALICE)).toBe("204");
  await notify(server, "for bob");
  await expectOnly(server, tablet, ["for bob"]);
  await expectOnly(server, phone, [], "alice");
  expect(phone.pushes.map(({ payload }) => payload.user)).toEqual(["alice"]);
});

test("only its owner ends a subscription, which also stops a push that is being retried", async () => {
  const { server, service, phone } = await pushScene({ SEQLINE_PUSH_BREAKER_COOLDOWN: "100ms" });
  const { endpoint } = phone;
  await tell(server, "DELETE", { endpoint }, ALICE);
  phone.fault = answer(503);
  await notify(server, "retried");
  await expect.poll(() => phone.attempts).not.toEqual([]);
  for (const _ of range(1, 2)) expect(await tell(server, "DELETE", { endpoint }, BOB)).toBe("204");

  const tablet = await service.enrol(server, BOB);
  await expectOnly(server, tablet, []);
  phone.fault = undefined;
  // Nothing marks the end of its retries, so the tablet needs a few of its own.
  tablet.fault = answer(503);
  await notify(server, "later", { channel: "room:other" });
  await expect.poll(() => tablet.attempts.length).toBeGreaterThan(3);
  expect(phone.pushes).toEqual([]);
});

test("a user has twenty subscriptions, and the oldest makes room", async () => {
  const { server, service, phone } = await pushScene();
  const newer: Device[] = [];
  for (const _ of range(1, 20)) newer.push(await service.enrol(server, BOB));
  await notify(server, "hello");
  await expect.poll(() => newer.flatMap(({ titles }) => titles)).toEqual(Array(20).fill("hello"));
  expect(phone.attempts).toEqual([]);
});

test("revoking a user drops their subscriptions, and revoking one channel doesn't", async () => {
  const { server, service, phone } = await pushScene();
  await server.request("POST", "revocations", JSON.stringify({ user: "bob", channel: "room:other" }));
  await notify(server, "before");
  await expect.poll(() => phone.titles).toEqual(["before"]);

  const { time } = await (await server.request("POST", "revocations", JSON.stringify({ user: "bob" }))).json();
  const tablet = await service.enrol(server, mintToken("bob", { issuedAtMs: time + 1000 }));
  await notify(server, "after", { channel: ROOM });
  await expectOnly(server, tablet, ["after"]);
  expect(phone.titles).toEqual(["before"]);
});

test.each([404, 410])("a %i removes the subscription, until the browser makes it again", async (status) => {
  const { server, service, phone } = await pushScene();
  const tablet = await service.enrol(server, BOB);
  phone.fault = answer(status);
  await notify(server, "first");
  await expect.poll(() => metric(server, 'pushes_total{outcome="gone"}')).toBe(1);
  await notify(server, "second", { channel: "room:other" });
  await expectOnly(server, tablet, ["first", "second"]);
  expect(phone.attempts).toHaveLength(1);

  phone.fault = undefined;
  await tell(server, "POST", phone, BOB);
  await expectOnly(server, phone, []);
});

test("a subscription that could never be served is refused", async () => {
  const { server, service, phone } = await pushScene();
  const unlisted = await PushService.start();
  const { endpoint, keys } = phone.toJSON();
  const offCurve = Buffer.concat([Buffer.of(4), Buffer.alloc(64, 1)]).toString("base64url");
  for (const subscription of [
    unlisted.subscribe(phone.key).toJSON(),
    { endpoint: "no address", keys },
    { endpoint: `${service.origin}/${"x".repeat(10_000)}`, keys },
    { endpoint: endpoint.padEnd(4097), keys },
    { endpoint },
    { endpoint, keys: { ...keys, auth: "AAAA" } },
    { endpoint, keys: { ...keys, p256dh: "not base64!" } },
    { endpoint, keys: { ...keys, p256dh: offCurve } },
  ]) {
    expect(await tell(server, "POST", subscription, BOB), JSON.stringify(subscription)).toBe("400 bad_request");
  }
  await expectOnly(server, phone, []);
});
