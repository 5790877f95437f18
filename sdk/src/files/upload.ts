import type { SeqlineError } from "../error.js";
import type { Outcome } from "../outbox/send.js";

/** The `file` in a message's data. Any sender can write one by hand, so trust none of its fields. */
export interface Attachment {
  /** A path on the server. `files.url` makes it usable. */
  url: string;
  name: string;
  size: number;
  type: string;
}

export interface UploadOptions<Data extends object = object> {
  /** By default a `File`'s own, or else `file`. */
  name?: string;
  /** The rest of the message, which is sent as `{ ...data, file }`. */
  data?: Data;
}

/** A file on its way out, and then its message. */
export interface Upload<Data extends object = object> {
  /** Also the `id` of its message's send, and of the message. */
  readonly id: string;
  readonly channel: string;
  readonly blob: Blob;
  readonly name: string;
  readonly data: Data | undefined;
  /** `pending` while it waits, `uploading` during an attempt in any tab, `sending` once the outbox has its message. */
  readonly status: "pending" | "uploading" | "sending" | Outcome["status"];
  /** From 0 to 1. A new attempt starts at 0. */
  readonly progress: number;
  /** Why this tab's last attempt failed, while it waits for the next. */
  readonly error: SeqlineError | undefined;
  /** Whether it would survive a reload. That begins a moment after `send`. */
  readonly durable: boolean;
  readonly outcome: Outcome | undefined;
  /** After `dismiss()`, or once `retry()` has replaced it, in any tab. */
  readonly dismissed: boolean;
  /** The outcome of the message, or of an upload that never got that far. Never rejects. */
  readonly done: Promise<Outcome>;
  /** Takes it back, and says `false` if it is too late. Another tab may just win: `done` has the last word. */
  cancel(): boolean;
  /** Queues it again, at the end, and gives the new upload. One that is `sent`, or has no outcome yet, gives itself. */
  retry(): Upload<Data>;
  /** Takes it out of `pending()`, and out of storage once it has an outcome. It does not cancel. */
  dismiss(): void;
}
