import type { Send } from "../outbox/send.js";
import { type Message, seqOf } from "../protocol/message.js";

/** One row of a list: a message, or a send that has yet to come back as one. */
export interface Entry<Data = unknown> {
  /** Unique in the list, and unchanged when a send becomes its message. */
  readonly key: string;
  readonly data: Data;
  readonly from: string | undefined;
  /** `sent` for every message. */
  readonly status: Send["status"];
  /** Exactly one of these two is there. */
  readonly message?: Message<Data>;
  readonly send?: Send<Data>;
}

/** Merges an unbroken run of messages with the user's sends, so that each has one row whichever news comes first. */
export class Entries<Data> {
  /** Oldest first. */
  readonly stored: (Entry<Data> & { message: Message<Data> })[] = [];
  /** The newest position that was delivered, which may be an erasure's. */
  cursor: string | undefined;
  readonly #user: string | undefined;
  /** The ids of the user's own among `stored`. Other senders may use the same ones. */
  readonly #ownIds = new Set<string>();
  /** Sends whose ack came before their message, by its `seq`. */
  readonly #acked = new Map<number, Send<Data>>();
  /** So that a row which hasn't changed is the same object, and a memoized component can skip it. */
  readonly #drafts = new WeakMap<Send<Data>, Entry<Data>>();

  constructor(user: string | undefined) {
    this.#user = user;
  }

  append(message: Message<Data>): void {
    this.stored.push(this.#entryOf(message));
    this.#moveTo(message.cursor);
  }

  erase(cursor: string, at: string): void {
    const index = this.stored.findIndex(({ message }) => message.cursor === cursor);
    if (index >= 0) this.#drop(index, 1);
    this.#moveTo(at);
  }

  prepend(messages: Message<Data>[]): void {
    this.stored.unshift(...messages.map((message) => this.#entryOf(message)));
  }

  dropOldest(count: number): void {
    this.#drop(0, count);
  }

  sendChanged(send: Send<Data>): void {
    const newestSeq = seqOf(this.cursor ?? "0");
    if (send.outcome?.status === "sent" && send.outcome.seq > newestSeq) this.#acked.set(send.outcome.seq, send);
  }

  holds({ id }: Send<Data>): boolean {
    return this.#ownIds.has(id);
  }

  list(pending: Send<Data>[]): Entry<Data>[] {
    const acked = [...this.#acked].sort(([one], [other]) => one - other).map(([, send]) => send);
    const sends = [...acked, ...pending].filter((send) => !this.holds(send));
    return [...this.stored, ...sends.map((send) => this.#draftOf(send))];
  }

  #moveTo(cursor: string): void {
    this.cursor = cursor;
    // An earlier one that is still waiting lies before the run or is erased, and will never come.
    for (const seq of this.#acked.keys()) if (seq <= seqOf(cursor)) this.#acked.delete(seq);
  }

  #drop(start: number, count: number): void {
    for (const { key, message } of this.stored.splice(start, count)) {
      if (key !== message.cursor) this.#ownIds.delete(message.id);
    }
  }

  #entryOf(message: Message<Data>): Entry<Data> & { message: Message<Data> } {
    const { id, from, data, cursor } = message;
    // An id can come twice, past the dedupe window or from a backend that speaks for the user. A key must not.
    const own = from !== undefined && from === (this.#user ?? from) && !this.#ownIds.has(id);
    if (own) this.#ownIds.add(id);
    return { key: own ? keyOf(id) : cursor, data, from, status: "sent", message };
  }

  #draftOf(send: Send<Data>): Entry<Data> {
    const { id, data, status } = send;
    const known = this.#drafts.get(send);
    const entry = known?.status === status ? known : { key: keyOf(id), data, from: this.#user, status, send };
    this.#drafts.set(send, entry);
    return entry;
  }
}

/** Unlike any cursor. */
function keyOf(id: string): string {
  return `own:${id}`;
}
