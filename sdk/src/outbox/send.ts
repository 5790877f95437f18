import type { SeqlineError } from "../error.js";

export type Outcome =
  | { status: "sent"; seq: number; cursor: string; time: number }
  /** The message is not stored and never will be; or, for `unknown`, it may be. */
  | { status: "failed" | "expired" | "cancelled" | "unknown"; error: SeqlineError };

/** A message on its way out. */
export interface Send<Data = unknown> {
  /** Also the `id` of the message, when it is delivered. */
  readonly id: string;
  readonly channel: string;
  readonly data: Data;
  /** `pending` until the first attempt, then `sending` until there is an outcome. */
  readonly status: "pending" | "sending" | Outcome["status"];
  readonly outcome: Outcome | undefined;
  /** After `dismiss()`, or once `retry()` has replaced it, in any tab. */
  readonly dismissed: boolean;
  /** Always resolves, and never rejects. */
  readonly done: Promise<Outcome>;
  /**
   * Takes back a `pending` send, and says `false` if it is too late. A stored send ends a moment later, and another
   * tab's attempt may just win: `done` has the last word.
   */
  cancel(): boolean;
  /**
   * Queues the message again, at the end, and gives the new send. An `unknown` one keeps its id, so it is
   * not stored twice. A send that is `sent`, or has no outcome yet, gives itself.
   */
  retry(): Send<Data>;
  /** Takes it out of `pending()`, and out of storage once it has an outcome. It does not cancel. */
  dismiss(): void;
}

export interface SendOptions {
  /** How long it may wait, if that is less than `outbox.maxAgeMs`. */
  ttlMs?: number;
}
