import type { Context } from "../context.js";
import { SeqlineError } from "../error.js";
import { newId } from "../protocol/names.js";
import { Timer } from "../timer.js";
import { Lane } from "./lane.js";
import { Queued } from "./queued.js";
import type { Send } from "./send.js";
import type { Entry, OutboxStore } from "./store.js";

/** The sends that have no outcome yet, bounded in number and in age. */
export class Outbox {
  readonly #context: Context;
  readonly #store: OutboxStore;
  readonly #onChange: (send: Send) => void;
  /** Oldest first. */
  readonly #waiting = new Set<Queued>();
  readonly #lanes = new Map<string, Lane>();
  readonly #expiryTimer = new Timer();
  /** Lanes are filled only once the store's older sends are known, since those go first. */
  #loaded = false;

  constructor(context: Context, store: OutboxStore, onChange: (send: Send) => void) {
    this.#context = context;
    this.#store = store;
    this.#onChange = onChange;
    store.load().then((entries) => this.#restore(entries));
  }

  send(channel: string, data: unknown): Send {
    const id = newId(this.#context.clock.serverMs());
    return this.#admit({ id, channel, raw: jsonOf(data), madeAt: Date.now() }, data);
  }

  linkChanged(): void {
    const { closed } = this.#context;
    for (const lane of this.#lanes.values()) lane.linkChanged();
    // A welcome can reveal that the device slept. Lanes choose their batches only after this has run.
    this.#expire();
    if (!closed) return;
    for (const queued of [...this.#waiting]) queued.giveUp(closed.code === "closed" ? "cancelled" : "failed", closed);
  }

  #admit(entry: Entry, data: unknown): Send {
    const queued = this.#track(entry, data);
    const refusal = this.#refusal(entry);
    if (refusal) {
      queued.giveUp("failed", refusal);
    } else {
      this.#store.save([entry]);
      this.#enqueue(queued);
      this.#onChange(queued.send);
    }
    return queued.send;
  }

  #refusal({ raw }: Entry): SeqlineError | undefined {
    const { closed, outbox } = this.#context;
    if (!raw) return new SeqlineError("bad_request", "the data can't be written as JSON");
    if (this.#waiting.size < outbox.maxMessages) return closed;
    return new SeqlineError("outbox_full", `${outbox.maxMessages} sends are waiting already`, { retry: true });
  }

  #track(entry: Entry, data: unknown): Queued {
    return new Queued(entry, data, this.#context.clock.stamp(entry.madeAt), {
      onChange: (queued) => {
        if (queued.send.outcome) this.#dequeue(queued);
        this.#onChange(queued.send);
      },
      onRetry: ({ send }) =>
        send.status === "unknown" ? this.#admit({ ...entry, madeAt: Date.now() }, data) : this.send(send.channel, data),
    });
  }

  #restore(entries: Entry[]): void {
    const restored = entries.map((entry) => this.#track(entry, JSON.parse(entry.raw)));
    const all = [...restored, ...this.#waiting];
    this.#waiting.clear();
    this.#loaded = true;
    for (const queued of all) this.#enqueue(queued);
    for (const { send } of restored) this.#onChange(send);
    this.linkChanged();
  }

  #enqueue(queued: Queued): void {
    this.#waiting.add(queued);
    if (this.#waiting.size === 1) this.#expireLater();
    if (!this.#loaded) return;
    const { channel } = queued.entry;
    const lane = this.#lanes.get(channel) ?? new Lane(this.#context, channel, this.#store);
    this.#lanes.set(channel, lane);
    lane.queue.add(queued);
    lane.flush();
  }

  #dequeue(queued: Queued): void {
    if (!this.#waiting.delete(queued)) return;
    if (this.#waiting.size === 0) this.#expiryTimer.stop();
    const { id, channel } = queued.entry;
    this.#store.remove(id);
    const lane = this.#lanes.get(channel);
    lane?.queue.delete(queued);
    if (lane?.queue.size !== 0) return;
    lane.restart();
    this.#lanes.delete(channel);
  }

  #expire(): void {
    for (const queued of [...this.#waiting]) {
      if (this.#msLeft(queued) > 0) continue;
      queued.giveUp("expired", new SeqlineError("outbox_expired", "it waited too long in the outbox"));
    }
    this.#expireLater();
  }

  #expireLater(): void {
    const [oldest] = this.#waiting;
    if (oldest) this.#expiryTimer.start(Math.ceil(this.#msLeft(oldest)), () => this.#expire());
  }

  #msLeft({ made }: Queued): number {
    return this.#context.outbox.maxAgeMs - this.#context.clock.msSince(made);
  }
}

/** Empty for what JSON can't hold, such as `undefined`, a BigInt or a cycle. */
function jsonOf(data: unknown): string {
  try {
    return JSON.stringify(data) ?? "";
  } catch {
    return "";
  }
}
