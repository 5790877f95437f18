/** The package as `npm pack` makes it, used from an application's own folder. */

import { execFile } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { FaultProxy } from "./support/proxy.js";

const ROOT = fileURLToPath(new URL("..", import.meta.url));
const app = mkdtempSync(join(tmpdir(), "seqline-app-"));

/** Gives the output of a command that ends by itself, with success and no warning. */
async function run(command: string, ...args: string[]): Promise<string> {
  const { stdout, stderr } = await promisify(execFile)(command, args, { cwd: app, timeout: 55_000 }).catch((error) => {
    throw new Error(`${error.message}${error.stdout}`);
  });
  if (stderr) throw new Error(stderr);
  return stdout;
}

function runModule(source: string): Promise<string> {
  return run(process.execPath, "--input-type=module", "--eval", source);
}

function install(...packages: string[]): void {
  for (const name of packages) {
    symlinkSync(join(ROOT, "node_modules", name), join(app, "node_modules", name));
    onTestFinished(() => rmSync(join(app, "node_modules", name)));
  }
}

beforeAll(async () => {
  await run("npm", "pack", "--silent", ROOT);
  await run("tar", "xzf", ...readdirSync(app));
  mkdirSync(join(app, "node_modules"));
  renameSync(join(app, "package"), join(app, "node_modules", "seqline"));
});
afterAll(() => rmSync(app, { recursive: true }));

test("the client, presence and the backend need no other package", async () => {
  const output = await runModule(`
    import * as client from "seqline";
    import * as presence from "seqline/presence";
    import * as server from "seqline/server";
    console.log(typeof client.Seqline, typeof presence.Typing, typeof server.Backend, client.SeqlineError === server.SeqlineError);
  `);
  expect(output).toBe("function function function true\n");
});

test("every entry under server-side rendering: nothing throws, connects or keeps the process alive", async () => {
  install("react", "react-dom", "yjs", "y-protocols");
  let connections = 0;
  const door = await FaultProxy.start(() => void connections++);
  onTestFinished(() => door.close());
  const output = await runModule(`
    import { createElement as h, StrictMode } from "react";
    import { renderToString } from "react-dom/server";
    import "seqline";
    import "seqline/files";
    import "seqline/presence";
    import "seqline/push";
    import { SeqlineProvider, useConnectionState, useMessages, usePresence, useSeqline, useTyping } from "seqline/react";
    import { Backend } from "seqline/server";
    import "seqline/service-worker";
    import "seqline/yjs";

    new Backend("${door.url}", "key");
    const Room = () => h("p", null, [
      useConnectionState().status, useMessages("room").entries.length, useSeqline(),
      usePresence("room", "away").count, useTyping("room").users.length,
    ].join());
    const token = () => console.log("a token was asked for");
    for (const url of ["${door.url}", "/relative"]) {
      console.log(renderToString(h(StrictMode, null, h(SeqlineProvider, { url, user: "alice", token }, h(Room)))));
    }
  `);
  expect([output, connections]).toEqual(["<p>connecting,0,,0,0</p>\n".repeat(2), 0]);
});

test("every entry brings its types, with the payload's", async () => {
  install("react", "@types", "yjs", "y-protocols");
  writeFileSync(
    join(app, "app.mts"),
    `import { Seqline } from "seqline";
    import { Files } from "seqline/files";
    import { Presence } from "seqline/presence";
    import { Push } from "seqline/push";
    import { useMessages } from "seqline/react";
    import { Backend } from "seqline/server";
    import { handlePushes } from "seqline/service-worker";
    import { YjsProvider } from "seqline/yjs";
    import { Doc } from "yjs";

    // @ts-expect-error
    new YjsProvider(new Seqline("/rt"), "room", new Doc()).state.error;
    // @ts-expect-error
    new Seqline("/rt").channel<number>("room").send("text");
    // @ts-expect-error
    new Presence<unknown, number>(new Seqline("/rt"), "room").setState("text");
    // @ts-expect-error
    new Files(new Seqline("/rt")).send("room", new Blob(), { data: { text: "hi" } }).data?.txet;
    // @ts-expect-error
    new Push(new Seqline("/rt")).status === "granted";
    // @ts-expect-error
    handlePushes(self, { customize: ({ title }) => ({ body: title.length }) });
    // @ts-expect-error
    useMessages<number>("room").entries[0]?.data.length;
    // @ts-expect-error
    new Backend("/rt", "key").publish<number>("room", { data: "text" });`,
  );
  const tsc = join(ROOT, "node_modules/typescript/bin/tsc");
  const flags = ["--noEmit", "--strict", "--skipDefaultLibCheck", "--module", "nodenext"];
  expect(await run(process.execPath, tsc, ...flags, "app.mts")).toBe("");
});
