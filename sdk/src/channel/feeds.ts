import type { Context } from "../context.js";
import type { Delivery } from "../protocol/frames.js";
import type { Message } from "../protocol/message.js";
import { Feed } from "./feed.js";
import { type Listen, Listener, type SubscribeOptions } from "./listener.js";
import { subscribeWithLoad } from "./load.js";
import { watch } from "./watch.js";

/** The feeds of a client: one for each channel that has listeners. */
export class Feeds {
  readonly #context: Context;
  readonly #feeds = new Map<string, Feed>();

  constructor(context: Context) {
    this.#context = context;
  }

  subscribe(channel: string, options: SubscribeOptions): () => void {
    const listen = this.#listenTo(channel);
    return options.load ? subscribeWithLoad(this.#context, listen, options) : listen(options).stop;
  }

  watch(channel: string, refetch: (messages: Message[]) => unknown): () => void {
    return watch(this.#context, this.#listenTo(channel), refetch);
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

  #listenTo(channel: string): Listen {
    return (options, onStop) => {
      const feed = this.#feeds.get(channel) ?? new Feed(this.#context, channel, () => this.#feeds.delete(channel));
      this.#feeds.set(channel, feed);
      const listener = new Listener(channel, options, this.#context.report, onStop);
      feed.add(listener);
      return { listener, stop: () => feed.remove(listener) };
    };
  }
}
