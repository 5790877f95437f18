import { accessSync, constants } from "node:fs";
import { delimiter, join } from "node:path";
import puppeteer, { type Browser, type LaunchOptions } from "puppeteer-core";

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

/** Headless, and by default with a fresh profile. */
export function launchChromium({ args = [], ...options }: LaunchOptions = {}): Promise<Browser> {
  // Chromium refuses to sandbox itself as root.
  const flags = process.getuid?.() === 0 ? [...FLAGS, "--no-sandbox"] : FLAGS;
  return puppeteer.launch({ executablePath: findChromium(), args: [...flags, ...args], ...options });
}
