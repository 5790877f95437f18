import type { Context } from "../context.js";
import type { HookedOptions } from "../hook.js";
import type { Delivery } from "../protocol/frames.js";
import { Feed } from "./feed.js";
import { type Listen, Listener, type SubscribeOptions } from "./listener.js";
import { subscribeWithLoad } from "./load.js";
import { remembering } from "./remember.js";

/** The feeds of a client: one for each channel that has listeners. */
export class Feeds {
  readonly #context: Context;
  readonly #feeds = new Map<string, Feed>();
  /** Remembered subscriptions, which can't know where to start until the first link has named the user. */
  readonly #awaitingUser = new Set<() => void>();

  constructor(context: Context) {
    this.#context = context;
  }

  subscribe(channel: string, options: SubscribeOptions): () => void {
    const start = (listen: Listen, from: SubscribeOptions) =>
      from.load ? subscribeWithLoad(this.#context, listen, from) : listen(from).stop;
    const listen = this.listenTo(channel);
    if (!options.remember) return start(listen, options);

    let stop = (): void => void this.#awaitingUser.delete(recall);
    const recall = (): void => {
      stop = start(...remembering(this.#context, channel, listen, options));
    };
    if (this.#context.shelf || this.#context.link) recall();
    else this.#awaitingUser.add(recall);
    return () => stop();
  }

  handle(delivery: Delivery): void {
    this.#feeds.get(delivery.channel)?.handle(delivery);
  }

  linkChanged(): void {
    for (const feed of this.#feeds.values()) feed.linkChanged();
    if (!this.#context.link) return;
    for (const recall of this.#awaitingUser) recall();
    this.#awaitingUser.clear();
  }

  close(): void {
    for (const feed of this.#feeds.values()) feed.close();
  }

  listenTo(channel: string): Listen {
    return (options, onStop) => {
      const feed = this.#feeds.get(channel) ?? new Feed(this.#context, channel, () => this.#feeds.delete(channel));
      this.#feeds.set(channel, feed);
      const listener = new Listener(channel, options, this.#context.report, onStop);
      feed.add(listener, (options as HookedOptions)._hear);
      return { listener, stop: () => feed.remove(listener) };
    };
  }
}
