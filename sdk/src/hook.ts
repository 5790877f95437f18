/**
 * What the package's other entries need of a client. It is not for applications, and may change in any version.
 * The served build shortens inner names, so only public ones and those of frames may cross here.
 */

import type { Channel } from "./channel/channel.js";
import type { SubscribeOptions } from "./channel/listener.js";
import type { Report } from "./error.js";
import type { SeqlineOptions } from "./options.js";
import type { NewEntry } from "./outbox/entry.js";
import type { Send } from "./outbox/send.js";
import type { Answer, ClientFrame, Limits, Volatile } from "./protocol/frames.js";

export interface HookedOptions extends SubscribeOptions {
  /** Hears refusals, and `presence`: a whole list comes before any change. */
  _hear?(frame: Volatile): void;
}

/** True of the moment at which it was read. */
export interface Hook {
  /** Where the server's routes begin. */
  url: string;
  options: SeqlineOptions;
  /** Emits the client's `error` event. */
  error: Report;
  user: string | undefined;
  /** What the names of this user's storage begin with. Only in a page, and once the user is known. */
  prefix: string | undefined;
  /** Present while there is a link. */
  limits: Limits | undefined;
  /** Takes reserved names too. */
  channel<Data = unknown>(name: string): Channel<Data>;
  /**
   * Uses the link of whichever tab has one, and does nothing if none has. `onAnswer` gets each frame of the answer, and
   * nothing when that is overdue. Any change of the client's state ends a request without a word.
   */
  send(frame: ClientFrame, onAnswer?: (answer?: Answer) => void): void;
  /** Gives the outbox's send of that key, made now if there is none. `then` follows the write, or its failure. */
  enqueue(entry: NewEntry, data: unknown, then: () => void): Send;
}
