import type { Context } from "../context.js";
import { quietly, SeqlineError } from "../error.js";
import { newId } from "../protocol/names.js";
import type { Entry, NewEntry } from "./entry.js";
import { Lane } from "./lane.js";
import { Ledger } from "./ledger.js";
import { byOrder, Queued } from "./queued.js";
import type { Send } from "./send.js";

/** The sends that have no outcome yet, and those whose outcome awaits the user, bounded in number and in age. */
export class Outbox {
  readonly ledger: Ledger;
  readonly #context: Context;
  readonly #onChange: (send: Send) => void;
  readonly #waiting = new Set<Queued>();
  /** Those that didn't end as `sent` and are not dismissed, in the order they ended. */
  readonly #troubled = new Set<Send>();
  readonly #lanes = new Map<string, Lane>();

  constructor(context: Context, onChange: (send: Send) => void) {
    this.#context = context;
    this.#onChange = onChange;
    this.ledger = new Ledger(context, (entry) => this.#track(entry, JSON.parse(entry.raw)));
  }

  send(channel: string, data: unknown, ttlMs: number | undefined): Send {
    const id = newId(this.#context.clock.serverMs());
    // Empty for what JSON can't hold, such as `undefined`, a BigInt or a cycle.
    const raw = quietly(() => JSON.stringify(data)) ?? "";
    return this.admit({ key: id, id, channel, raw, ttlMs, unanswered: 0 }, data);
  }

  pending(channel: string): Send[] {
    const sends = [...this.ledger.sends.values()].sort(byOrder).map(({ send }) => send);
    return sends.filter((send) => send.channel === channel && send.status !== "sent" && !send.dismissed);
  }

  /** Sends whatever has become this tab's to send. */
  flush(): void {
    for (const lane of this.#lanes.values()) lane.flush();
  }

  linkChanged(): void {
    const { closed } = this.#context;
    const { ledger } = this;
    for (const lane of this.#lanes.values()) lane.linkChanged();
    if (!closed) return;
    const giveUp = (status: "failed" | "cancelled", spareStored?: boolean): void =>
      ledger.change(() => {
        for (const queued of this.#waiting) if (!(spareStored && queued.stored)) queued.giveUp(status, closed);
      });

    if (closed.code === "logged_out") {
      ledger.detach();
      giveUp("cancelled");
      for (const { send } of ledger.sends.values()) send.dismiss();
    } else if (closed.code === "closed") {
      ledger.close(() => giveUp("cancelled"));
    } else if (!ledger.durable) {
      // What is stored can wait for another tab's token, or for a later one.
      giveUp("failed", true);
    }
  }

  /** One key makes one send. */
  admit(fields: NewEntry, data: unknown): Send {
    const known = this.ledger.sends.get(fields.key);
    if (known) return known.send;
    const refusal = this.#refusal(fields);
    const queued = this.#track({ scope: this.#context.scope, madeAt: Date.now(), ...fields }, data);
    if (refusal) queued.giveUp("failed", refusal);
    queued.touch();
    queued.show();
    this.ledger.refresh();
    return queued.send;
  }

  #refusal({ raw, ttlMs = 1 }: Pick<Entry, "raw" | "ttlMs">): SeqlineError | undefined {
    const { closed, outbox } = this.#context;
    if (!raw) return new SeqlineError("bad_request", "the data is not JSON");
    if (!(ttlMs > 0)) return new SeqlineError("bad_request", "ttlMs must be a number above 0");
    if (this.#waiting.size < outbox.maxMessages) return closed;
    return new SeqlineError("outbox_full", `${outbox.maxMessages} sends are waiting`, { retry: true });
  }

  #track(entry: Entry, data: unknown): Queued {
    const { key, channel } = entry;
    const queued: Queued = new Queued(this.#context, this.ledger, entry, data, {
      onChange: () => this.#changed(queued),
      onRetry: () => this.#retry(queued),
    });
    const lane = this.#lanes.get(channel) ?? new Lane(this.#context, channel, this.ledger);
    this.ledger.sends.set(key, queued);
    this.#waiting.add(queued);
    this.#lanes.set(channel, lane);
    lane.queue.add(queued);
    lane.flush();
    return queued;
  }

  #retry({ entry, send }: Queued): Send {
    const { id, channel, raw, ttlMs, firstSent, doubted } = entry;
    // Every tab arrives at the same key, so that two of them retrying make one send.
    const [root, retries = 0] = entry.key.split(".");
    const key = `${root}.${Number(retries) + 1}`;
    const past = send.status === "unknown" && { id, unanswered: 1, ...(firstSent ? { firstSent } : { doubted }) };
    send.dismiss();
    return this.admit({ key, id: key, channel, raw, ttlMs, unanswered: 0, ...past }, send.data);
  }

  #changed(queued: Queued): void {
    const { send } = queued;
    const lane = this.#lanes.get(send.channel);
    if (send.outcome && this.#waiting.delete(queued) && lane?.queue.delete(queued) && lane.queue.size === 0) {
      lane.restart();
      this.#lanes.delete(send.channel);
    }
    if (send.outcome && !queued.gone) this.#troubled.add(send);
    else this.#troubled.delete(send);
    this.#onChange(send);
    const [oldest] = this.#troubled;
    if (this.#troubled.size > this.#context.outbox.maxMessages) oldest?.dismiss();
  }
}
