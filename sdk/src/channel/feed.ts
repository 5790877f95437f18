import { Backoff } from "../connection/backoff.js";
import type { Context } from "../context.js";
import { SeqlineError } from "../error.js";
import { type Delivery, errorFrom, type Subscribed } from "../protocol/frames.js";
import { Timer } from "../timer.js";
import { Follower } from "./follower.js";
import type { Listener } from "./listener.js";
import { Sequencer } from "./sequencer.js";

/** How often in a row a subscription may start over for one listener without a wait. */
const PROMPT_RESTARTS = 3;

type FeedState =
  | { status: "idle" }
  /** Deliveries are dropped: they belong to a subscription that this one replaces. */
  | { status: "subscribing" }
  | { status: "subscribed"; since: number; sequencer: Sequencer; followers: Map<Listener, Follower> };

/**
 * The one wire subscription of a channel, shared by its listeners. It is made with the cursor and
 * options of one of them, the lead, so the server's answer (a position, a reset, a refusal) is
 * about that one alone. The others follow, and take the lead when they need such an answer.
 * Where tabs share a link, the lead may be in another tab, and then every listener here follows.
 */
export class Feed {
  readonly #context: Context;
  readonly #channel: string;
  readonly #onEmpty: () => void;
  readonly #listeners = new Set<Listener>();
  readonly #backoff: Backoff;
  readonly #timer = new Timer();
  /** Apart from `#backoff`, which every `subscribed` clears: a loop of restarts is a run of successes. */
  readonly #restartBackoff: Backoff;
  /** The restarts made for each listener since a subscription last held. */
  readonly #restarts = new Map<Listener | undefined, number>();
  #state: FeedState = { status: "idle" };

  constructor(context: Context, channel: string, onEmpty: () => void) {
    this.#context = context;
    this.#channel = channel;
    this.#onEmpty = onEmpty;
    this.#backoff = new Backoff(context.backoff);
    this.#restartBackoff = new Backoff(context.backoff);
  }

  /** `anew` replaces the wire subscription, since only its start brings the whole presence list. */
  add(listener: Listener, anew: unknown): void {
    this.#listeners.add(listener);
    if (anew || this.#state.status === "idle") this.#subscribe();
    const state = this.#state;
    if (state.status !== "subscribed") return;
    const follower = this.#follower(listener, state.sequencer);
    state.followers.set(listener, follower);
    // No handler may run before `subscribe` has returned.
    queueMicrotask(() => follower.catchUp());
  }

  remove(listener: Listener): void {
    if (!this.#listeners.delete(listener)) return;
    listener.stop();
    this.#restarts.delete(listener);
    if (this.#state.status === "subscribed") {
      this.#state.followers.get(listener)?.stop();
      this.#state.followers.delete(listener);
    }
    if (this.#listeners.size > 0) return;
    this.#enter({ status: "idle" });
    this.#context.link?.write({ type: "unsubscribe", channel: this.#channel });
    this.#onEmpty();
  }

  linkChanged(): void {
    for (const listener of this.#listeners) listener.disconnected();
    this.#forgetRestarts();
    this.#subscribe();
  }

  handle(delivery: Delivery): void {
    if (this.#state.status !== "subscribed") return;
    if (delivery.type === "message") {
      const { type: _, ...message } = delivery;
      this.#state.sequencer.accept(message);
    } else if (delivery.type === "subscribed") {
      this.#subscribed(undefined, delivery);
    } else if (delivery.type === "reset") {
      // The frame names no head, and its lead may have left. Subscribing again gives each listener its own verdict.
      this.#restart();
    } else if (delivery.type !== "unsubscribed") {
      for (const listener of [...this.#listeners]) listener.hear(delivery);
    } else if (delivery.reason) {
      const error = new SeqlineError(delivery.reason, `access to ${this.#channel} has ended`);
      const listeners = [...this.#listeners];
      this.close();
      for (const listener of listeners) listener.ended(error);
    }
  }

  close(): void {
    for (const listener of this.#listeners) this.remove(listener);
  }

  /** Replaces the subscription, for a listener that needs the lead or else because the stream is broken. */
  #restart(lead?: Listener): void {
    const state = this.#state;
    if (state.status !== "subscribed") return;
    if (performance.now() - state.since >= this.#context.backoff.baseMs) this.#forgetRestarts();
    const restarts = this.#restarts.get(lead) ?? 0;
    this.#restarts.set(lead, restarts + 1);
    if (restarts < PROMPT_RESTARTS) {
      this.#subscribe(lead);
      return;
    }
    // A sound stream goes on serving the other listeners during the wait.
    if (!lead) this.#enter({ status: "subscribing" });
    this.#timer.start(this.#restartBackoff.nextMs(), () => this.#subscribe(lead));
  }

  #forgetRestarts(): void {
    this.#restarts.clear();
    this.#restartBackoff.forget();
  }

  #subscribe(preferred?: Listener): void {
    const { link, timeouts } = this.#context;
    const lead = preferred && this.#listeners.has(preferred) ? preferred : [...this.#listeners][0];
    if (!link || !lead) {
      this.#enter({ status: "idle" });
      return;
    }
    const state: FeedState = { status: "subscribing" };
    this.#enter(state);
    const retry = (atLeastMs?: number): void => {
      if (this.#state === state) this.#timer.start(this.#backoff.nextMs(atLeastMs), () => this.#subscribe(lead));
    };
    const { last, maxBehind } = lead;
    link.request(
      { type: "subscribe", channel: this.#channel, after: lead.cursor, last, max_behind: maxBehind },
      {
        timeoutMs: timeouts.requestMs,
        onOverdue: retry,
        onAnswer: (answer) => {
          if (this.#state !== state) return;
          if (answer.type === "subscribed") this.#subscribed(lead, answer);
          else if (answer.retry) retry(answer.retry_after_ms);
          else this.#refused(lead, errorFrom(answer));
        },
      },
    );
  }

  #subscribed(lead: Listener | undefined, { cursor, head, reset }: Subscribed): void {
    this.#backoff.forget();
    const followers = new Map<Listener, Follower>();
    const stream = new Sequencer(cursor, head, this.#context.timeouts.holeMs, {
      onNext: (previous, message) => {
        for (const follower of [...followers.values()]) follower.offer(previous, message);
      },
      onBroken: () => this.#restart(),
    });
    for (const listener of this.#listeners) followers.set(listener, this.#follower(listener, stream));
    const present = [...followers.values()];
    this.#enter({ status: "subscribed", since: performance.now(), sequencer: stream, followers });
    if (lead && this.#listeners.has(lead)) lead.place(cursor, reset);
    for (const follower of present) follower.catchUp();
  }

  /** The fault may be the lead's alone, such as a malformed cursor, so the others ask for themselves. */
  #refused(lead: Listener, error: SeqlineError): void {
    const listening = this.#listeners.has(lead);
    this.remove(lead);
    this.#subscribe();
    if (listening) lead.ended(error);
  }

  #follower(listener: Listener, stream: Sequencer): Follower {
    return new Follower(this.#context, this.#channel, listener, stream, () => this.#restart(listener));
  }

  #enter(state: FeedState): void {
    if (this.#state.status === "subscribed") {
      this.#state.sequencer.stop();
      for (const follower of this.#state.followers.values()) follower.stop();
    }
    this.#timer.stop();
    this.#state = state;
  }
}
