/** The examples as their READMEs run them, but for the ports: real PHP, Python and Chromium. */

import { type ChildProcess, spawn } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import type { Browser } from "puppeteer-core";
import { Backend } from "seqline/server";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { ChatWindow, launchChromium } from "../support/browser.js";
import { eventually, kill } from "../support/process.js";
import { FaultProxy } from "../support/proxy.js";
import { freePort } from "../support/redis.js";
import { startServer } from "../support/scene.js";
import { API_KEY, TOKEN_SECRET } from "../support/server.js";
import { PATIENT_WITH_BACKEND, SIGNING_KEY } from "./application.js";

const inRepository = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
const PYTHON = inRepository("target/tools/python/bin/python");
const FORGED = { "webhook-id": "a", "webhook-signature": "v1,AAAA" };

let browser: Browser;
beforeAll(async () => {
  browser = await launchChromium();
});
afterAll(() => browser?.close());

/** Seqline with the example's settings, and the example itself in an empty folder, reaching it through a proxy. */
async function runExample(name: string, command: (port: number) => [string, ...string[]], env = {}) {
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const config = readFileSync(inRepository(`examples/${name}/seqline.toml`), "utf8").replaceAll(":8000", `:${port}`);
  const server = await startServer({ config, env });
  const proxy = await FaultProxy.start(() => server.port);
  const cwd = mkdtempSync(join(tmpdir(), "seqline-example-"));
  const settings = { SEQLINE_URL: proxy.url, SEQLINE_API_KEY: API_KEY, SEQLINE_TOKEN_SECRET: TOKEN_SECRET, ...env };
  let child: ChildProcess | undefined;
  onTestFinished(async () => {
    await kill(child);
    proxy.close();
    rmSync(cwd, { recursive: true });
  });

  const start = async (): Promise<void> => {
    const [program, ...args] = command(port);
    const log: string[] = [];
    const started = spawn(program, args, { cwd, env: { PATH: process.env.PATH, ...settings } });
    child = started;
    started.on("error", (error) => log.push(`${error.message}: scripts/test installs it`));
    started.stderr.on("data", (chunk) => log.push(String(chunk)));
    await eventually(`the ${name} example`, () => {
      if (started.exitCode !== null) throw new Error(`${program} has ended:\n${log.join("")}`);
      return fetch(url).catch(() => undefined);
    });
  };
  await start();
  const forge = (path: string, body: object) => {
    const headers = { ...FORGED, "webhook-timestamp": String(Math.floor(Date.now() / 1000)) };
    return fetch(url + path, { method: "POST", headers, body: JSON.stringify(body) });
  };
  return { url, server, proxy, start, forge, kill: () => kill(child) };
}

/** A window with cookies of its own. */
async function visit(site: { url: string }): Promise<ChatWindow> {
  const profile = await browser.createBrowserContext();
  onTestFinished(() => profile.close());
  return ChatWindow.open(profile, site);
}

test("the PHP site signs users in by its own cookie, notifies each alone, and signs them out", async () => {
  const site = await runExample(
    "php",
    (port) => ["php", "-d", "session.save_path=.", "-S", `127.0.0.1:${port}`, inRepository("examples/php/index.php")],
    { SEQLINE_BACKEND_SECRET: `whsec_${SIGNING_KEY}`, ...PATIENT_WITH_BACKEND },
  );
  const signIn = async (name: string): Promise<ChatWindow> => {
    const window = await visit(site);
    await Promise.all([window.page.waitForNavigation(), window.enter("#name", name)]);
    await expect.poll(() => window.text("#status")).toBe("connected");
    return window;
  };
  const [alice, bob] = [await signIn("alice"), await signIn("bob")];
  await alice.page.type("#to", "bob");
  await alice.enter("#text", "<b>Lunch?</b>");
  await expect.poll(() => bob.texts("#notes li")).toEqual(["alice: <b>Lunch?</b>"]);
  expect([await alice.texts("#notes li"), await site.server.stored("user:alice")]).toEqual([[], []]);

  await bob.page.evaluate(() => fetch("/logout", { method: "POST" }).then(() => {}));
  await expect.poll(() => bob.text("#status")).toBe("signed out");
  expect(await alice.text("#status")).toBe("connected");
  expect((await site.forge("/seqline", { type: "sign_in" })).status).toBe(403);
});

test("the Python backend counts each sale once through crashes, and keeps what its webhook brings", async () => {
  const shop = await runExample("python", (port) => [PYTHON, "-B", inRepository("examples/python/app.py"), `${port}`]);
  const sell = (product: string) => fetch(`${shop.url}/sales/${product}`, { method: "POST" });
  await sell("tea");
  const early = await visit(shop);
  await expect.poll(() => early.texts("output")).toEqual(["0", "1", "0"]);
  await early.press("Sell coffee");
  await expect.poll(() => early.texts("output")).toEqual(["1", "1", "0"]);

  // Seqline stores one sale, and the shop dies before it hears so, with another in its table.
  const isShops = (bytes: Buffer) => bytes.includes("POST /v1/publish");
  shop.proxy.onLink = (link) => link.clientSide.on("data", (bytes: Buffer) => isShops(bytes) && link.down.hold());
  await sell("cocoa");
  await expect.poll(() => early.texts("output")).toEqual(["1", "1", "1"]);
  await sell("cocoa");
  const late = await visit(shop);
  await expect.poll(() => late.texts("output")).toEqual(["1", "1", "2"]);
  await shop.kill();
  shop.proxy.goOnline();
  await shop.server.kill();
  await shop.start();
  await sell("tea");
  await shop.server.run();
  // The dashboard has the SDK's own delays, of which one may last 30 s.
  for (const window of [early, late]) {
    await expect.poll(() => window.texts("output"), { timeout: 40_000, interval: 50 }).toEqual(["1", "2", "2"]);
  }
  expect(await shop.server.stored("sales")).toHaveLength(5);

  const remarks = async () => (await fetch(`${shop.url}/remarks`)).json();
  await late.enter("#remark", "More cocoa");
  await expect.poll(remarks).toEqual(["More cocoa"]);
  const backend = new Backend(shop.server.url, API_KEY);
  await backend.erase("remarks", await backend.head("remarks"));
  await expect.poll(remarks).toEqual([]);
  expect((await shop.forge("/webhook", { type: "messages", messages: [] })).status).toBe(403);
});
