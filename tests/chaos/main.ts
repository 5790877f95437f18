/** `scripts/chaos`: Seqline alone, on each store in turn. */

import { command } from "./command.js";
import { FULL, FULL_ON_REDIS, FULL_ROLLING, makePlan, SHORT, SHORT_ON_REDIS, SHORT_ROLLING } from "./plan.js";
import { objections, table } from "./report.js";
import { type Result, run } from "./run.js";
import { startSeqline } from "./seqline/system.js";
import { TOPOLOGIES } from "./seqline/topologies.js";

await command(async ({ seed, short, rolling, stores }, stop) => {
  const [onSqlite, onRedis, restarts] = short
    ? [SHORT, SHORT_ON_REDIS, SHORT_ROLLING]
    : [FULL, FULL_ON_REDIS, FULL_ROLLING];
  const results: Record<string, Result> = {};
  const failures: string[] = [];
  for (const store of stores) {
    const plan = makePlan(seed, rolling ? restarts : store === "sqlite" ? onSqlite : onRedis);
    console.log(`${store}: ${plan.members.length} clients, ${plan.size.durationMs / 1000} s of load`);
    const system = await startSeqline(store === "sqlite" ? undefined : await TOPOLOGIES[store](), { rolling });
    const result = await run(system, plan, stop);
    stop.throwIfAborted();
    results[store] = result;
    failures.push(...objections(result, plan.size.goal).map((objection) => `${store}: ${objection}`));
  }
  console.log(`\n${table(rolling ? "Rolling restarts" : "Faults and kills", results)}\n`);
  return failures;
});
