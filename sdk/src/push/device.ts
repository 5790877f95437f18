import { quietly, SeqlineError } from "../error.js";
import { noContent, type Reply } from "../routes/reply.js";
import type { Routes } from "../routes/routes.js";
import { parse } from "../server/api.js";
import { Shelf } from "../shelf.js";
import { eraseMark, type NotificationData, readMarks, setMark } from "./marks.js";

const KEY = "push-1";

/** The subscription that a user has asked for in this browser, as it is kept on their shelf. */
interface Wish {
  /** The service worker's. */
  scope: string;
  endpoint: string;
}

/** One user's subscription in this browser. A browser has one for each service worker, whoever is signed in. */
export class Device {
  readonly #routes: Routes;
  readonly #shelf: Shelf;
  readonly #server: string;
  readonly #user: string;
  readonly #logout: string | null | undefined;
  /** For when a logout has cleared the shelf. */
  #lastWish: Wish | undefined;

  constructor(routes: Routes, prefix: string, server: string, user: string) {
    this.#routes = routes;
    this.#shelf = new Shelf(prefix);
    this.#server = server;
    this.#user = user;
    this.#logout = this.#shelf.get("logout");
  }

  get wish(): Wish | undefined {
    const wish = wishOn(this.#shelf);
    this.#lastWish = wish ?? this.#lastWish;
    return wish;
  }

  /** Makes this the user whose pushes the browser shows, and removes what is left of any other. */
  async claim(): Promise<void> {
    for (const { prefix, server, user } of await readMarks()) {
      if (server !== this.#server || user === this.#user) continue;
      const shelf = new Shelf(prefix);
      const wish = wishOn(shelf);
      shelf.clear([KEY]);
      await eraseMark(prefix);
      await forget(user, wish);
    }
    this.#checkLoggedIn();
    await setMark(this.#shelf.name);
  }

  async subscribe(registration: ServiceWorkerRegistration): Promise<void> {
    await this.claim();
    await this.#register(registration, () => true);
  }

  /** Browsers replace subscriptions, and servers lose them or change their key. */
  async renew(): Promise<void> {
    const { wish } = this;
    if (!wish || Notification.permission !== "granted") return;
    const registration = await navigator.serviceWorker.getRegistration(wish.scope);
    if (registration?.scope === wish.scope) await this.#register(registration, () => !!this.wish);
    else this.#shelf.clear([KEY]);
  }

  async unsubscribe(): Promise<void> {
    const { wish } = this;
    if (!wish) return;
    await (await subscriptionOf(wish))?.unsubscribe();
    this.#shelf.clear([KEY]);
    const json = { endpoint: wish.endpoint };
    // If this fails, the push service tells the server at the next push.
    this.#routes.call({ method: "DELETE", path: "push/subscriptions", json, read: noContent }).catch(() => {});
  }

  /** After a logout, which has erased the mark. A tab that hears of it late spares a subscription made since. */
  async leave(): Promise<void> {
    const wish = this.#lastWish;
    const since = this.#shelf.get("logout") !== this.#logout && wishOn(this.#shelf);
    if (!since) await forget(this.#user, wish);
  }

  async #register({ pushManager, scope }: ServiceWorkerRegistration, isWanted: () => boolean): Promise<void> {
    const key = await this.#routes.call({ method: "GET", path: "push/key", read: keyOf });
    let subscription = await pushManager.getSubscription();
    if (!isWanted()) return;
    // Another's endpoint is never taken over, since their pushes may be on their way to it.
    if (subscription && (subscription.endpoint !== this.wish?.endpoint || !hasKey(subscription, key))) {
      await subscription.unsubscribe();
      subscription = null;
    }
    subscription ??= await pushManager.subscribe({ userVisibleOnly: true, applicationServerKey: key });
    const json = subscription.toJSON();
    await this.#routes.call({ method: "POST", path: "push/subscriptions", json, checksUser: true, read: noContent });
    this.#checkLoggedIn();
    if (!isWanted()) return;
    this.#lastWish = { scope, endpoint: subscription.endpoint };
    this.#shelf.set(KEY, JSON.stringify(this.#lastWish));
  }

  #checkLoggedIn(): void {
    if (this.#shelf.get("logout") !== this.#logout) throw new SeqlineError("logged_out", "the user has logged out");
  }
}

function wishOn(shelf: Shelf): Wish | undefined {
  const { scope, endpoint } = parse<Wish>(shelf.get(KEY) ?? "") ?? {};
  return typeof scope === "string" && typeof endpoint === "string" ? { scope, endpoint } : undefined;
}

async function subscriptionOf({ scope, endpoint }: Wish): Promise<PushSubscription | undefined> {
  const subscription = await (await navigator.serviceWorker.getRegistration(scope))?.pushManager.getSubscription();
  return subscription?.endpoint === endpoint ? subscription : undefined;
}

/** Closes a user's notifications, and ends their subscription. */
async function forget(user: string, wish: Wish | undefined): Promise<void> {
  for (const registration of await navigator.serviceWorker.getRegistrations()) {
    for (const notification of await registration.getNotifications()) {
      const data: NotificationData | null = notification.data;
      if (data?.seqline && data.user === user) notification.close();
    }
  }
  if (wish) await (await subscriptionOf(wish))?.unsubscribe();
}

function keyOf({ text }: Reply): Uint8Array<ArrayBuffer> | undefined {
  const { key } = parse<{ key: string }>(text) ?? {};
  const bytes = key && quietly(() => atob(key.replace(/-/g, "+").replace(/_/g, "/")));
  return bytes ? Uint8Array.from(bytes, (char) => char.charCodeAt(0)) : undefined;
}

function hasKey({ options }: PushSubscription, key: Uint8Array): boolean {
  return new Uint8Array(options.applicationServerKey ?? new ArrayBuffer(0)).join() === key.join();
}
