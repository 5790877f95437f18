/** A tab of the test site with `seqline/push` and a real service worker. */

import type { Push } from "seqline/push";
import { expect } from "vitest";
import type { Device } from "../support/push.js";
import type { Tab } from "../tabs/tab.js";

declare global {
  var push: Push;
  var statuses: string[];
}

type Offer = ReturnType<Device["toJSON"]>;

/**
 * Stands in for the browser's side of its vendor's push service, which a test can't reach. Each new subscription is
 * the next of the offers in `localStorage`.
 */
function standInForVendor(): void {
  const current = async () => {
    const { offer, key } = JSON.parse(localStorage.subscription ?? "{}");
    const unsubscribe = async () => delete localStorage.subscription;
    const options = { applicationServerKey: new Uint8Array(key).buffer };
    return offer ? { endpoint: offer.endpoint, options, toJSON: () => offer, unsubscribe } : null;
  };
  const subscribe = async ({ applicationServerKey }: { applicationServerKey: Uint8Array }) => {
    const [offer, ...rest] = JSON.parse(localStorage.offers ?? "[]");
    if (localStorage.subscription) throw new DOMException("there is one with another key", "InvalidStateError");
    if (!offer) throw new DOMException("push service error", "AbortError");
    localStorage.offers = JSON.stringify(rest);
    localStorage.subscription = JSON.stringify({ offer, key: [...applicationServerKey] });
    return current();
  };
  Object.assign(PushManager.prototype, { getSubscription: current, subscribe });
}

export class PushTab {
  private constructor(readonly tab: Tab) {}

  static async of(tab: Tab | Promise<Tab>): Promise<PushTab> {
    const made = new PushTab(await tab);
    await made.start();
    return made;
  }

  async start(): Promise<void> {
    await this.tab.run(standInForVendor);
    await this.tab.run(() => {
      Object.assign(window, { push: new page.Push(app.client), statuses: [] });
      push.on("status", (status) => statuses.push(status));
    });
  }

  async reload(): Promise<void> {
    await this.tab.reload();
    await this.start();
  }

  get origin(): string {
    return new URL(this.tab.site.url).origin;
  }

  permit(state: "granted" | "denied"): Promise<void> {
    return this.tab.page.browserContext().setPermission(this.origin, { permission: { name: "notifications" }, state });
  }

  offer(...devices: { toJSON(): Offer }[]): Promise<void> {
    return this.tab.run((offers) => localStorage.setItem("offers", offers), JSON.stringify(devices));
  }

  /** Registers the worker and subscribes at once, as an application would. */
  subscribe(): Promise<string> {
    return this.tab.run(() =>
      push.subscribe(navigator.serviceWorker.register("/worker.js", { type: "module" })).catch(({ code }) => code),
    );
  }

  /** Gives the way to hand the worker pushes through the DevTools protocol, which waits until each is shown. */
  async startWorker(): Promise<(...pushes: (string | object)[]) => Promise<void>> {
    const { devtools, site } = this.tab;
    let registrationId = "";
    devtools.on("ServiceWorker.workerRegistrationUpdated", ({ registrations }) => {
      registrationId ||= registrations.find(({ scopeURL }) => scopeURL === site.url)?.registrationId ?? "";
    });
    await this.permit("granted");
    await devtools.send("ServiceWorker.enable");
    await this.tab.run(async () => {
      await navigator.serviceWorker.register("/worker.js", { type: "module" });
      await navigator.serviceWorker.ready;
    });
    await expect.poll(() => registrationId).not.toBe("");
    await expect.poll(this.marks).toHaveLength(1);
    return async (...pushes) => {
      const seen = await this.tab.page.evaluateHandle(() => {
        const counter = { count: 0, channel: new BroadcastChannel("shown") };
        counter.channel.onmessage = () => counter.count++;
        return counter;
      });
      for (const push of pushes) {
        const data = typeof push === "string" ? push : JSON.stringify(push);
        await devtools.send("ServiceWorker.deliverPushMessage", { origin: this.origin, registrationId, data });
      }
      await expect.poll(() => seen.evaluate(({ count }) => count)).toBe(pushes.length);
    };
  }

  readonly status = () => this.tab.run(() => push.status);
  readonly endpoint = () => this.tab.run(() => JSON.parse(localStorage.subscription ?? "{}").offer?.endpoint);

  /** The databases that tell the worker who is signed in. */
  readonly marks = () =>
    this.tab.run(async () => (await indexedDB.databases()).flatMap(({ name }) => (name?.endsWith("push") ? name : [])));

  readonly shown = () =>
    this.tab.run(async () => {
      const all = await (await navigator.serviceWorker.ready).getNotifications();
      return all.map(({ title, body }) => `${title}: ${body}`).sort();
    });
}
