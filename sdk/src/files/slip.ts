/** An upload as it is stored, beside its bytes: format 1. */

import type { StoredOutcome } from "../outbox/entry.js";
import type { Attachment } from "./upload.js";

/** Written before the outbox gets the message, so that a later page knows that it may have been sent. */
export interface Uploaded {
  file: Attachment;
  /** On the device's clock. */
  at: number;
  /** The same moment on the server's. */
  serverMs: number;
}

/** The optional fields are only ever set, never changed or cleared. */
export interface Slip {
  /** The upload's id, except that a retry which keeps the id has a key of its own. */
  key: string;
  id: string;
  scope: string;
  channel: string;
  name: string;
  /** The JSON text of the message's other fields. */
  raw?: string;
  /** On the device's clock. */
  madeAt: number;
  /** For the retry of an `unknown` upload: its message may have been sent since then, on the device's clock. */
  doubtedSince?: number;
  uploaded?: Uploaded;
  /** The outbox answers for it from now on. */
  queued?: true;
  outcome?: StoredOutcome;
  dismissed?: true;
}

/** Whether its bytes are still to be uploaded. */
export function isWaiting({ uploaded, queued, outcome }: Slip): boolean {
  return !uploaded && !queued && !outcome;
}

/** Whether no later page has a use for it. It stays only to tell tabs that slept how it ended. */
export function isSpent({ queued, outcome, dismissed }: Slip): boolean {
  return !!(queued || (outcome && dismissed));
}

/** What a spent slip keeps: nothing that the user wrote. */
export function traceOf({ raw: _, uploaded: __, ...slip }: Slip): Slip {
  return { ...slip, name: "" };
}
