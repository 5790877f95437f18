/** The Rust client, as the real `seqline pub` and `seqline sub`. */

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import type { Message } from "seqline";
import { kill } from "../../support/process.js";
import { BINARY, mintToken } from "../../support/server.js";
import type { Told } from "../history.js";
import { type Client, type Seat, TIMING } from "../system.js";

/** Runs a command, and complains if it ends before `mayEnd`, or with an error. */
function launch({ role, url, complain }: Seat, words: string[], mayEnd: () => boolean) {
  const flags = ["--url", url, "--token", mintToken(role.name), "--max-backoff", `${TIMING.backoffMaxMs}ms`];
  const child = spawn(BINARY, [...words, ...flags], { env: {} });
  const state = createInterface(child.stderr);
  let lastWords: string[] = [];
  state.on("line", (line) => {
    lastWords = [...lastWords.slice(-4), line];
  });
  child.on("error", (error) => complain(error.message));
  // A write fails only when the command has ended, which is reported below.
  child.stdin.on("error", () => {});
  child.on("close", (code, signal) => {
    if (!child.killed && (code !== 0 || !mayEnd())) complain(`ended with ${code ?? signal}:\n${lastWords.join("\n")}`);
  });
  return { child, state, output: createInterface(child.stdout) };
}

export function joinPub(seat: Seat): Client {
  const waiting: ((told: Told) => void)[] = [];
  const mayEnd = (): boolean => child.stdin.writableEnded && waiting.length === 0;
  const { child, output } = launch(seat, ["pub", ...seat.role.writes, "--timeout", "5m"], mayEnd);
  // Receipts are matched by position. If one were out of place, the checker would find its number false.
  output.on("line", (line) => {
    const tell = waiting.shift();
    if (tell) tell({ status: "sent", seq: JSON.parse(line).seq });
    else seat.complain(`a receipt for nothing: ${line}`);
  });
  return {
    send(_, text, tell) {
      waiting.push(tell);
      child.stdin.write(`${JSON.stringify(text)}\n`);
    },
    finish: () => child.stdin.end(),
    async close() {
      if (await kill(child)) seat.complain("still running after the end of its input");
    },
  };
}

export function joinSub(seat: Seat): Client {
  const { child, state, output } = launch(seat, ["sub", ...seat.role.reads, "--after", "0"], () => false);
  for (const reading of seat.readings.values()) {
    output.on("line", (line) => {
      const { data, seq, cursor }: Message<string> = JSON.parse(line);
      reading.got.push({ text: data, seq, cursor });
    });
    state.on("line", (line) => {
      const [, reason] = /^reset: (\w+)/.exec(line) ?? [];
      if (reason) reading.resets.push({ reason, cursor: line.split(" ").at(-1) });
    });
  }
  return { send: () => seat.complain("a subscriber can't send"), close: () => kill(child) };
}
