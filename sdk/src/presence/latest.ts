import type { Channel } from "../channel/channel.js";
import type { Seqline } from "../client.js";
import type { SeqlineError } from "../error.js";
import { Timer } from "../timer.js";
import { attend } from "./attend.js";

/** A value that has rested for this many intervals is sent once more, since no later one would make up for its loss. */
const REPEAT_AFTER = 10;
const SENDERS_KEPT = 1000;

export interface LatestOptions<Value = unknown> {
  /** The least time between two signals. Default 50 ms. */
  everyMs?: number;
  /** A value from another client or tab. Without this handler nothing is subscribed to. */
  onValue?(value: Value, from: string | undefined): void;
  /** As for `subscribe`. */
  onEnd?(error: SeqlineError): void;
}

/** Shares a value that changes fast and of which only the newest matters, such as a pointer. `Value` is not checked. */
export class Latest<Value = unknown> {
  readonly #channel: Channel;
  readonly #name: string;
  readonly #everyMs: number;
  readonly #sender = Math.random().toString(36).slice(2, 10);
  readonly #timer = new Timer();
  /** The newest number from each sender, since datagrams may overtake each other. */
  readonly #heard = new Map<string, number>();
  readonly #stop: (() => void) | undefined;
  #value: Value | undefined;
  #seq = 0;
  #status: "ready" | "waiting" | "closed" = "ready";

  /** `name` tells it from others on the channel. Throws `bad_channel` for a name that no channel can have. */
  constructor(client: Seqline, channel: string, name: string, options: LatestOptions<Value> = {}) {
    this.#channel = client.channel(channel);
    this.#name = name;
    this.#everyMs = options.everyMs ?? 50;
    this.#stop =
      options.onValue &&
      attend(this.#channel, {
        onSignal: ({ from, data }) => {
          const { latest, sender, seq, value } = Object(data);
          if (latest === name && this.#isNews(JSON.stringify([from, sender]), seq)) options.onValue?.(value, from);
        },
        onEnd: options.onEnd,
      });
  }

  /** Sends it at once, or when the interval is over unless a newer one has come by then. */
  set(value: Value): void {
    this.#value = value;
    this.#seq++;
    if (this.#status === "ready") this.#sendAndWait();
  }

  close(): void {
    this.#status = "closed";
    this.#timer.stop();
    this.#stop?.();
  }

  #sendAndWait(): void {
    const sent = this.#seq;
    this.#status = "waiting";
    this.#timer.start(this.#everyMs, () => {
      this.#status = "ready";
      if (this.#seq !== sent) this.#sendAndWait();
      else this.#timer.start(REPEAT_AFTER * this.#everyMs, () => this.#send());
    });
    this.#send();
  }

  #send(): void {
    this.#channel.signal({ latest: this.#name, sender: this.#sender, seq: this.#seq, value: this.#value });
  }

  #isNews(sender: string, seq: unknown): boolean {
    if (typeof seq !== "number" || seq <= (this.#heard.get(sender) ?? 0)) return false;
    this.#heard.delete(sender);
    this.#heard.set(sender, seq);
    const [quietest = ""] = this.#heard.keys();
    if (this.#heard.size > SENDERS_KEPT) this.#heard.delete(quietest);
    return true;
  }
}
