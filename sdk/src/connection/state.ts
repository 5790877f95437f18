import type { SeqlineError } from "../error.js";
import type { TransportName } from "../transport/transport.js";

/** Times are Unix milliseconds on the device's clock, to compare with `Date.now()`. */
export type ConnectionState =
  | { status: "connecting" }
  /** Comes again, with the same `since`, when a better transport takes over. */
  | { status: "connected"; since: number; transport: TransportName }
  /** Lasts until an attempt succeeds or fails, so `retryAt` is in the past while one is under way. */
  | { status: "reconnecting"; attempt: number; retryAt: number; error: SeqlineError }
  /** `reason` is `closed` after `close()`, and otherwise the code of the server's refusal. */
  | { status: "closed"; reason: string; error: SeqlineError };
