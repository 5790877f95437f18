/** Pushes with several nodes on one Redis. */

import { expect, test } from "vitest";
import { range } from "../../sdk/test/support/recorder.js";
import { hang } from "../beside/application.js";
import { startNode, startRedis, startThreeNodes } from "../redis/nodes.js";
import { PushService } from "../support/push.js";
import { mintToken } from "../support/server.js";
import { BOB, expectOnly, notify, QUICK, visiblePage } from "./scene.js";

async function threeNodes(settings: Record<string, string> = {}) {
  const service = await PushService.start();
  // Under a lease this long, a busy machine doesn't make two nodes deliver.
  const env = { ...service.env, ...QUICK, SEQLINE_PUSH_LEASE: "10s", ...settings };
  return { service, nodes: await startThreeNodes(await startRedis(), env) };
}

test("nodes that start together have one key, and each push is sent by one of them", async () => {
  const { service, nodes } = await threeNodes();
  const devices = await Promise.all(nodes.map((node) => service.enrol(node, BOB)));
  expect(new Set(devices.map(({ key }) => key)).size).toBe(1);
  const titles = nodes.flatMap((node, at) => range(0, 9).map((n) => ({ node, title: `${at}${n}` })));
  await Promise.all(titles.map(({ node, title }) => notify(node, title, { channel: `room:${title}` })));
  const all = titles.map(({ title }) => title);
  for (const device of devices) await expectOnly(nodes[0], device, all);
});

test("a page that is visible on one node holds back a push from another", async () => {
  const { service, nodes } = await threeNodes({ SEQLINE_PUSH_VISIBLE_FOR: "3s" });
  const [first, second, third] = nodes;
  const phone = await service.enrol(first, BOB);
  const page = await visiblePage(second);
  await notify(third, "seen");
  await page.stayUntilSeen(nodes);
  // The same page, whose link has moved.
  await (await visiblePage(first)).report(false);
  await expectOnly(third, phone, []);
});

test("when the node that delivers dies, another sends what it had begun and what waited for its pages", async () => {
  const [service, redis] = [await PushService.start(), await startRedis()];
  const env = { ...service.env, ...QUICK, SEQLINE_PUSH_VISIBLE_FOR: "1s" };
  const first = await startNode(redis, env);
  const [phone, alices] = [await service.enrol(first, BOB), await service.enrol(first, mintToken("alice"))];
  service.fault = hang;
  await notify(first, "begun", { users: ["alice"] });
  await expect.poll(() => alices.attempts).toHaveLength(1);
  const second = await startNode(redis, env);
  await visiblePage(first);
  await notify(second, "waited");
  await first.kill();
  service.fault = undefined;
  await expect.poll(() => [alices.titles, phone.titles]).toEqual([["begun"], ["waited"]]);
  expect(new Set(alices.attempts.map(({ payload }) => payload.id)).size).toBe(1);
});
