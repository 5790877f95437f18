import { accessSync, constants } from "node:fs";
import { delimiter, join } from "node:path";
import puppeteer, { type Browser, type Page } from "puppeteer-core";
import { expect, onTestFinished } from "vitest";
import type { Server } from "./server.js";

const FLAGS = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

function findChromium(): string {
  const onPath = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "chromium"));
  const found = process.env.CHROMIUM ?? onPath.find(isExecutable);
  if (!found) throw new Error("Chromium is missing: install it so that `chromium` is on PATH, or set CHROMIUM");
  return found;
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** Headless, with a fresh profile. */
export function launchChromium(): Promise<Browser> {
  // Chromium refuses to sandbox itself as root.
  const args = process.getuid?.() === 0 ? [...FLAGS, "--no-sandbox"] : FLAGS;
  return puppeteer.launch({ executablePath: findChromium(), args });
}

/** The chat in one window, as its user sees it. A script error or a breach of the page's policy fails the test. */
export class ChatWindow {
  private constructor(readonly page: Page) {}

  static async open(browser: Browser, server: Server): Promise<ChatWindow> {
    const page = await browser.newPage({ type: "window" });
    const faults: unknown[] = [];
    page.on("pageerror", (error) => faults.push(error));
    page.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
    onTestFinished(async () => {
      await page.close();
      expect(faults).toEqual([]);
    });
    await page.goto(server.url);
    return new ChatWindow(page);
  }

  async enter(selector: string, text: string): Promise<void> {
    await this.page.focus(selector);
    await this.page.keyboard.sendCharacter(text);
    await this.page.keyboard.press("Enter");
  }

  async signIn(nickname: string): Promise<this> {
    await this.enter("#nickname", nickname);
    await expect.poll(() => this.text("#status")).toBe("Connected");
    return this;
  }

  say(text: string): Promise<void> {
    return this.enter("#text", text);
  }

  /** The text of each match that is shown. */
  texts(selector: string): Promise<string[]> {
    return this.page.$$eval(selector, (all) =>
      all.filter((one) => one.checkVisibility()).map((one) => one.textContent),
    );
  }

  async text(selector: string): Promise<string> {
    return (await this.texts(selector)).join();
  }

  messages(): Promise<string[]> {
    return this.texts("#messages .text");
  }

  drafts(): Promise<string[]> {
    return this.texts("#drafts .text");
  }

  async cutNetwork(): Promise<void> {
    await this.page.click("#cut");
    await expect.poll(() => this.text("#status")).toBe("Offline");
  }

  restoreNetwork(): Promise<void> {
    return this.page.click("#cut");
  }
}
