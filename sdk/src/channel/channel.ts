import type { Send } from "../outbox/send.js";
import type { Page } from "../protocol/message.js";
import type { HistoryOptions } from "./history.js";
import type { SubscribeOptions } from "./listener.js";

/** A handle on a channel. It holds nothing, so make as many as you like. `Data` is not checked at run time. */
export interface Channel<Data = unknown> {
  readonly name: string;
  /** Delivers messages once and in order, through any disconnect, until the returned function is called. */
  subscribe(options: SubscribeOptions<Data>): () => void;
  /** Queues a message and returns at once. It never throws: a fault is the send's outcome. */
  send(data: Data): Send<Data>;
  /** Reads one page. Rejects with a `SeqlineError`, whose code is the reset reason if the cursor no longer holds. */
  history(options?: HistoryOptions): Promise<Page<Data>>;
}
