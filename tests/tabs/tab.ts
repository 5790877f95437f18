/** One tab of the site, and the things that browsers do to tabs. */

import type { Browser, CDPSession, Page } from "puppeteer-core";
import type { SeqlineOptions, SubscribeOptions } from "seqline";
import { eventually } from "../support/process.js";
import type { Site } from "./site.js";

export interface TabOptions extends SeqlineOptions {
  /** `null` for none. */
  subscription?: SubscribeOptions | null;
  /** Runs in the page before the client is made. */
  prepare?(): unknown;
  /** A tab hides the one before it; a window hides none. */
  type?: "tab" | "window";
}

export class Tab {
  /** Errors that the page did not catch. */
  readonly faults: unknown[] = [];
  readonly run: Page["evaluate"];

  private constructor(
    readonly page: Page,
    readonly devtools: CDPSession,
    readonly site: Site,
    readonly options: TabOptions,
  ) {
    this.run = page.evaluate.bind(page);
    page.on("pageerror", (error) => this.faults.push(error));
  }

  static async open(browser: Browser, site: Site, options: TabOptions = {}): Promise<Tab> {
    const page = await browser.newPage(options.type === "tab" ? undefined : { type: "window" });
    await page.goto(site.url);
    return Tab.adopt(page, site, options);
  }

  static async adopt(page: Page, site: Site, options: TabOptions = {}): Promise<Tab> {
    const tab = new Tab(page, await page.createCDPSession(), site, options);
    await tab.start();
    return tab;
  }

  /** Makes the page's client. */
  async start(): Promise<void> {
    const { subscription = { after: "0" }, prepare, type: _, ...options } = this.options;
    if (prepare) await this.run(prepare);
    await this.run(
      (...given) => {
        window.app = page.start(...given);
      },
      this.site.proxy.url,
      { user: "alice", transports: ["websocket"], ...options } satisfies SeqlineOptions,
      subscription,
    );
  }

  async reload(): Promise<void> {
    await this.page.reload();
    await this.start();
  }

  send(...values: unknown[]): Promise<void> {
    return this.run((values) => {
      for (const value of values) app.room.send(value);
    }, values);
  }

  /** Resolves once this many sends are in IndexedDB. */
  async saved(count: number): Promise<void> {
    await eventually(`${count} stored sends`, async () => (await this.records()).length >= count);
  }

  /** The sends in IndexedDB that still have their data, read without the SDK. */
  async records(user = "alice"): Promise<{ raw: string; firstSent?: number }[]> {
    return this.run(async (name) => {
      const result = <Value>(request: IDBRequest<Value>) =>
        new Promise<Value>((resolve) => request.addEventListener("success", () => resolve(request.result)));
      const database = await result(indexedDB.open(name));
      const records = await result(database.transaction("sends").objectStore("sends").getAll());
      database.close();
      return records.filter((record) => "raw" in record);
    }, this.databaseName(user));
  }

  /** Keeps a transaction open until `releaseDatabase`. */
  holdDatabase(): Promise<unknown> {
    return this.run(
      (name) =>
        new Promise((holding) => {
          const request = indexedDB.open(name);
          request.onsuccess = () => {
            const store = request.result.transaction("sends", "readwrite").objectStore("sends");
            const spin = () => {
              holding(true);
              if (!sessionStorage.release) store.count().onsuccess = spin;
            };
            store.count().onsuccess = spin;
          };
        }),
      this.databaseName(),
    );
  }

  releaseDatabase(): Promise<void> {
    return this.run(() => sessionStorage.setItem("release", "now"));
  }

  databaseName(user = "alice"): string {
    return `seqline:${JSON.stringify([`${this.site.proxy.url}/`, user])}`;
  }

  readonly heard = () => this.run(() => app.heard.data);
  readonly story = () => this.run(() => app.heard.story);
  readonly sends = () => this.run(() => app.sends);
  readonly status = () => this.run(() => app.client.state.status);
  readonly isLeader = () => this.run(() => app.client.isLeader);
  readonly errors = () => this.run(() => app.errors.map(({ code }) => code));
  readonly pending = () => this.run(() => app.room.pending().map(({ data, status }) => `${data}:${status}`));

  async live(): Promise<this> {
    await eventually("a tab to be live", async () => (await this.story()).includes("live"));
    return this;
  }

  /** As the browser does it to save power: the page is told first. Gives the way back. */
  async freeze(): Promise<() => Promise<void>> {
    await this.devtools.send("Page.setWebLifecycleState", { state: "frozen" });
    await eventually("the page to freeze", () => this.run(() => page.life.events.at(-1) === "freeze"));
    return this.#stopped(() => this.devtools.send("Page.setWebLifecycleState", { state: "active" }));
  }

  /** As a long task or a phone does it: the page is not told, and keeps its lock and socket. Gives the way back. */
  async block(): Promise<() => Promise<void>> {
    await this.devtools.send("Debugger.enable");
    const paused = new Promise((resolve) => this.devtools.once("Debugger.paused", resolve));
    await this.devtools.send("Debugger.pause");
    await paused;
    return this.#stopped(() => this.devtools.send("Debugger.disable"));
  }

  /** The way back throws if the page's timer ran in between, since then nothing was tested. */
  #stopped(resume: () => Promise<unknown>): () => Promise<void> {
    const from = Date.now();
    return async () => {
      const until = Date.now();
      await resume();
      const ticks = await this.run(() => page.life.ticks);
      if (ticks.some((at) => from < at && at < until)) throw new Error("the page did not stop");
    };
  }
}
