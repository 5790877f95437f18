/** What the plain run and the comparison share of `scripts/chaos`: its flags, Ctrl-C, and its exit status. */

import { randomInt } from "node:crypto";
import { parseArgs } from "node:util";

const FLAGS = {
  seed: { type: "string" },
  short: { type: "boolean" },
  store: { type: "string" },
  compare: { type: "boolean" },
} as const;

const STORES = ["sqlite", "redis", "sentinel", "cluster"] as const;

export interface Choices {
  seed: number;
  short: boolean;
  stores: (typeof STORES)[number][];
}

function readChoices(): Choices {
  try {
    const { seed = String(randomInt(1_000_000)), short = false, store, compare } = parseArgs({ options: FLAGS }).values;
    if (!/^\d{1,15}$/.test(seed)) throw new Error(`--seed takes a whole number, not "${seed}"`);
    const stores = STORES.filter((name) => store === undefined || store === name);
    if (stores.length === 0) throw new Error(`--store takes one of ${STORES.join(", ")}, not "${store}"`);
    if (compare && !stores.includes("sqlite")) throw new Error("--compare runs on SQLite alone");
    return { seed: Number(seed), short, stores };
  } catch (error) {
    console.error(`error: ${(error as Error).message}. See scripts/chaos --help`);
    process.exit(2);
  }
}

/** `work` gives its objections, and any of them fails the command. */
export async function command(work: (choices: Choices, stop: AbortSignal) => Promise<string[]>): Promise<void> {
  const choices = readChoices();
  const stop = new AbortController();
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => stop.abort());
  console.log(`Seed ${choices.seed}\n`);

  const objections = await work(choices, stop.signal).catch((error) => [
    stop.signal.aborted ? "Interrupted" : error.stack,
  ]);
  if (objections.length === 0) return console.log("Passed: Seqline lost, repeated and reordered nothing.");
  console.error(`${objections.join("\n")}\nFailed. For the same load and faults again, give --seed ${choices.seed}`);
  process.exitCode = 1;
}
