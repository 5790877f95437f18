/** A Redis Cluster of three primaries. */

import { setTimeout as delay } from "node:timers/promises";
import { eventually } from "./process.js";
import { DURABLE, Fleet, freePort, type Redis } from "./redis.js";

const SLOTS = 16_384;
const PRIMARIES = 3;
/** A slot's keys move in about this many steps, so that it stays split between two primaries for a while. */
const STEPS = 4;

export class Cluster {
  private constructor(
    readonly fleet: Fleet,
    readonly primaries: Redis[],
  ) {}

  static start(): Promise<Cluster> {
    return Fleet.assemble(async (fleet) => {
      const primaries: Redis[] = [];
      const firstSlot = (index: number) => Math.floor((index * SLOTS) / PRIMARIES);
      for (let index = 0; index < PRIMARIES; index++) {
        const busPort = await freePort();
        const redis = await fleet.start([...DURABLE, "cluster-enabled yes", `cluster-port ${busPort}`]);
        await redis.call("CLUSTER", "ADDSLOTSRANGE", firstSlot(index), firstSlot(index + 1) - 1);
        await redis.call("CLUSTER", "SET-CONFIG-EPOCH", index + 1);
        for (const other of primaries) await other.call("CLUSTER", "MEET", "127.0.0.1", redis.port, busPort);
        primaries.push(redis);
      }
      for (const redis of primaries) {
        const info = () => redis.call<string>("CLUSTER", "INFO");
        await eventually("the Cluster to form", async () => (await info()).includes("cluster_state:ok"));
      }
      return new Cluster(fleet, primaries);
    });
  }

  get url(): string {
    return `redis://${this.primaries.map(({ address }) => address).join(",")}`;
  }

  async ownerOf(key: string): Promise<Redis> {
    const [asked] = this.primaries as [Redis];
    const slot = await asked.call<number>("CLUSTER", "KEYSLOT", key);
    const ranges = await asked.call<[number, number, [string, number]][]>("CLUSTER", "SLOTS");
    const [, , [, port] = []] = ranges.find(([first, last]) => first <= slot && slot <= last) ?? [];
    return this.primaries.find((redis) => redis.port === port) ?? asked;
  }

  /** The primary that has each slot with a key that matches. */
  async slotsOf(pattern: string): Promise<Map<number, Redis>> {
    const owners = new Map<number, Redis>();
    for (const redis of this.primaries) {
      // Asking for each of thousands of keys would put a reshard off until the load is over.
      const tags = (await redis.call<string[]>("KEYS", pattern)).map((key) => /\{(.+?)\}/.exec(key)?.[1] ?? key);
      for (const tag of new Set(tags)) owners.set(await redis.call<number>("CLUSTER", "KEYSLOT", tag), redis);
    }
    return owners;
  }

  /** Moves a slot in the steps of `redis-cli --cluster reshard`, and gives the keys that went with it. */
  async move(slot: number, from: Redis, to: Redis, lengthMs: number): Promise<string[]> {
    const [fromId, toId] = [await from.call<string>("CLUSTER", "MYID"), await to.call<string>("CLUSTER", "MYID")];
    await to.call("CLUSTER", "SETSLOT", slot, "IMPORTING", fromId);
    await from.call("CLUSTER", "SETSLOT", slot, "MIGRATING", toId);
    const keysAStep = Math.ceil((1 + (await from.call<number>("CLUSTER", "COUNTKEYSINSLOT", slot))) / STEPS);
    const moved: string[] = [];
    for (;;) {
      await delay(lengthMs / STEPS);
      const keys = await from.call<string[]>("CLUSTER", "GETKEYSINSLOT", slot, keysAStep);
      if (keys.length === 0) break;
      // Without REPLACE, so that a key that was made on both sides is an error.
      await from.call("MIGRATE", "127.0.0.1", to.port, "", 0, 5000, "KEYS", ...keys);
      moved.push(...keys);
    }
    for (const redis of new Set([to, from, ...this.primaries])) {
      await redis.call("CLUSTER", "SETSLOT", slot, "NODE", toId);
    }
    return moved;
  }

  close(): Promise<void> {
    return this.fleet.close();
  }
}
