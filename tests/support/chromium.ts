import { accessSync, constants } from "node:fs";
import { delimiter, join } from "node:path";
import puppeteer, { type Browser, type LaunchOptions } from "puppeteer-core";

const FLAGS = [
  "--disable-gpu",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

/** With QUIC on, no name resolves, so that Chromium's own requests stay off the network all the same. */
const ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";

export interface ChromiumOptions extends LaunchOptions {
  /** WebTransport needs it. */
  quic?: boolean;
}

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
export function launchChromium({ quic, args = [], ...options }: ChromiumOptions = {}): Promise<Browser> {
  const flags = [...FLAGS, quic ? ONLY_LOOPBACK : "--disable-quic"];
  // Chromium refuses to sandbox itself as root.
  if (process.getuid?.() === 0) flags.push("--no-sandbox");
  return puppeteer.launch({ executablePath: findChromium(), args: [...flags, ...args], ...options });
}
