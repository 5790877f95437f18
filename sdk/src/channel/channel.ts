import type { Send, SendOptions } from "../outbox/send.js";
import type { Message, Page } from "../protocol/message.js";
import type { HistoryOptions } from "./history.js";
import type { SubscribeOptions } from "./listener.js";

/** A handle on a channel. It holds nothing, so make as many as you like. `Data` is not checked at run time. */
export interface Channel<Data = unknown> {
  readonly name: string;
  /** Delivers messages once and in order, through any disconnect, until the returned function is called. */
  subscribe(options: SubscribeOptions<Data>): () => void;
  /**
   * Calls `refetch` whenever something may have changed, until the returned function is called: one call at a
   * time, and none while the page is hidden. It is handed the messages since its last call, or none when
   * anything may have changed. A call that rejects is reported and made again with backoff.
   */
  watch(refetch: (messages: Message<Data>[]) => unknown): () => void;
  /** Queues a message and returns at once. It never throws: a fault is the send's outcome. */
  send(data: Data, options?: SendOptions): Send<Data>;
  /**
   * The sends that have not ended as `sent` and are not dismissed, oldest first. Those of other tabs and earlier
   * pages are included once they are loaded, each with a `send` event.
   */
  pending(): Send<Data>[];
  /**
   * Tells those who are subscribed now, this user's other tabs included. A signal may be dropped, and without a
   * connection it always is. A refusal is an `error` event. Throws if `data` can't be written as JSON.
   */
  signal(data: unknown): void;
  /** Reads one page. Rejects with a `SeqlineError`, whose code is the reset reason if the cursor no longer holds. */
  history(options?: HistoryOptions): Promise<Page<Data>>;
}
