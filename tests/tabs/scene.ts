/** One Chromium for the tests of a file, and a site for each test. */

import type { Browser } from "puppeteer-core";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import type { ChromiumOptions } from "../support/chromium.js";
import type { ServerOptions } from "../support/server.js";
import { launchThrottling, Site } from "./site.js";
import { Tab, type TabOptions } from "./tab.js";

export function inChromium(launch?: ChromiumOptions) {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchThrottling(launch);
  });
  afterAll(() => browser?.close());

  return async (serverOptions?: ServerOptions) => {
    const site = await Site.start(serverOptions);
    const tabs: Tab[] = [];
    onTestFinished(async () => {
      await Promise.all(tabs.map(({ page }) => page.isClosed() || page.close()));
      await site.close();
      expect(tabs.flatMap(({ faults }) => faults)).toEqual([]);
    });
    const open = async (options?: TabOptions): Promise<Tab> => {
      const tab = await Tab.open(browser, site, options);
      tabs.push(tab);
      return tab;
    };
    const openLive = async (options?: TabOptions) => (await open(options)).live();
    return { site, server: site.server, proxy: site.proxy, tabs, open, openLive };
  };
}

export async function goOffline(site: Site, ...tabs: Tab[]): Promise<void> {
  site.proxy.goOffline();
  for (const tab of tabs) await expect.poll(tab.status).toBe("reconnecting");
}
