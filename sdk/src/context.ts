import type { Clock } from "./connection/clock.js";
import type { Link } from "./connection/link.js";
import type { Report, SeqlineError } from "./error.js";
import type { Settings } from "./options.js";

/** What the parts of one client share. */
export interface Context extends Settings {
  readonly clock: Clock;
  readonly report: Report;
  /** The link that the server has welcomed, while there is one. */
  link?: Link;
  /** Why no link is being sought, while the client is closed. */
  closed?: SeqlineError;
}
