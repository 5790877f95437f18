/** An application's own site: a page bundled from the SDK's source, on another origin than Seqline. */

import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import type { BrowserContext, Page } from "puppeteer-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { type ChromiumOptions, launchChromium } from "../support/chromium.js";

const HTML = '<!doctype html><link rel="icon" href="data:,"><main></main><script type="module" src="/app.js"></script>';

/** Serves `entry` for the tests of one file. Each call of the result gives a window with a profile of its own. */
export function site(entry: string, options?: ChromiumOptions) {
  const state = Promise.all([launchChromium(options), serve(entry)]);
  beforeAll(() => state.then(() => {}));
  afterAll(async () => {
    const [browser, { listener }] = await state;
    await browser.close();
    listener.close();
  });
  return async () => {
    const [browser, { url, requests }] = await state;
    const profile = await browser.createBrowserContext();
    const faults: unknown[] = [];
    requests.length = 0;
    onTestFinished(async () => {
      await profile.close();
      expect(faults).toEqual([]);
    });
    return { requests, openTab: () => openTab(profile, url, faults) };
  };
}

/** A script error, or an error in the console such as React's warnings, is a fault. */
async function openTab(profile: BrowserContext, url: string, faults: unknown[]): Promise<Page> {
  const page = await profile.newPage();
  page.on("pageerror", (error) => faults.push(error));
  // Chromium logs each connection that fails, which is no fault of the page.
  page.on("console", (line) => line.type() === "error" && line.args().length > 0 && faults.push(line.text()));
  await page.goto(url);
  return page;
}

async function serve(entry: string) {
  const entryPoints = [fileURLToPath(new URL(entry, import.meta.url))];
  const { outputFiles } = await build({ entryPoints, bundle: true, format: "esm", write: false });
  /** What pages have asked of the application's API. */
  const requests: string[] = [];
  const listener = createServer(({ url = "" }, response) => {
    if (url.startsWith("/api/")) requests.push(url);
    const [type, body] = url === "/app.js" ? ["text/javascript", outputFiles[0]?.text] : ["text/html", HTML];
    response.writeHead(200, { "content-type": type, "cache-control": "no-store" }).end(body);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  return { listener, requests, url: `http://127.0.0.1:${(listener.address() as AddressInfo).port}` };
}
