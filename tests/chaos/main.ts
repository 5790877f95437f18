/** `scripts/chaos`: Seqline alone. */

import { command } from "./command.js";
import { objections, table } from "./report.js";
import { run } from "./run.js";
import { startSeqline } from "./seqline/system.js";

await command(async (plan, stop) => {
  const result = await run(await startSeqline(), plan, stop);
  stop.throwIfAborted();
  console.log(`${table("Faults and kills", { Seqline: result })}\n`);
  return objections(result, plan.size.goal);
});
