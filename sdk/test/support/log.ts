import type { WireMessage } from "../../src/protocol/frames.js";
import { seqOf } from "../../src/protocol/message.js";

export type Stored = Omit<WireMessage, "raw">;

/** One channel of the scripted server: a list with a floor, whose marks are never handed out twice. */
export class Log {
  /** The present history from its start, trimmed messages too. */
  readonly messages: Stored[] = [];
  /** Every message ever stored, rewound ones too, with the cursor that it followed. */
  readonly ever: (Stored & { previous: string })[] = [];
  floorSeq = 0;

  get head(): string {
    return this.cursorAt(this.messages.length);
  }

  cursorAt(seq: number): string {
    return this.messages[seq - 1]?.cursor ?? "0";
  }

  append(fields: Omit<Stored, "seq" | "cursor">): Stored {
    const seq = this.messages.length + 1;
    const message = { ...fields, seq, cursor: `${seq}-mark${this.ever.length}` };
    this.ever.push({ ...message, previous: this.head });
    this.messages.push(message);
    return message;
  }

  /** Why reading can't go on from a cursor, if it can't. */
  faultOf(cursor: string): "expired" | "rewound" | undefined {
    if (seqOf(cursor) < this.floorSeq) return "expired";
    return this.cursorAt(seqOf(cursor)) === cursor ? undefined : "rewound";
  }

  /** Where a first load of the `last` newest messages starts. */
  startOf(last = 0): string {
    return this.cursorAt(Math.max(this.floorSeq, this.messages.length - last));
  }

  trimTo(keep: number): void {
    this.floorSeq = Math.max(this.floorSeq, this.messages.length - keep);
  }

  /** Loses the newest messages, as a restored backup does. */
  rewindBy(count: number): void {
    this.messages.length = Math.max(this.floorSeq, this.messages.length - count);
  }
}
