import * as Automerge from "@automerge/automerge";
import type { Channel, Outcome } from "seqline";

/** An Automerge document whose changes are a channel's messages, each in base64. */
export class SharedDocument<Shape> {
  doc = Automerge.init<Shape>();
  /** Stops following the channel. */
  readonly close: () => void;
  readonly #channel: Channel<string>;

  /** `onLost` is called if the channel no longer has every change, and the document can't be completed from it. */
  constructor(channel: Channel<string>, onChange: (doc: Automerge.Doc<Shape>) => void, onLost: () => void) {
    this.#channel = channel;
    this.close = channel.subscribe({
      // Unlike "oldest", this gives a reset if the first messages are gone.
      after: "0",
      onMessage: ({ data }) => {
        // The user's own changes come back too, and Automerge ignores those that it has.
        [this.doc] = Automerge.applyChanges(this.doc, [Uint8Array.from(atob(data), (char) => char.charCodeAt(0))]);
        onChange(this.doc);
      },
      onReset: onLost,
    });
  }

  /** Changes `doc` at once. Gives the outcome of sending that, or nothing if nothing changed. */
  change(edit: Automerge.ChangeFn<Shape>): Promise<Outcome> | undefined {
    const before = this.doc;
    this.doc = Automerge.change(before, edit);
    const change = this.doc === before ? undefined : Automerge.getLastLocalChange(this.doc);
    return change && this.#channel.send(btoa(Array.from(change, (byte) => String.fromCharCode(byte)).join(""))).done;
  }
}
