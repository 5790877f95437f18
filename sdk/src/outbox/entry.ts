/** A send as it is stored: format 1. */

import type { WireError } from "../protocol/frames.js";
import type { Outcome } from "./send.js";

type Sent = Extract<Outcome, { status: "sent" }>;
export type StoredOutcome = Sent | { status: Exclude<Outcome["status"], "sent">; error: WireError };

/** What is left of a send once nobody needs its data: enough to tell a tab that slept how it ended. */
export interface Trace {
  /** The send's id, except that a retry which keeps the id has a key of its own. */
  key: string;
  scope: string;
  outcome?: StoredOutcome;
  dismissed?: true;
  /** Its place in the journal, which every write moves to the end. 0 while it is on its way there. */
  rev?: number;
}

/** All that is needed to go on with a send in another tab, or after a reload. */
export interface Entry extends Trace {
  id: string;
  channel: string;
  /** The JSON text of the data, fixed when the send was made, so that every attempt carries the same. */
  raw: string;
  /** When it was made, on the device's clock. */
  madeAt: number;
  ttlMs?: number;
  /** Its first `rev`, which is its place in the queue. */
  order?: number;
  /** The server's time at the first attempt. Once set it is never cleared. */
  firstSent?: number;
  /** Attempts that may have been stored, or may still be. */
  unanswered: number;
  /** A tab that could not use the journal may have made attempts that are not counted. Never cleared. */
  doubted?: boolean;
}

export type NewEntry = Omit<Entry, "madeAt" | "scope"> & Partial<Entry>;

/** A send whose data JSON can't hold counts as a trace: another page could only be handed it without any. */
export function isEntry(record: Partial<Entry>): record is Entry {
  return !!record.raw;
}

export function traceOf({ key, scope, outcome, dismissed }: Trace): Trace {
  return { key, scope, outcome, ...(dismissed && { dismissed }) };
}
