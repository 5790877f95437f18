/** Files for the chat's tests, and the ways in which a user hands them over. */

import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import type { ChatWindow } from "./browser.js";

/** It goes when the test ends. */
export function scratchFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "seqline-chat-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

export function onDisk(name: string, content: string | Buffer): string {
  const path = join(scratchFolder(), name);
  writeFileSync(path, content);
  return path;
}

/** A PNG that its width tells from others. */
export async function picture({ page }: ChatWindow, width: number): Promise<Buffer> {
  const url = await page.evaluate(
    (width) => Object.assign(document.createElement("canvas"), { width }).toDataURL(),
    width,
  );
  return Buffer.from(url.slice(url.indexOf(",")), "base64");
}

/** The widths of the pictures in a list, or 0 for one that has not loaded. */
export function widths({ page }: ChatWindow, list: "#messages" | "#drafts"): Promise<number[]> {
  return page.$$eval(`${list} img`, (all) => all.map((one) => one.naturalWidth));
}

export async function choose({ page }: ChatWindow, ...paths: string[]): Promise<void> {
  const [chooser] = await Promise.all([page.waitForFileChooser(), page.click("#attach")]);
  await chooser.accept(paths);
}

/** Through the real clipboard. */
export async function paste({ page }: ChatWindow, parts: Record<string, string | Buffer>): Promise<void> {
  await page.bringToFront();
  await page.focus("#text");
  await page.evaluate(
    (parts) => {
      const blobs = parts.map(([type, bytes]) => [type, new Blob([Uint8Array.from(bytes)], { type })]);
      return navigator.clipboard.write([new ClipboardItem(Object.fromEntries(blobs))]);
    },
    Object.entries(parts).map(([type, part]): [string, number[]] => [type, [...Buffer.from(part)]]),
  );
  await page.keyboard.press("v", { commands: ["Paste"] });
}

/** Holds files over the window, and gives the function that drops them. */
export async function drag({ page }: ChatWindow, ...files: string[]): Promise<() => Promise<void>> {
  const [point, data] = [
    { x: 300, y: 300 },
    { items: [], files, dragOperationsMask: 1 },
  ];
  await page.mouse.dragEnter(point, data);
  await page.mouse.dragOver(point, data);
  return () => page.mouse.drop(point, data);
}
