import type { SeqlineError } from "../error.js";
import type { TransportName } from "../transport/transport.js";

/** Times are Unix milliseconds on the device's clock, to compare with `Date.now()`. */
export type ConnectionState =
  | { status: "connecting" }
  /** Comes again, with the same `since`, when a better transport takes over. */
  | { status: "connected"; since: number; transport: TransportName }
  /**
   * Lasts until an attempt succeeds or fails, so `retryAt` is in the past while one is under way.
   * `offline` is the device's own opinion, which may be wrong: attempts go on all the same.
   */
  | { status: "reconnecting"; attempt: number; retryAt: number; error: SeqlineError; offline: boolean }
  /** `reason` is `closed` after `close()`, `logged_out` after any tab's `logout()`, and else the code of the server's refusal. */
  | { status: "closed"; reason: string; error: SeqlineError };
