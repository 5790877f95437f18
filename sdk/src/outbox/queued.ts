import type { Stamp } from "../connection/clock.js";
import { SeqlineError } from "../error.js";
import { byteLength } from "../protocol/codec.js";
import { errorFrom, type Result } from "../protocol/frames.js";
import type { Outcome, Send } from "./send.js";
import type { Entry } from "./store.js";

/** Refusals that every attempt gets alike, so that no other attempt can have been stored. */
const UNCHANGING = ["bad_request", "bad_channel", "bad_id", "id_reused"];

export interface QueuedEvents {
  onChange(queued: Queued): void;
  onRetry(queued: Queued): Send;
}

/** The outbox's side of a send. It alone decides the outcome, and claims no more than is certain. */
export class Queued {
  readonly entry: Entry;
  readonly made: Stamp;
  readonly bytes: number;
  /** The application's side. */
  readonly send: Send;
  readonly #view: { -readonly [Key in keyof Send]: Send[Key] };
  readonly #events: QueuedEvents;
  #resolve: ((outcome: Outcome) => void) | undefined;
  /** Attempts that may have been stored, or may still be. */
  #unanswered: number;

  constructor(entry: Entry, data: unknown, made: Stamp, events: QueuedEvents) {
    this.entry = entry;
    this.made = made;
    this.bytes = byteLength(entry.raw);
    this.#events = events;
    this.#unanswered = this.attempted ? 1 : 0;
    let successor: Send | undefined;
    this.send = this.#view = {
      id: entry.id,
      channel: entry.channel,
      data,
      status: this.attempted ? "sending" : "pending",
      outcome: undefined,
      done: new Promise((resolve) => {
        this.#resolve = resolve;
      }),
      cancel: () => {
        if (this.send.status === "pending") this.giveUp("cancelled", new SeqlineError("cancelled", "it was cancelled"));
        return this.send.status === "cancelled";
      },
      retry: () => {
        // Kept, so that a double click on "retry" sends one message.
        if (this.send.outcome && this.send.status !== "sent") successor ??= events.onRetry(this);
        return successor ?? this.send;
      },
    };
  }

  get attempted(): boolean {
    return this.entry.firstSent !== undefined;
  }

  attempt(serverMs: number): void {
    this.#unanswered++;
    this.entry.firstSent ??= serverMs;
    if (this.send.status !== "pending") return;
    this.#view.status = "sending";
    this.#events.onChange(this);
  }

  /** Takes the server's answer to one attempt. */
  answer(result: Result): void {
    if (!("error" in result)) {
      this.#end({ status: "sent", seq: result.seq, cursor: result.cursor, time: result.time });
      return;
    }
    const { code, retry } = result.error;
    // The store may have failed after the write landed.
    if (code !== "store_unavailable") this.#unanswered--;
    if (retry) return;
    const certain = code !== "too_old" && (this.#unanswered === 0 || UNCHANGING.includes(code));
    this.#end({ status: certain ? "failed" : "unknown", error: errorFrom(result.error) });
  }

  /** Ends the send without the server's word, which after an attempt leaves its fate unknown. */
  giveUp(status: "failed" | "expired" | "cancelled", error: SeqlineError): void {
    this.#end({ status: this.attempted ? "unknown" : status, error });
  }

  #end(outcome: Outcome): void {
    if (this.send.outcome) return;
    this.#view.status = outcome.status;
    this.#view.outcome = outcome;
    this.#resolve?.(outcome);
    this.#events.onChange(this);
  }
}
