/** A tab of the test site that sends files, through the SDK as it is served. */

import type { Files, FilesOptions, Upload } from "seqline/files";
import { expect } from "vitest";
import type { Tab } from "../tabs/tab.js";

declare global {
  var files: Files;
  /** Every upload that the page has heard of, by name. */
  var uploads: Record<string, Upload>;
  /** What the `upload` events said, without repeats. */
  var uploadStory: string[];
}

/** So that a busy machine is never taken for a stopped tab or a broken database. */
export const PATIENT_TAB = { timeouts: { probeMs: 10_000, storeMs: 30_000 } };

export class FilesTab {
  private constructor(readonly tab: Tab) {}

  static async of(tab: Tab | Promise<Tab>, options?: FilesOptions): Promise<FilesTab> {
    const made = new FilesTab(await tab);
    await made.start(options);
    return made;
  }

  start(options: FilesOptions = {}): Promise<void> {
    return this.tab.run((options) => {
      Object.assign(window, { files: new page.Files(app.client, options), uploads: {}, uploadStory: [] });
      files.on("upload", (upload) => {
        const line = `${upload.name}:${upload.status}`;
        uploads[upload.name] = upload;
        if (uploadStory.at(-1) !== line) uploadStory.push(line);
      });
    }, options);
  }

  async reload(): Promise<void> {
    await this.tab.reload();
    await this.start();
  }

  attach(name: string, size = 1000, channel = "room:test"): Promise<void> {
    return this.tab.run(
      (name, size, channel) => {
        const bytes = new Uint8Array(size);
        for (let at = 0; at < size; at++) bytes[at] = at % 251;
        files.send(channel, new File([bytes], name, { type: "image/png" }));
      },
      name,
      size,
      channel,
    );
  }

  /** Resolves once it would survive a reload. */
  async store(name: string, size?: number): Promise<void> {
    await this.attach(name, size);
    await expect.poll(() => this.tab.run((name) => uploads[name]?.durable, name)).toBe(true);
  }

  /** As `status`, or `status:code`. */
  async outcome(name: string): Promise<string> {
    await expect.poll(() => this.tab.run((name) => name in uploads, name)).toBe(true);
    return this.tab.run(async (name) => {
      const outcome = await (uploads[name] as Upload).done;
      return outcome.status === "sent" ? "sent" : `${outcome.status}:${outcome.error.code}`;
    }, name);
  }

  /** How many files' bytes are in IndexedDB, read without the SDK. */
  blobs(): Promise<number> {
    return this.tab.run(async (name) => {
      if (!(await indexedDB.databases()).some((database) => database.name === name)) return 0;
      const result = <Value>(request: IDBRequest<Value>) =>
        new Promise<Value>((resolve) => request.addEventListener("success", () => resolve(request.result)));
      const database = await result(indexedDB.open(name));
      const count = await result(database.transaction("blobs").objectStore("blobs").count());
      database.close();
      return count;
    }, `${this.tab.databaseName()}files`);
  }

  readonly story = () => this.tab.run(() => uploadStory);
  readonly pending = () => this.tab.run(() => files.pending("room:test").map((one) => `${one.name}:${one.status}`));
}
