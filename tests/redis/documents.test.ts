import { test } from "vitest";
import { convergeThroughFaults } from "../documents/converge.js";
import { startNode, startProxy, startRedis } from "./nodes.js";

test("five Yjs clients on two nodes converge through cuts, compaction and kill -9", async () => {
  const redis = await startRedis();
  const way = async () => {
    const server = await startNode(redis);
    return { server, proxy: await startProxy(() => server.port) };
  };
  await convergeThroughFaults(await way(), await way());
});
