import type { WireMessage } from "../protocol/frames.js";
import { seqOf } from "../protocol/message.js";
import { Timer } from "../timer.js";

const MOST_HELD = 200;

interface SequencerEvents {
  /** `message` directly follows the cursor `previous`. */
  onNext(previous: string, message: WireMessage): void;
  /** The stream can't be mended from what has arrived. */
  onBroken(): void;
}

/** Checks the continuity of one wire subscription: drops a repeat, and holds what lies past a hole. */
export class Sequencer {
  cursor: string;
  #head: string;
  readonly #holeMs: number;
  readonly #events: SequencerEvents;
  readonly #held = new Map<number, WireMessage>();
  readonly #timer = new Timer();

  constructor(cursor: string, head: string, holeMs: number, events: SequencerEvents) {
    this.cursor = cursor;
    this.#head = head;
    this.#holeMs = holeMs;
    this.#events = events;
  }

  /** The newest position that the channel is known to have. */
  get head(): string {
    return seqOf(this.cursor) < seqOf(this.#head) ? this.#head : this.cursor;
  }

  accept(message: WireMessage): void {
    const ahead = message.seq - seqOf(this.cursor);
    if (ahead === 1) {
      this.#advance(message);
    } else if (ahead > 1 && this.#held.size < MOST_HELD) {
      if (this.#held.size === 0) this.#timer.start(this.#holeMs, this.#events.onBroken);
      this.#held.set(message.seq, message);
    } else if (ahead >= 0 && message.cursor !== this.cursor) {
      // Too much to hold, or our own number with another mark, which is no repeat.
      this.#events.onBroken();
    }
  }

  stop(): void {
    this.#held.clear();
    this.#timer.stop();
  }

  #advance(first: WireMessage): void {
    for (let next: WireMessage | undefined = first; next; next = this.#held.get(next.seq + 1)) {
      const previous = this.cursor;
      this.cursor = next.cursor;
      this.#held.delete(next.seq);
      this.#events.onNext(previous, next);
    }
    if (this.#held.size === 0) this.#timer.stop();
  }
}
