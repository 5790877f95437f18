/** Backends that send through Redis itself. No entry here has an `id`, so it is for the nodes to store each once. */

import { text as readAll } from "node:stream/consumers";
import { expect, test } from "vitest";
import { listen, range } from "../../sdk/test/support/recorder.js";
import type { FaultProxy, ProxiedLink } from "../support/proxy.js";
import type { Redis } from "../support/redis.js";
import { pipeline } from "../support/resp.js";
import { join, listenLive, ROOM, startServer } from "../support/scene.js";
import { PATIENT } from "../support/server.js";
import { startNode, startRedis, wayTo } from "./nodes.js";

const STREAM = "inbound";
const FROM_STREAM = { SEQLINE_INGEST_STREAM: STREAM, SEQLINE_INGEST_LEASE: "500ms" };
/** With the default lease, since what is published while a lease has run out is lost. */
const FROM_PATTERN = { SEQLINE_INGEST_PATTERN: "notify:*" };

function xadd(redis: Redis, values: unknown[]): Promise<unknown> {
  const commands = values.map((value) => ["XADD", STREAM, "*", "channel", ROOM, "data", JSON.stringify(value)]);
  return pipeline(redis.port, commands);
}

function backlog(redis: Redis): Promise<number> {
  return redis.call("XLEN", STREAM);
}

/**
 * Holds back the first write on its way to Redis that has this text, and all that follows on its link.
 * A bare word won't do, since the node uploads its scripts too.
 */
function holdWrite(proxy: FaultProxy, text: string): Promise<ProxiedLink> {
  return new Promise((resolve) => {
    proxy.onLink = (link) =>
      link.clientSide.prependListener("data", (chunk: Buffer) => {
        if (!chunk.includes(text)) return;
        link.up.hold();
        proxy.goOnline();
        resolve(link);
      });
  });
}

const onRedis = (redis: { url: string }, source: object = FROM_STREAM) => startNode(redis, { ...source });
const onSqlite = ({ url }: { url: string }, source: object = FROM_STREAM) =>
  startServer({ env: { SEQLINE_INGEST_REDIS: url, ...PATIENT, ...source } });

const DEPLOYMENTS = [
  ["one node on SQLite", onSqlite, 1],
  ["three nodes on Redis", onRedis, 3],
] as const;

test.each(DEPLOYMENTS)("XADD is stored once and in order through repeated kills of %s", async (_, start, count) => {
  const redis = await startRedis();
  const first = await start(redis);
  const nodes = [first, ...(await Promise.all(range(2, count).map(() => start(redis))))];
  const heard = listen(join(first, "alice").room, { after: "0" });
  const [rounds, perRound] = [3, 2000];
  for (let round = 0; round < rounds; round++) {
    const adding = xadd(redis, range(round * perRound + 1, (round + 1) * perRound));
    await expect.poll(() => heard.data.length, { interval: 1 }).toBeGreaterThan(round * perRound);
    await Promise.all(nodes.map((node) => node.kill()));
    await Promise.all([adding, ...nodes.map((node) => node.run())]);
  }
  await xadd(redis, ["end"]);
  await expect.poll(() => heard.data.at(-1)).toBe("end");
  expect(heard.data).toEqual([...range(1, rounds * perRound), "end"]);
});

test.each([
  ["SQLite", onSqlite],
  ["Redis", onRedis],
])("on %s, an entry whose node is killed between storing and deleting it is not stored again", async (_, start) => {
  const redis = await startRedis();
  const way = await wayTo(redis);
  const deleting = holdWrite(way.proxy, "\r\nXDEL\r\n");
  const node = await start(way);
  await xadd(redis, ["first"]);
  await deleting;
  expect(await node.stored(ROOM)).toEqual(["first"]);
  await node.kill();
  expect(await backlog(redis)).toBe(1);

  await xadd(redis, ["second"]);
  await node.run();
  await expect.poll(() => backlog(redis)).toBe(0);
  expect(await node.stored(ROOM)).toEqual(["first", "second"]);
});

test("a dead node's write that arrives after its successor's stores nothing more", async () => {
  const redis = await startRedis();
  const way = await wayTo(redis);
  const storing = holdWrite(way.proxy, '"data":"first"');
  const doomed = await onRedis(way);
  await xadd(redis, ["first"]);
  const link = await storing;
  const successor = await onRedis(redis);
  await doomed.kill();
  await xadd(redis, ["second"]);
  await expect.poll(() => backlog(redis)).toBe(0);

  const answers = readAll(link.serverSide);
  link.up.release();
  // The script has run, and has found the record of message 1.
  expect(await answers).toContain("\r\n=1 ");
  expect(await successor.stored(ROOM)).toEqual(["first", "second"]);
});

test("a bad entry is set aside with its reason, and blocks nothing", async () => {
  const redis = await startRedis();
  const server = await onSqlite(redis);
  const heard = await listenLive(join(server, "alice").room);
  await xadd(redis, [1]);
  await redis.call("XADD", STREAM, "*", "channel", ROOM, "data", "{not JSON");
  await xadd(redis, [2]);
  await expect.poll(() => heard.data).toEqual([1, 2]);
  await expect
    .poll(() => redis.call("XRANGE", "seqline:rejected", "-", "+"))
    .toEqual([[expect.any(String), expect.arrayContaining(["{not JSON", "reason"])]]);
});

function publish(redis: Redis, value: unknown): Promise<number> {
  return redis.call("PUBLISH", `notify:${ROOM}`, JSON.stringify(value));
}

/** Resolves once a node hears it. Until then Redis drops it, and says so. */
async function publishFirst(redis: Redis, value: unknown): Promise<void> {
  await expect.poll(() => publish(redis, value)).toBeGreaterThan(0);
}

test.each(DEPLOYMENTS)("PUBLISH is stored once by %s", async (_, start, count) => {
  const redis = await startRedis();
  const nodes = await Promise.all(range(1, count).map(() => start(redis, FROM_PATTERN)));
  const heard = await Promise.all(nodes.map((node) => listenLive(join(node, "alice").room)));
  await publishFirst(redis, "first");
  // Equal payloads are still messages of their own.
  const values = [...range(1, 50), "same", "same", "end"];
  for (const value of values) await publish(redis, value);
  for (const { data } of heard) await expect.poll(() => data).toEqual(["first", ...values]);
  for (const node of nodes) expect(await node.stored(ROOM)).toEqual(["first", ...values]);
});

test("when the node that hears PUBLISH stops, another takes over", async () => {
  const redis = await startRedis();
  const leaving = await onRedis(redis, FROM_PATTERN);
  await publishFirst(redis, 1);
  const heard = listen(join(await onRedis(redis, FROM_PATTERN), "alice").room, { after: "0" });
  await expect.poll(() => heard.data).toEqual([1]);
  await leaving.kill("SIGTERM");
  await publishFirst(redis, 2);
  await expect.poll(() => heard.data).toEqual([1, 2]);
});
