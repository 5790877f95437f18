/** A backend that sends with `XADD`, and goes on from its oldest unconfirmed entry after any error. */

import { setTimeout as delay } from "node:timers/promises";
import type { Command } from "../../support/resp.js";
import type { Told } from "../history.js";
import { type Client, type Seat, TIMING } from "../system.js";
import { INGEST_STREAM, type Topology } from "./topologies.js";

export function joinProducer({ role }: Seat, redis: Topology | undefined): Client {
  if (!redis) throw new Error("a producer needs Redis");
  const waiting: { xadd: Command; tell(told: Told): void }[] = [];
  let [made, closed] = [0, false];

  const flush = async () => {
    while (waiting.length > 0 && !closed) {
      const count = waiting.length;
      try {
        await redis.write(waiting.map(({ xadd }) => xadd));
      } catch {
        await delay(TIMING.backoffMaxMs);
        continue;
      }
      for (const { tell } of waiting.splice(0, count)) tell({ status: "sent", seq: "untold" });
    }
  };
  return {
    send(channel, text, tell) {
      const fields = { channel, id: `${role.name}-${made++}`, data: JSON.stringify(text) };
      const xadd = ["XADD", INGEST_STREAM, "*", ...Object.entries(fields).flat()];
      if (waiting.push({ xadd, tell }) === 1) flush();
    },
    close() {
      closed = true;
    },
  };
}
