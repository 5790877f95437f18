import { guard, type Report, SeqlineError } from "../error.js";
import type { HookedOptions } from "../hook.js";
import type { Volatile, WireMessage } from "../protocol/frames.js";
import { type Message, type Signal, seqOf } from "../protocol/message.js";

export interface Reset {
  /** `expired`, `rewound` or `too_far_behind`. Later versions may add more. */
  reason: string;
  /** Delivery goes on after this. */
  cursor: string;
}

// biome-ignore lint/suspicious/noConfusingVoidType: a function that returns nothing must fit
type Loaded = { cursor?: string } | void;

export interface SubscribeOptions<Data = unknown> {
  /** Start after this cursor, or with `"oldest"` at the oldest message that is kept. */
  after?: string;
  /** Without `after`, and after a reset: start with this many of the newest messages. */
  last?: number;
  /** Ask for a reset in place of a replay of more than this many messages. */
  maxBehind?: number;
  /**
   * In a page: goes on from where this subscription was before a reload, and uses `after` or `last` only the first
   * time. Give names to tell apart several on one channel.
   */
  remember?: boolean | string;
  /**
   * Fetches and applies a snapshot: at the start, unless `after` is given, and after each reset. Delivery
   * waits for it, and goes on from the head as it was before the call, or from the `cursor` that it gives.
   * A call that rejects is reported and made again with backoff.
   */
  load?(): Loaded | PromiseLike<Loaded>;
  /** Every message, once and in order. */
  onMessage?(message: Message<Data>): void;
  /** The message at `cursor` has been erased: drop it, if you hold it. `at` is this news's own place in the channel. */
  onErase?(cursor: string, at: string): void;
  /** A signal from another client or tab. It has no order among messages, and is never replayed. */
  onSignal?(signal: Signal): void;
  /** The subscription has reached the head: at first, and again after each reconnect or reset. */
  onLive?(): void;
  /** Continuity is lost. Without this handler a reset is an `error` event. */
  onReset?(reset: Reset): void;
  /** The subscription was refused, or access to its channel has ended. Without this handler that is an `error` event. */
  onEnd?(error: SeqlineError): void;
}

export interface Subscription {
  listener: Listener;
  stop(): void;
}

/** Adds a listener to one channel. `onStop` is called however that listener ends. */
export type Listen = (options: SubscribeOptions, onStop?: () => void) => Subscription;

/** One call of `subscribe`: its own cursor, and the only way to its handlers. */
export class Listener {
  /** Until the listener is placed, this is what it asked for: a cursor, `"oldest"` or nothing. */
  cursor: string | undefined;
  /** Whether it has reached the head since it last lost its link or was reset. */
  live = false;
  /** Told of each position that the application has dealt with. */
  onMoved: ((cursor: string) => void) | undefined;
  readonly last: number | undefined;
  readonly maxBehind: number | undefined;
  readonly #handlers: HookedOptions;
  readonly #channel: string;
  readonly #report: Report;
  readonly #onStop: (() => void) | undefined;
  #stopped = false;
  /** Messages that a first load put behind the head on purpose, which `maxBehind` must not count. */
  #allowance = 0;

  constructor(channel: string, options: SubscribeOptions, report: Report, onStop?: () => void) {
    // Plain JavaScript says "none" with `null` too, as `localStorage.getItem` does for a cursor never saved.
    this.cursor = options.after ?? undefined;
    this.last = options.last ?? undefined;
    this.maxBehind = options.maxBehind ?? undefined;
    this.#handlers = options;
    this.#channel = channel;
    this.#report = report;
    this.#onStop = onStop;
  }

  isTooFarBehind(head: string): boolean {
    const maxBehind = this.maxBehind ?? Number.POSITIVE_INFINITY;
    return seqOf(head) - seqOf(this.cursor ?? head) > maxBehind + this.#allowance;
  }

  /** Adopts the position that the server chose for this listener. */
  place(cursor: string, reason?: string): void {
    this.cursor = cursor;
    this.#allowance = this.last ?? 0;
    if (reason) {
      this.live = false;
      if (this.#handlers.onReset) this.#call(() => this.#handlers.onReset?.({ reason, cursor }));
      else this.#report(new SeqlineError(reason, `${this.#channel} was reset (${reason}): pass onReset`));
    }
    this.#moved();
  }

  deliver(message: WireMessage): void {
    this.cursor = message.cursor;
    if (this.#stopped) return;
    if (!message.kind) this.#call(() => this.#handlers.onMessage?.(message));
    if (message.kind === "erase") this.#call(() => this.#handlers.onErase?.(message.target as string, message.cursor));
    this.onMoved?.(message.cursor);
  }

  hear(frame: Volatile): void {
    if (frame.type === "signal") this.#call(() => this.#handlers.onSignal?.(frame));
    else this.#call(() => this.#handlers._hear?.(frame));
  }

  reachedHead(): void {
    if (this.live) return;
    this.live = true;
    this.#moved();
    this.#call(() => this.#handlers.onLive?.());
  }

  disconnected(): void {
    this.live = false;
    this.#allowance = 0;
  }

  /** Tells the application why a listener that has been stopped will hear no more. */
  ended(error: SeqlineError): void {
    guard(this.#report, () => (this.#handlers.onEnd ? this.#handlers.onEnd(error) : this.#report(error)));
  }

  stop(): void {
    this.#stopped = true;
    this.#onStop?.();
  }

  #moved(): void {
    if (this.cursor && !this.#stopped) this.onMoved?.(this.cursor);
  }

  #call(handler: () => unknown): void {
    if (!this.#stopped) guard(this.#report, handler);
  }
}
