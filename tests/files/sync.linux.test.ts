/** A file is on disk before its answer. `kill -9` can't show that, so this reads the order of system calls. */

import { randomBytes } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { startServer } from "../support/scene.js";
import { digest, kept, keptIn, spooled, store } from "./files.js";

interface SystemCall {
  text: string;
  /** The lines of the log at which it was entered and returned. */
  began: number;
  ended: number;
}

/** A call takes two lines when another thread's came between its entry and its return. */
function parse(log: string): SystemCall[] {
  const [calls, unfinished] = [[] as SystemCall[], new Map<string, SystemCall>()];
  for (const [at, line] of log.split("\n").entries()) {
    const [, thread = "", text = ""] = /^(\d+) +(.*)/.exec(line) ?? [];
    const resumed = text.startsWith("<...") && unfinished.get(thread);
    const call = resumed
      ? Object.assign(resumed, { text: resumed.text + text, ended: at })
      : { text, began: at, ended: at };
    if (text.endsWith("<unfinished ...>")) unfinished.set(thread, call);
    else calls.push(call);
  }
  return calls.filter(({ text }) => / = \d+[^"]*$/.test(text));
}

/** What a call's descriptor stands for, as in `fsync(13</data/seqline.db-wal>)`. */
const fileOf = ({ text }: SystemCall) => /^\w+\(\d+<(.*?)>/.exec(text)?.[1] ?? "";

test("a file's bytes, its name and its record are synced before its answer", async () => {
  const folder = mkdtempSync(join(tmpdir(), "seqline-trace-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const trace = join(folder, "trace");
  const traced = "trace=/^(f(data)?sync|p?writev?(64)?|send(to|msg)|(rename|link|mkdir)(at2?)?)$";
  // With -D the server itself is our child. Slow syncs let an answer that doesn't wait for them overtake.
  const under = [
    "strace",
    "-Dfqy",
    "-s8192",
    "-o",
    trace,
    "-e",
    traced,
    "-e",
    "inject=fsync,fdatasync:delay_enter=20000",
  ];
  const server = await startServer({ under });
  await store(server, "traced bytes", { name: "traced name" });
  const [path = ""] = kept(server);
  const isAnswer = (call: SystemCall) => fileOf(call).startsWith("socket:") && call.text.includes("201 Created");
  // A call that the kill overtakes is logged without its result.
  await expect.poll(() => parse(readFileSync(trace, "utf8")).some(isAnswer)).toBe(true);
  await server.kill();
  await expect.poll(() => readFileSync(trace, "utf8")).toMatch(new RegExp(`^${server.pid} +\\+\\+\\+`, "m"));

  const calls = parse(readFileSync(trace, "utf8"));
  const answer = calls.find(isAnswer);
  const expectSynced = (change: SystemCall | undefined, ...files: string[]) => {
    expect(change, `a change to ${files}`).toBeDefined();
    const syncs = calls.filter((call) => /^f(data)?sync\(/.test(call.text) && files.includes(fileOf(call)));
    const inTime = syncs.filter(({ began, ended }) => began > (change?.ended ?? 0) && ended < (answer?.began ?? 0));
    expect(inTime, `a sync of ${files}`).not.toEqual([]);
  };
  const last = (test: (call: SystemCall) => boolean) => calls.filter(test).at(-1);

  const written = last(({ text }) => text.includes("traced bytes"));
  expectSynced(written, written ? fileOf(written) : "", path);
  expectSynced(
    last(({ text }) => /^(rename|link)/.test(text) && text.includes(`"${path}"`)),
    dirname(path),
  );
  for (let made = dirname(path); made !== dirname(server.dataFolder); made = dirname(made)) {
    expectSynced(
      last(({ text }) => text.startsWith("mkdir") && text.includes(`"${made}"`)),
      dirname(made),
    );
  }
  const wal = join(server.dataFolder, "seqline.db-wal");
  const inWal = (call: SystemCall) => fileOf(call) === wal && call.began < (answer?.began ?? 0);
  expectSynced(
    last((call) => inWal(call) && call.text.includes("traced name")),
    wal,
  );
});

test("a files.folder on another file system gets a whole copy", async () => {
  const [apart = ""] = ["/dev/shm", "/var/tmp"].filter((place) => statSync(place).dev !== statSync(tmpdir()).dev);
  expect(apart, "a file system other than that of temporary files").not.toBe("");
  const folder = mkdtempSync(join(apart, "seqline-files-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const server = await startServer({ env: { SEQLINE_FILES_FOLDER: folder } });
  const bytes = randomBytes(300_000);
  await store(server, bytes);
  expect(keptIn(folder).map((path) => digest(readFileSync(path)))).toEqual([digest(bytes)]);
  await expect.poll(() => spooled(server)).toEqual([]);
});
