/** Several nodes on one Redis. */

import { expect, test } from "vitest";
import { range } from "../../sdk/test/support/recorder.js";
import type { ProxiedLink } from "../support/proxy.js";
import { join, listenLive, ROOM, startServer } from "../support/scene.js";
import { listenedTo, startNode, startProxy, startRedis, startThreeNodes, wayTo } from "./nodes.js";

/** So that only a notification can bring a message to another node. */
const NO_POLLS = { SEQLINE_REDIS_POLL_INTERVAL: "1h" };

test("clients that send at once on different nodes see one order, with each sender's own in it", async () => {
  const nodes = await startThreeNodes(await startRedis(), NO_POLLS);
  const users = nodes.map((node, n) => join(node, `user${n}`));
  const heard = await Promise.all(users.map(({ room }) => listenLive(room)));
  const sendAll = users.map(async ({ room }) => {
    for (const value of range(1, 50)) await room.send(value).done;
  });
  await Promise.all(sendAll);

  await expect.poll(() => heard.map(({ data }) => data.length)).toEqual([150, 150, 150]);
  const { messages } = await join(nodes[0], "auditor").room.history({ limit: 200 });
  for (const listener of heard) expect(listener.messages).toEqual(messages);
  for (const n of nodes.keys()) {
    expect(messages.filter(({ from }) => from === `user${n}`).map(({ data }) => data)).toEqual(range(1, 50));
  }
});

test("a client whose node is killed resumes on the next, each time with what it missed", async () => {
  const [first, second, third] = await startThreeNodes(await startRedis());
  let port: number | undefined = first.port;
  const heard = await listenLive(join(await startProxy(() => port), "alice").room);
  for (const [value, from, to] of [[1, first, second] as const, [2, second, third] as const]) {
    port = undefined;
    await from.kill();
    await third.publish(ROOM, [value]);
    port = to.port;
    await expect.poll(() => heard.story.slice(-2)).toEqual([value, "live"]);
  }
  expect(heard.story).toEqual(["live", 1, "live", 2, "live"]);
});

test("a send whose ack is lost, and that is sent again through another node, is stored once", async () => {
  const [first, second] = await startThreeNodes(await startRedis());
  let node = first;
  const proxy = await startProxy(() => node.port);
  const { room } = join(proxy, "alice");
  await listenLive(room);
  proxy.link.down.hold();
  const send = room.send("once");
  await proxy.link.down.sees('"ack"');

  node = second;
  const foundAgain = new Promise((resolve) => {
    proxy.onLink = (link) => resolve(link.down.sees('"duplicate":true'));
  });
  proxy.link.cut();
  await foundAgain;
  expect(await send.done).toMatchObject({ status: "sent", seq: 1 });
  expect(await second.stored(ROOM)).toEqual(["once"]);
});

test("when a node's pub/sub link stalls silently, its subscribers get the one message that follows", async () => {
  const redis = await startRedis();
  const way = await wayTo(redis);
  let pubSub: ProxiedLink | undefined;
  way.proxy.onLink = async (link) => {
    // Only the name of its pub/sub channel ends like this.
    await link.up.sees(`/${ROOM}`);
    // Nor may a new link come to the rescue.
    if (pubSub) link.silence();
    pubSub ??= link;
  };
  // With the default settings, under which the poll comes within seconds.
  const deaf = await startServer({ env: { SEQLINE_STORE: way.url } });
  const other = await startNode(redis);
  const { room, states } = join(deaf, "alice");
  const heard = await listenLive(room);
  await expect.poll(() => listenedTo(redis)).toHaveLength(1);

  pubSub?.silence();
  const swallowed = pubSub?.down.sees("smessage").then(() => true);
  await other.publish(ROOM, ["the last"]);
  expect(await swallowed).toBe(true);
  await expect.poll(() => heard.story).toEqual(["live", "the last"]);
  expect(states).toMatchObject([{ status: "connected" }]);
});

test("a node listens only to the channels that it has subscribers for, and stops when they leave", async () => {
  const redis = await startRedis();
  const [first, second, third] = await startThreeNodes(redis);
  await third.publish("room:unread", [1]);
  const [alice, bob, carol] = [join(first, "alice"), join(first, "bob"), join(second, "carol")];
  const [heard] = await Promise.all([listenLive(alice.room), listenLive(bob.room), listenLive(carol.room)]);
  await expect.poll(() => listenedTo(redis)).toEqual([expect.stringContaining(ROOM)]);
  const [name = ""] = await listenedTo(redis);
  const listeners = () => redis.call("PUBSUB", "SHARDNUMSUB", name);
  await expect.poll(listeners).toEqual([name, 2]);

  bob.client.close();
  carol.client.close();
  await expect.poll(listeners).toEqual([name, 1]);
  heard.stop();
  await expect.poll(() => listenedTo(redis)).toEqual([]);
});
