import type { Context } from "../context.js";
import type { Delivery } from "../protocol/frames.js";
import { Feed } from "./feed.js";
import { Listener, type SubscribeOptions } from "./listener.js";

/** The feeds of a client: one for each channel that has listeners. */
export class Feeds {
  readonly #context: Context;
  readonly #feeds = new Map<string, Feed>();

  constructor(context: Context) {
    this.#context = context;
  }

  subscribe(channel: string, options: SubscribeOptions): () => void {
    const feed = this.#feeds.get(channel) ?? new Feed(this.#context, channel, () => this.#feeds.delete(channel));
    this.#feeds.set(channel, feed);
    const listener = new Listener(channel, options, this.#context.report);
    feed.add(listener);
    return () => feed.remove(listener);
  }

  handle(delivery: Delivery): void {
    this.#feeds.get(delivery.channel)?.handle(delivery);
  }

  linkChanged(): void {
    for (const feed of this.#feeds.values()) feed.linkChanged();
  }

  close(): void {
    for (const feed of this.#feeds.values()) feed.close();
  }
}
