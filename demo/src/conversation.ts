import type { Channel, Message, Send, Seqline } from "seqline";
import { type Chat, draftBubble } from "./bubble.js";
import { Timeline } from "./timeline.js";
import { toast } from "./toast.js";

const PAGE = 50;
const MOST_REPLAYED = 200;

/** The open room: its subscription, its scroll-back, and the user's sends that have no place in it yet. */
export class Conversation {
  readonly #client: Seqline;
  readonly #user: string;
  readonly #timeline: Timeline;
  /** Of every room, since a send outlives a visit to its room. */
  readonly #drafts = new Map<string, Send<Chat>>();
  #room: { channel: Channel<Chat>; leave(): void } | undefined;
  /** The message before which a page is being read. */
  #readingBefore: Message | undefined;

  constructor(client: Seqline, user: string) {
    this.#client = client;
    this.#user = user;
    this.#timeline = new Timeline(user, () => this.#readEarlier());
    client.on("send", (send) => {
      if (send.status === "cancelled") this.#drafts.delete(send.id);
      else this.#drafts.set(send.id, send as Send<Chat>);
      this.#drawDrafts();
    });
  }

  open(name: string): void {
    this.#room?.leave();
    this.#timeline.clear();
    const channel = this.#client.channel<Chat>(`room:${name}`);
    const leave = channel.subscribe({
      last: PAGE,
      maxBehind: MOST_REPLAYED,
      onMessage: (message) => {
        this.#timeline.append(message);
        if (this.#drafts.size > 0) this.#drawDrafts();
      },
      onLive: () => {
        if (this.#timeline.messages.length === 0) this.#timeline.showNotice(`Nothing in #${name} yet. Say hello!`);
      },
      onReset: ({ reason }) => {
        this.#timeline.clear();
        toast(reason === "too_far_behind" ? "You missed a lot, so we jumped to the latest" : "History was reloaded");
      },
      onEnd: (error) => toast(`This room is closed to you: ${error.message}`),
    });
    this.#room = { channel, leave };
    this.#drawDrafts();
  }

  say(text: string): void {
    this.#room?.channel.send({ text });
    this.#timeline.scrollToEnd();
  }

  #drawDrafts(): void {
    const lines: HTMLElement[] = [];
    for (const send of this.#drafts.values()) {
      const here = send.channel === this.#room?.channel.name;
      if (here ? this.#hasItsPlace(send) : send.status === "sent") this.#drafts.delete(send.id);
      else if (here) lines.push(draftBubble(send, () => this.#dismiss(send)));
    }
    this.#timeline.showDrafts(lines);
  }

  /** The message and its ack come in either order, and after a jump the message may not come at all. */
  #hasItsPlace({ id, outcome }: Send): boolean {
    const { messages } = this.#timeline;
    if (outcome?.status === "sent") return outcome.seq <= (messages.at(-1)?.seq ?? 0);
    return messages.some((message) => message.id === id && message.from === this.#user);
  }

  #dismiss(send: Send): void {
    this.#drafts.delete(send.id);
    this.#drawDrafts();
  }

  async #readEarlier(): Promise<void> {
    const [oldest] = this.#timeline.messages;
    if (!this.#room || !oldest || oldest === this.#readingBefore) return;
    this.#readingBefore = oldest;
    try {
      const page = await this.#room.channel.history({ before: oldest.cursor, limit: PAGE });
      // Another room, or a reset, may have replaced the list meanwhile.
      if (oldest === this.#timeline.messages[0]) this.#timeline.prepend(page.messages, page.more);
    } catch (error) {
      toast(`Earlier messages didn't load: ${(error as Error).message}`);
    } finally {
      this.#readingBefore = undefined;
    }
  }
}
