/** Pushes through a failing service and a dying server. */

import { expect, test } from "vitest";
import { range } from "../../sdk/test/support/recorder.js";
import { hang } from "../beside/application.js";
import { metric } from "../support/metrics.js";
import { answer, type Device, PushService } from "../support/push.js";
import { startServer } from "../support/scene.js";
import { mintToken } from "../support/server.js";
import { BOB, expectOnly, notify, pushScene, QUICK, SHORT_LEASE, visiblePage } from "./scene.js";

const ids = ({ attempts }: Device) => new Set(attempts.map(({ payload }) => payload.id));

test("kill -9 loses neither a push on its way nor one just acknowledged, and a repeat has the same id", async () => {
  const { server, phone } = await pushScene(SHORT_LEASE);
  phone.fault = hang;
  await notify(server, "on its way");
  await expect.poll(() => phone.attempts).toHaveLength(1);
  await notify(server, "just stored", { channel: "room:other" });
  await server.kill();
  phone.fault = undefined;
  await server.run();
  await expect.poll(() => new Set(phone.titles)).toEqual(new Set(["on its way", "just stored"]));
  expect(ids(phone).size).toBe(2);
});

test("a passing fault is tried again under the same id, and not for the device that has it", async () => {
  const { server, service, phone } = await pushScene({ SEQLINE_PUSH_BREAKER_COOLDOWN: "100ms" });
  const tablet = await service.enrol(server, BOB);
  const faults = [answer(503), answer(429), answer(408), answer(500)];
  faults.push((response) => response.destroy());
  phone.fault = (response) => {
    faults.shift()?.(response);
    if (faults.length === 0) phone.fault = undefined;
  };
  await notify(server, "hello");
  await expect.poll(() => phone.titles).toEqual(["hello"]);
  expect([phone.attempts.length, ids(phone).size]).toEqual([6, 1]);
  await expectOnly(server, tablet, ["hello"]);
});

test("a service that doesn't answer is tried again", async () => {
  const { server, phone } = await pushScene({ SEQLINE_PUSH_TIMEOUT: "500ms" });
  phone.fault = () => {
    phone.fault = undefined;
  };
  await notify(server, "hello");
  await expect.poll(() => phone.titles).toContain("hello");
  expect(ids(phone).size).toBe(1);
});

test("Retry-After is waited for, and the wait comes off the time to live", async () => {
  const { server, phone } = await pushScene({ SEQLINE_PUSH_RETRY_INTERVAL: "5s" });
  phone.fault = (response) => {
    phone.fault = undefined;
    answer(429, { "retry-after": "2" })(response);
  };
  await notify(server, "hello");
  await expect.poll(() => phone.titles).toEqual(["hello"]);
  const [first, second] = phone.attempts;
  expect((second?.atMs ?? 0) - (first?.atMs ?? 0)).toBeGreaterThan(1995);
  expect(Number(second?.headers.ttl)).toBeLessThan(Number(first?.headers.ttl));
});

test("a refusal or a redirect gives that push up, and keeps the subscription", async () => {
  const { server, service, phone } = await pushScene();
  const [statuses, elsewhere] = [[400, 403, 413, 301, 307], service.subscribe(phone.key)];
  for (const [at, status] of statuses.entries()) {
    phone.fault = answer(status, { location: elsewhere.endpoint });
    await notify(server, "refused");
    await expect.poll(() => metric(server, 'pushes_total{outcome="refused"}')).toBe(at + 1);
  }
  phone.fault = undefined;
  await expectOnly(server, phone, []);
  expect([phone.attempts.length, elsewhere.attempts]).toEqual([statuses.length + 1, []]);
});

test("a push that outlives push.ttl is given up", async () => {
  const { server, phone } = await pushScene({ SEQLINE_PUSH_TTL: "2s", SEQLINE_PUSH_BREAKER_COOLDOWN: "100ms" });
  phone.fault = answer(503);
  await notify(server, "stale");
  await expect.poll(() => metric(server, 'pushes_total{outcome="expired"}')).toBe(1);
  phone.fault = undefined;
  await expectOnly(server, phone, []);
});

test("a newer push takes the place of one that is being retried", async () => {
  const { server, phone } = await pushScene({ SEQLINE_PUSH_BREAKER_COOLDOWN: "100ms" });
  phone.fault = answer(503);
  await notify(server, "older");
  await expect.poll(() => phone.attempts).not.toEqual([]);
  await notify(server, "newer");
  await expect.poll(() => phone.attempts.at(-1)?.payload.title).toBe("newer");
  phone.fault = undefined;
  await expectOnly(server, phone, ["newer"]);
});

async function twoServices(env: Record<string, string> = {}) {
  const [failing, sound] = [await PushService.start(), await PushService.start()];
  const trusted = { SEQLINE_PUSH_TRUSTED_ORIGINS: `${failing.origin},${sound.origin}` };
  const server = await startServer({ env: { ...QUICK, ...trusted, ...env } });
  const users = range(1, 8).map((n) => `user${n}`);
  const devices = await Promise.all(users.map((user) => failing.enrol(server, mintToken(user))));
  return { server, failing, users, devices, phone: await sound.enrol(server, BOB) };
}

test("a service that keeps failing is left alone for a while, another isn't, and nothing is lost", async () => {
  const { server, failing, users, devices, phone } = await twoServices({ SEQLINE_PUSH_BREAKER_COOLDOWN: "2s" });
  const breaker = () => metric(server, 'breaker_open{service="push"}');
  const attempts = () => devices.flatMap((device) => device.attempts.map(({ atMs }) => atMs)).sort((a, b) => a - b);
  failing.fault = answer(503);
  await notify(server, "held", { users });
  await expect.poll(breaker).toBe(1);
  await expectOnly(server, phone, []);

  // Without the breaker each of them would be tried every 100 ms.
  const longestPause = () => Math.max(...attempts().map((atMs, at, all) => atMs - (all[at - 1] ?? atMs)));
  await expect.poll(longestPause).toBeGreaterThan(1000);
  failing.fault = undefined;
  await expect.poll(() => devices.flatMap(({ titles }) => titles)).toEqual(users.map(() => "held"));
  await expect.poll(breaker).toBe(0);
});

test("a service that hangs holds up no other", async () => {
  const { server, failing, users, devices, phone } = await twoServices();
  failing.fault = hang;
  for (const n of range(1, 10)) await notify(server, "stuck", { users, channel: `room:${n}` });
  await expect.poll(() => devices.flatMap(({ attempts }) => attempts)).not.toEqual([]);
  await expectOnly(server, phone, []);
});

test("one user's failing subscriptions don't open their service's breaker for the others", async () => {
  const { server, service, phone } = await pushScene({ SEQLINE_PUSH_BREAKER_COOLDOWN: "1h" });
  const alices = await Promise.all(range(1, 6).map(() => service.enrol(server, mintToken("alice"))));
  for (const device of alices) device.fault = answer(429);
  await notify(server, "refused", { users: ["alice"] });
  await expect.poll(() => Math.min(...alices.map(({ attempts }) => attempts.length))).toBeGreaterThan(1);
  await expectOnly(server, phone, []);
});

test("a push that is being retried is dropped when its user opens a page", async () => {
  const { server, phone } = await pushScene();
  phone.fault = answer(503);
  await notify(server, "stale");
  await expect.poll(() => phone.attempts).not.toEqual([]);
  const page = await visiblePage(server);
  await page.stayUntilSeen([server]);
  await page.report(false);
  phone.fault = undefined;
  await expectOnly(server, phone, []);
});
