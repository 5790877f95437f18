/** What the plain run and the comparison share of `scripts/chaos`: its flags, Ctrl-C, and its exit status. */

import { randomInt } from "node:crypto";
import { parseArgs } from "node:util";
import { FULL, makePlan, type Plan, SHORT } from "./plan.js";

const FLAGS = { seed: { type: "string" }, short: { type: "boolean" }, compare: { type: "boolean" } } as const;

function readPlan(): Plan {
  try {
    const { seed = String(randomInt(1_000_000)), short } = parseArgs({ options: FLAGS }).values;
    if (!/^\d{1,15}$/.test(seed)) throw new Error(`--seed takes a whole number, not "${seed}"`);
    return makePlan(Number(seed), short ? SHORT : FULL);
  } catch (error) {
    console.error(`error: ${(error as Error).message}. See scripts/chaos --help`);
    process.exit(2);
  }
}

/** `work` gives its objections, and any of them fails the command. */
export async function command(work: (plan: Plan, stop: AbortSignal) => Promise<string[]>): Promise<void> {
  const plan = readPlan();
  const stop = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => stop.abort());
  console.log(`Seed ${plan.seed}: ${plan.members.length} clients, ${plan.size.durationMs / 1000} s of faults a run\n`);

  const objections = await work(plan, stop.signal).catch((error) => [
    stop.signal.aborted ? "Interrupted" : error.stack,
  ]);
  if (objections.length === 0) return console.log("Passed: Seqline lost, repeated and reordered nothing.");
  console.error(`${objections.join("\n")}\nFailed. For the same load and faults again, give --seed ${plan.seed}`);
  process.exitCode = 1;
}
