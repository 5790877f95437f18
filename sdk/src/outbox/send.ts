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
  /** Always resolves, and never rejects. */
  readonly done: Promise<Outcome>;
  /** Takes back a `pending` send. Says whether it could. */
  cancel(): boolean;
  /**
   * Queues the message again, at the end, and gives the new send. An `unknown` one keeps its id, so it is
   * not stored twice. A send that is `sent`, or has no outcome yet, gives itself.
   */
  retry(): Send<Data>;
}
