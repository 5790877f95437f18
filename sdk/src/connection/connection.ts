import type { Context, Line } from "../context.js";
import { SeqlineError } from "../error.js";
import type { SeqlineOptions } from "../options.js";
import { type Delivery, errorFrom, type Welcome, type WireError } from "../protocol/frames.js";
import { newId } from "../protocol/names.js";
import { Timer } from "../timer.js";
import type { Dialer } from "../transport/transport.js";
import { Backoff } from "./backoff.js";
import { Credentials } from "./credentials.js";
import { Heartbeat } from "./heartbeat.js";
import { Link, passingFault } from "./link.js";
import type { ConnectionState } from "./state.js";

interface ConnectionEvents {
  /** The context's `link` and `closed` already agree with the new state. */
  onState(state: ConnectionState): void;
  onDelivery(delivery: Delivery): void;
}

/** One try at a link. */
interface Attempt {
  link: Link;
  reusedToken: boolean;
  welcomedAt?: number;
}

/** Keeps a link to the server up, one attempt after another, until it is refused or closed. */
export class Connection {
  state: ConnectionState = { status: "connecting" };
  /** Fixed by the first welcome at the latest, so that one user's outbox is never sent as another. */
  user: string | undefined;
  /** Whether the state and the link are another tab's, or there is to be none for now. */
  following = false;
  /** Unlike a refusal, this is beyond `reconnect`. */
  closedForGood = false;
  readonly #context: Context;
  readonly #dialer: Dialer;
  readonly #events: ConnectionEvents;
  readonly #credentials: Credentials;
  readonly #backoff: Backoff;
  readonly #heartbeat = new Heartbeat();
  /** The wait for the next attempt, or for the present one's welcome. */
  readonly #timer = new Timer();
  readonly #clientId = newId(Date.now());
  #attempt: Attempt | undefined;

  constructor(context: Context, dialer: Dialer, { user, token }: SeqlineOptions, events: ConnectionEvents) {
    this.user = user ?? undefined;
    this.#context = context;
    this.#dialer = dialer;
    this.#events = events;
    this.#credentials = new Credentials(token ?? undefined, context.timeouts.tokenMs, context.report);
    this.#backoff = new Backoff(context.backoff);
    // A moment later, so that the application's handlers are in place for whatever happens.
    this.#timer.start(0, () => this.#dial());
  }

  reconnect(): void {
    if (this.closedForGood) return;
    this.#hangUp();
    this.following = false;
    this.#timer.start(0, () => this.#dial());
    if (this.state.status !== "connecting") this.#enter({ status: "connecting" });
  }

  /** The network may have changed: tests a link that seems alive, or skips the wait for the next. */
  wake(): void {
    if (this.following) return;
    if (this.state.status === "connected") this.#attempt?.link.probe(this.#context.timeouts.ackMs);
    if (this.state.status !== "reconnecting") return;
    this.#hangUp();
    this.#dial();
  }

  /** Makes no attempts of its own until `reconnect`. */
  follow(state: ConnectionState, link?: Line): void {
    if (this.closedForGood) return;
    this.#hangUp();
    this.following = true;
    this.#context.link = link;
    if (state.status !== "connecting" || this.state.status !== "connecting") this.#enter(state);
  }

  close(reason: "closed" | "logged_out" = "closed"): void {
    if (this.closedForGood) return;
    this.closedForGood = true;
    this.#hangUp();
    const error = new SeqlineError(reason, "the client is closed");
    this.#enter({ status: "closed", reason, error });
  }

  #dial(): void {
    this.#credentials.obtain(
      (token, reused) => this.#open(token, reused),
      (error) => this.#retry(error),
    );
  }

  #open(token: string | undefined, reusedToken: boolean): void {
    const hello = { type: "hello", token, user: this.user, client: this.#clientId } as const;
    const link = new Link(this.#dialer, hello, this.#heartbeat, {
      onWelcome: (welcome) => this.#welcomed(attempt, welcome),
      onDelivery: this.#events.onDelivery,
      onLost: (cause, refused) => this.#lost(attempt, cause, refused),
    });
    const attempt: Attempt = { link, reusedToken };
    this.#attempt = attempt;
    this.#timer.start(this.#context.timeouts.connectMs, () =>
      this.#lost(attempt, passingFault("timeout", "the server did not answer in time")),
    );
  }

  #welcomed(attempt: Attempt, welcome: Welcome): void {
    if (this.#context.shelf && welcome.user && this.user === undefined) {
      // What a guest has stored, and the tabs that it shares with, must not become a user's.
      this.#lost(attempt, { code: "user_mismatch", message: "it began as a guest", retry: false }, true);
      return;
    }
    this.#context.clock.sync(welcome.time);
    this.user ??= welcome.user ?? undefined;
    if (welcome.expires_in_ms !== undefined) {
      this.#credentials.renew(welcome.expires_in_ms, (token) => attempt.link.write({ type: "auth", token }));
    }
    const { transport } = attempt.link;
    const earlier = this.state.status === "connected" ? this.state : undefined;
    if (earlier?.transport === transport) return;
    attempt.welcomedAt ??= performance.now();
    this.#timer.stop();
    this.#context.link = attempt.link;
    this.#enter({ status: "connected", since: earlier?.since ?? Date.now(), transport });
  }

  #lost({ reusedToken, welcomedAt }: Attempt, cause: WireError, refused?: boolean): void {
    this.#hangUp();
    const error = errorFrom(cause);
    const welcomed = welcomedAt !== undefined;
    const expired = cause.code === "token_expired";
    const newTokenMayHelp =
      this.#credentials.renewable && (expired || (cause.code === "unauthorized" && (reusedToken || welcomed)));
    if (refused || newTokenMayHelp) this.#credentials.discard();

    if (refused && !newTokenMayHelp) this.#enter({ status: "closed", reason: cause.code, error });
    // The token ran out while the device slept. This can't loop, since the next one is not a reused one.
    else if (newTokenMayHelp && reusedToken && !welcomed) this.#dial();
    else this.#retry(error, cause.retry_after_ms);
  }

  #retry(error: SeqlineError, atLeastMs?: number): void {
    const delayMs = this.#backoff.nextMs(atLeastMs);
    this.#timer.start(delayMs, () => this.#dial());
    const { attempt } = this.#backoff;
    const offline = globalThis.navigator?.onLine === false;
    this.#enter({ status: "reconnecting", attempt, retryAt: Date.now() + delayMs, error, offline });
  }

  #hangUp(): void {
    const lastedMs = performance.now() - (this.#attempt?.welcomedAt ?? Number.POSITIVE_INFINITY);
    // A server that accepts and then drops every client must not be rewarded with fresh, short delays.
    if (lastedMs >= this.#context.backoff.forgetAfterMs) this.#backoff.forget();
    this.#attempt?.link.close();
    this.#attempt = this.#context.link = undefined;
    this.#credentials.stop();
    this.#timer.stop();
  }

  /** Always a method's last step, because the application's handlers may call back in. */
  #enter(state: ConnectionState): void {
    this.state = state;
    this.#context.closed = state.status === "closed" ? state.error : undefined;
    this.#events.onState(state);
  }
}
