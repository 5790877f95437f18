import type { Channel, Message, Send } from "seqline";
import type { Chat } from "./bubble.js";

/** The user's sends to one room that have no place in its timeline yet, from this tab, another, or an earlier page. */
export class Drafts {
  readonly #room: Channel<Chat>;
  readonly #user: string;
  /** These have left the outbox, but their messages may be yet to come. */
  #acked: Send<Chat>[] = [];
  /** No message up to the latest erasure is yet to come, though the timeline may end before it. */
  #erasureSeq = 0;

  constructor(room: Channel<Chat>, user: string) {
    this.#room = room;
    this.#user = user;
  }

  sendChanged(send: Send<Chat>): void {
    if (send.status === "sent" && !this.#acked.includes(send)) this.#acked.push(send);
  }

  erased(at: string): void {
    this.#erasureSeq = Number.parseInt(at, 10);
  }

  /** Those to show below `messages`, oldest first. */
  below(messages: Message[]): Send<Chat>[] {
    // By `seq`, since after a jump the message may not come at all.
    const newestSeq = Math.max(messages.at(-1)?.seq ?? 0, this.#erasureSeq);
    this.#acked = this.#acked.filter(({ outcome }) => outcome?.status === "sent" && outcome.seq > newestSeq);
    const waiting = this.#room.pending().filter((send) => {
      const arrived = messages.some(({ id, from }) => id === send.id && from === this.#user);
      // Its message settles the doubt. Left in the outbox, it would show again once that has scrolled away.
      if (arrived && send.status === "unknown") queueMicrotask(() => send.dismiss());
      return !arrived && send.status !== "cancelled";
    });
    return [...this.#acked, ...waiting];
  }
}
