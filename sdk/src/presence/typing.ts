import type { Channel } from "../channel/channel.js";
import type { Seqline } from "../client.js";
import type { SeqlineError } from "../error.js";
import { Timer } from "../timer.js";
import { attend } from "./attend.js";

export interface TypingOptions {
  /** The pause after which typing has stopped. Give every client the same. Default 3 s. */
  idleMs?: number;
  onChange?(users: readonly string[]): void;
  /** As for `subscribe`. */
  onEnd?(error: SeqlineError): void;
}

/** Tells a channel that this user is typing, and keeps the list of others who are. */
export class Typing {
  readonly #channel: Channel;
  readonly #options: TypingOptions;
  readonly #idleMs: number;
  readonly #idle = new Timer();
  /** Each with the timer that removes one who vanishes without a word. */
  readonly #typists = new Map<string, Timer>();
  readonly #stops: (() => void)[];
  #users: readonly string[] = [];
  /** Set while others believe that this user is typing. */
  #saidAt: number | undefined;
  #closed = false;

  /** Throws `bad_channel` for a name that no channel can have. */
  constructor(client: Seqline, channel: string, options: TypingOptions = {}) {
    this.#channel = client.channel(channel);
    this.#options = options;
    this.#idleMs = options.idleMs ?? 3000;
    this.#stops = [
      attend(this.#channel, {
        onSignal: ({ from, data }) => {
          const { typing } = Object(data);
          if (typeof typing === "boolean" && from !== client._hook.user) this.#note(from, typing);
        },
        // A long poll ends with the message, and so is apt to miss the "stopped" behind it.
        onMessage: ({ from }) => this.#note(from, false),
        onEnd: options.onEnd,
      }),
      client.on("state", ({ status }) => {
        if (status !== "connected") for (const user of this.#users) this.#note(user, false);
      }),
    ];
  }

  /** The other users who are typing, in the order in which they began. */
  get users(): readonly string[] {
    return this.#users;
  }

  /** Call it at each keystroke. */
  typed(): void {
    if (this.#closed) return;
    this.#idle.start(this.#idleMs, () => this.stopped());
    const now = performance.now();
    if (this.#saidAt !== undefined && now - this.#saidAt < this.#idleMs / 2) return;
    this.#saidAt = now;
    this.#channel.signal({ typing: true });
  }

  /** Call it when the text is sent or cleared. A pause calls it too. */
  stopped(): void {
    this.#idle.stop();
    if (this.#saidAt === undefined) return;
    this.#saidAt = undefined;
    this.#channel.signal({ typing: false });
  }

  close(): void {
    this.#closed = true;
    this.stopped();
    for (const stop of this.#stops) stop();
    for (const timer of this.#typists.values()) timer.stop();
  }

  #note(user: string | undefined, typing: boolean): void {
    if (user === undefined) return;
    const timer = this.#typists.get(user) ?? new Timer();
    if (typing) {
      this.#typists.set(user, timer);
      // A typist who is there is silent for one and a half of these at most.
      timer.start(2 * this.#idleMs, () => this.#note(user, false));
    } else {
      this.#typists.delete(user);
      timer.stop();
    }
    if (this.#typists.size === this.#users.length) return;
    this.#users = [...this.#typists.keys()];
    this.#options.onChange?.(this.#users);
  }
}
