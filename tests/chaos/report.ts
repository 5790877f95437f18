/** Results as a table, and the verdict on one. */

import { FLAWS, type Flaw } from "./checker.js";
import { CUTS, SLOWDOWNS } from "./faults.js";
import type { Size } from "./plan.js";
import type { Result } from "./run.js";

type Row = [label: string, value: (result: Result) => number];

const ROWS: Row[] = [
  ["Sends", ({ sends }) => sends],
  ["Deliveries", ({ deliveries }) => deliveries],
  ["Cuts of a live connection", ({ cuts }) => cuts],
  ...[...CUTS, ...SLOWDOWNS].map((kind): Row => [`Fault: ${kind}`, (r) => r.struck.filter((k) => k === kind).length]),
  ["Nodes ended", ({ kills }) => kills],
  ["Faults of the store, under load", ({ storeFaults }) => storeFaults],
  ["Resets that a failover called for", ({ rewinds }) => rewinds],
  ["Seconds", ({ seconds }) => seconds],
  ...Object.entries(FLAWS).map(([flaw, label]): Row => [label, ({ findings }) => findings[flaw as Flaw]?.count ?? 0]),
];

/** Markdown, with a column for each result. */
export function table(title: string, results: Record<string, Result>): string {
  const line = (label: string, cells: string[]) =>
    `| ${[label.padEnd(34), ...cells.map((cell) => cell.padStart(9))].join(" | ")} |`;
  const names = Object.keys(results);
  const rule = names.map(() => "--------:");
  const cells = (value: Row[1]) => Object.values(results).map((result) => value(result).toLocaleString("en-US"));
  const rows = ROWS.map(([label, value]) => line(label, cells(value)));
  return [line(title, names), line("-".repeat(34), rule), ...rows].join("\n");
}

/** Why the run is no proof. Empty if it is one. */
export function objections(result: Result, goal: Size["goal"]): string[] {
  const found = Object.entries(result.findings).map(
    ([flaw, { count, first }]) => `${FLAWS[flaw as Flaw]}: ${count}, first in ${first}`,
  );
  const short = (["deliveries", "cuts", "kills"] as const)
    .filter((measure) => result[measure] < goal[measure])
    .map((measure) => `Too few ${measure}: ${result[measure]} of ${goal[measure]}`);
  return [...found, ...short, ...result.troubles];
}
