import type { Seqline } from "../client.js";
import { guard, quietly, SeqlineError } from "../error.js";
import { endOf, Routes } from "../routes/routes.js";
import { Timer } from "../timer.js";
import { Device } from "./device.js";
import { reportVisibility } from "./visibility.js";

/** `on` while this user has a subscription in this browser. `denied` can be undone only in the browser's settings. */
export type PushStatus = "unsupported" | "denied" | "off" | "on";

export interface PushEvents {
  /** Every change of `push.status`. */
  status: PushStatus;
}

/**
 * Reports this page's visibility, and manages this browser's subscription. Make one in every page, subscribed or
 * not: a page in view holds back the pushes to the user's other devices too.
 */
export class Push {
  readonly #client: Seqline;
  readonly #routes: Routes;
  readonly #handlers = new Set<(status: PushStatus) => void>();
  readonly #stops: (() => void)[] = [];
  /** Once the user is known, in a browser that has push. */
  #device: Device | undefined;
  /** Steps run one at a time, since each reads the subscription and then changes it. */
  #last: Promise<unknown> = Promise.resolve();
  #renewed = false;
  #closed = false;
  #told: PushStatus | undefined;

  /** Outside a page it does nothing. */
  constructor(client: Seqline) {
    this.#client = client;
    this.#routes = Routes.of(client);
    if (!globalThis.document || endOf(client)) return;
    const listening = new AbortController();
    // Another tab may subscribe, and the permission is changed outside the page.
    for (const name of ["storage", "focus"]) addEventListener(name, () => this.#tell(), { signal: listening.signal });
    this.#stops.push(
      () => listening.abort(),
      reportVisibility(client, this.#routes.settings.backoff),
      client.on("state", () => this.#stateChanged()),
    );
    this.#stateChanged();
  }

  get status(): PushStatus {
    if (!isSupported()) return "unsupported";
    if (Notification.permission === "denied") return "denied";
    const loggedOut = endOf(this.#client)?.code === "logged_out";
    return !loggedOut && this.#device?.wish && Notification.permission === "granted" ? "on" : "off";
  }

  /** Calls `handler` for each such event, until the returned function is called. */
  on<Name extends keyof PushEvents>(name: Name, handler: (event: PushEvents[Name]) => void): () => void {
    if (name === "status") this.#handlers.add(handler);
    return () => void this.#handlers.delete(handler);
  }

  /**
   * Asks for permission, subscribes and tells the server. Call it straight from a click. By default it uses the
   * page's service worker. Gives the new status, which is not `on` if the user declines or the browser can't.
   */
  async subscribe(registration?: ServiceWorkerRegistration | Promise<ServiceWorkerRegistration>): Promise<PushStatus> {
    if (!isSupported()) return "unsupported";
    const device = this.#device;
    if (this.#closed) throw endOf(this.#client) ?? new SeqlineError("closed", "push.close() was called");
    if (!device) throw new SeqlineError("no_user", "push needs a user: pass the user option, or wait for the link");
    // Before anything is awaited, or the browser no longer counts the click.
    const permission = await Notification.requestPermission();
    this.#tell();
    if (permission === "granted")
      await this.#step(async () => device.subscribe(await this.#activeWorker(registration)));
    return this.status;
  }

  /** Ends this browser's subscription. It doesn't wait for the server. */
  async unsubscribe(): Promise<void> {
    await this.#step(async () => this.#device?.unsubscribe());
  }

  /** Stops reporting visibility, and keeps the subscription. Closing the client does this too. */
  close(): void {
    this.#closed = true;
    for (const stop of this.#stops.splice(0)) stop();
    this.#handlers.clear();
  }

  #stateChanged(): void {
    const { state, _hook: hook } = this.#client;
    const end = endOf(this.#client);
    if (!this.#device && !end && hook.prefix && hook.user !== undefined && isSupported()) {
      const device = new Device(this.#routes, hook.prefix, hook.url, hook.user);
      this.#device = device;
      this.#inBackground(() => device.claim());
    }
    const device = this.#device;
    if (device && state.status === "connected" && !this.#renewed) {
      this.#renewed = true;
      this.#inBackground(() => device.renew());
    }
    // Not behind the other steps, one of which may be waiting for the push service.
    if (end?.code === "logged_out") device?.leave().catch(() => {});
    this.#tell();
    if (end) this.close();
  }

  async #inBackground(work: () => Promise<void>): Promise<void> {
    await this.#step(work).catch((error: SeqlineError) => {
      // The next link tries again.
      this.#renewed = false;
      if (!error.retry && !this.#closed) this.#client._hook.error(error);
    });
  }

  #step(work: () => Promise<void>): Promise<void> {
    const done = this.#last
      .then(work)
      .catch((cause) => {
        // By name, since the served build has a class of its own.
        if (cause?.name === "SeqlineError") throw cause;
        throw new SeqlineError("push_failed", `the browser can't subscribe: ${cause}`, { cause });
      })
      .finally(() => this.#tell());
    this.#last = done.catch(() => {});
    return done;
  }

  /** `ready` would wait for ever in a page that registers no worker. */
  async #activeWorker(given: Parameters<Push["subscribe"]>[0]): Promise<ServiceWorkerRegistration> {
    const registration = await (given ?? navigator.serviceWorker.getRegistration());
    const missing = new SeqlineError("no_service_worker", "register a service worker that calls handlePushes");
    const worker = registration?.active ?? registration?.waiting ?? registration?.installing;
    if (!registration || !worker) throw missing;
    const timer = new Timer();
    await new Promise<void>((resolve) => {
      const check = () => (registration.active || worker.state === "redundant") && resolve();
      timer.start(this.#routes.settings.timeouts.requestMs, resolve);
      if (!registration.active) worker.addEventListener("statechange", check);
      check();
    });
    timer.stop();
    if (!registration.active) throw missing;
    return registration;
  }

  #tell(): void {
    const { status } = this;
    if (status === this.#told) return;
    this.#told = status;
    for (const handler of [...this.#handlers]) guard(this.#client._hook.error, () => handler(status));
  }
}

/** Push is missing on plain HTTP, and on iOS outside an application on the home screen. */
function isSupported(): boolean {
  const { document, navigator, PushManager, Notification } = globalThis;
  // The first two throw in a sandboxed frame.
  return !!quietly(
    () => navigator.serviceWorker && "databases" in indexedDB && document && PushManager && Notification,
  );
}
