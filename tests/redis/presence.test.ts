/** Signals and presence across nodes. */

import { Typing } from "seqline/presence";
import { expect, test } from "vitest";
import { attend, insist, WITH_PRESENCE } from "../support/presence.js";
import { join, ROOM, startServer } from "../support/scene.js";
import { PATIENT } from "../support/server.js";
import { startProxy, startRedis } from "./nodes.js";

async function twoNodes() {
  const env = { ...WITH_PRESENCE.env, ...PATIENT, SEQLINE_STORE: (await startRedis()).url };
  return Promise.all([startServer({ ...WITH_PRESENCE, env }), startServer({ ...WITH_PRESENCE, env })]);
}

test("a node is killed under users who are typing: those who don't return vanish, and those who move never leave", async () => {
  const [doomed, other] = await twoNodes();
  let port = doomed.port;
  const balancer = await startProxy(() => port);
  const watcher = join(other, "watcher");
  const [list, typists] = [attend(watcher.client), new Typing(watcher.client, ROOM, { idleMs: 500 })];
  const movers = (["poll", "sse", "websocket"] as const).map((name) => join(balancer, name, { transports: [name] }));
  const clients = [...movers, join(doomed, "lost")].map(({ client }) => client);
  for (const client of clients) attend(client, { state: "here" });
  const typing = clients.map((client) => new Typing(client, ROOM, { idleMs: 500 }));
  const allType = () => {
    for (const one of typing) one.typed();
  };
  await insist(allType, () => typists.users.length === 4 && list.users().length === 5);

  port = other.port;
  await doomed.kill("SIGKILL");
  await insist(allType, () => list.leaves().length > 0 && [...typists.users].sort().join() === "poll,sse,websocket");
  expect(list.leaves()).toEqual(["-lost"]);
  expect(list.presence.roster.members.map(({ state }) => state)).toEqual(["here", "here", undefined, "here"]);
});

test("a user with two devices on two nodes closes one: no leave is announced", async () => {
  const [one, two] = await twoNodes();
  const list = attend(join(one, "watcher").client);
  const [phone, laptop, bo] = [join(one, "ana"), join(two, "ana"), join(one, "bo")];
  for (const { users } of [phone, laptop, bo].map(({ client }) => attend(client))) {
    await expect.poll(users).toEqual(["ana", "bo", "watcher"]);
  }
  phone.client.close();
  // His leave shows that the grace has passed for her phone too.
  bo.client.close();
  await expect.poll(list.leaves).toEqual(["-bo"]);
  laptop.client.close();
  await expect.poll(list.leaves).toEqual(["-bo", "-ana"]);
});
