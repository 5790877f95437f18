import puppeteer, { type Browser } from "puppeteer-core";

/** Headless, with a fresh profile, over WebDriver BiDi. */
export function launchFirefox(executablePath: string): Promise<Browser> {
  // No name resolves, so that Firefox's own requests stay off the network.
  return puppeteer.launch({ browser: "firefox", executablePath, extraPrefsFirefox: { "network.dns.disabled": true } });
}
