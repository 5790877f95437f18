import type { Channel, Message, Send } from "seqline";
import type { Files, Upload } from "seqline/files";
import type { Chat } from "./bubble.js";

/** An upload becomes a send with the same `id` when its bytes are stored. */
export type Draft = Send<Chat> | Upload;

/** The user's sends and uploads that have no place in a room's timeline yet, from any tab or an earlier page. */
export class Drafts {
  readonly #room: Channel<Chat>;
  readonly #files: Files;
  readonly #user: string;
  /** These have left the outbox, but their messages may be yet to come. */
  #acked: Send<Chat>[] = [];
  /** No message up to the latest erasure is yet to come, though the timeline may end before it. */
  #erasureSeq = 0;

  constructor(room: Channel<Chat>, files: Files, user: string) {
    this.#room = room;
    this.#files = files;
    this.#user = user;
  }

  sendChanged(send: Send<Chat>): void {
    if (send.status === "sent" && !this.#acked.includes(send)) this.#acked.push(send);
  }

  erased(at: string): void {
    this.#erasureSeq = Number.parseInt(at, 10);
  }

  /** Those to show below `messages`, in the order that they will take: text doesn't wait for files. */
  below(messages: Message[]): Draft[] {
    // By `seq`, since after a jump the message may not come at all.
    const newestSeq = Math.max(messages.at(-1)?.seq ?? 0, this.#erasureSeq);
    this.#acked = this.#acked.filter(({ outcome }) => outcome?.status === "sent" && outcome.seq > newestSeq);
    const sends = this.#room.pending();
    // Another tab's send may be heard of before the end of its upload.
    const queued = new Set([...this.#acked, ...sends].map(({ id }) => id));
    const uploads = this.#files.pending(this.#room.name).filter(({ id }) => !queued.has(id));
    const waiting = [...sends, ...uploads].filter((draft) => {
      const arrived = messages.some(({ id, from }) => id === draft.id && from === this.#user);
      // Its message settles the doubt. Left in the outbox, it would show again once that has scrolled away.
      if (arrived && draft.status === "unknown") queueMicrotask(() => draft.dismiss());
      return !arrived && draft.status !== "cancelled";
    });
    return [...this.#acked, ...waiting];
  }
}
