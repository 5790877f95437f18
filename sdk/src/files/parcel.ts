import type { Seqline } from "../client.js";
import type { Stamp } from "../connection/clock.js";
import { quietly, SeqlineError } from "../error.js";
import type { StoredOutcome } from "../outbox/entry.js";
import type { Outcome, Send } from "../outbox/send.js";
import { errorFrom, wireErrorOf } from "../protocol/frames.js";
import { Routes } from "../routes/routes.js";
import { Timer } from "../timer.js";
import { Carrier, takeoverMs } from "./carrier.js";
import type { Locker } from "./locker.js";
import type { Note } from "./notes.js";
import { isWaiting, type Slip, type Uploaded } from "./slip.js";
import type { Attachment, Upload } from "./upload.js";

export interface ParcelEvents {
  post(note: Note): void;
  /** `shown` says that the application's side has changed too. */
  onChange(parcel: Parcel, shown: boolean): void;
  onRetry(parcel: Parcel, send: Send | undefined): Upload;
  /** The database has worked, or has failed for this `cause`. */
  onStorage(worked: boolean, cause?: unknown): void;
}

type Unsent = Exclude<Outcome["status"], "sent">;

/**
 * One upload, from its bytes to the outcome of its message. Ending it and handing its message to the outbox exclude
 * each other, so both are decided in a transaction on its slip. It claims no more than is certain.
 */
export class Parcel {
  readonly slip: Slip;
  readonly carrier: Carrier;
  /** The application's side. */
  readonly upload: Upload;
  readonly #view: { -readonly [Key in keyof Upload]: Upload[Key] };
  readonly #client: Seqline;
  readonly #routes: Routes;
  readonly #events: ParcelEvents;
  readonly #made: Stamp;
  /** For its expiry, and later for taking over from a tab that has uploaded it and queued nothing. */
  readonly #timer = new Timer();
  /** Set from the moment at which other tabs and later pages may know of it. */
  #locker: Locker | undefined;
  #durable = false;
  /** This tab has begun to end it or to queue its message. */
  #deciding = false;
  #send: Send | undefined;
  #resolve: ((outcome: Outcome) => void) | undefined;
  #shown = false;

  constructor(client: Seqline, slip: Slip, blob: Blob, events: ParcelEvents) {
    this.slip = slip;
    this.#client = client;
    this.#routes = Routes.of(client);
    this.#events = events;
    this.#made = this.#routes.clock.stamp(slip.madeAt);
    this.carrier = new Carrier(client, slip, blob, {
      post: events.post,
      onChange: () => this.show(),
      onUploaded: (file) => this.#uploaded(file),
      onRefused: (error) => this.giveUp("failed", error),
      readCopy: async () => this.#locker?.blobOf(slip.key).catch(() => undefined),
    });
    let successor: Upload | undefined;
    this.upload = this.#view = {
      id: slip.id,
      channel: slip.channel,
      blob,
      name: slip.name,
      data: quietly(() => JSON.parse(slip.raw ?? "")),
      status: "pending",
      progress: 0,
      error: undefined,
      durable: false,
      outcome: undefined,
      dismissed: false,
      done: new Promise((resolve) => {
        this.#resolve = resolve;
      }),
      cancel: () => {
        if (slip.outcome) return slip.outcome.status === "cancelled";
        return this.#send?.cancel() ?? this.giveUp("cancelled", new SeqlineError("cancelled", "it was cancelled"));
      },
      retry: () => {
        // Kept, so that a double click on "retry" sends one file.
        if (slip.outcome && slip.outcome.status !== "sent") successor ??= events.onRetry(this, this.#send?.retry());
        return successor ?? this.upload;
      },
      dismiss: () => {
        if (slip.dismissed) return;
        void this.#record(() => ({ dismissed: true }));
        this.merge({ dismissed: true });
        this.#send?.dismiss();
      },
    };
    this.#expireLater();
  }

  /** Whether its bytes are still to be uploaded. */
  get waiting(): boolean {
    return isWaiting(this.slip) && !this.#deciding && !this.#send;
  }

  /** Whether it is the outbox's to show. */
  get queued(): boolean {
    return !!(this.#send || this.slip.queued);
  }

  get stored(): boolean {
    return !!this.#locker;
  }

  /** Stores one that this tab has made. */
  async store(locker: Locker): Promise<void> {
    this.#locker = locker;
    try {
      this.found(locker, await locker.add({ ...this.slip }, this.upload.blob));
      this.#events.onStorage(true);
      this.#events.post({ type: "written" });
    } catch (cause) {
      this.#locker = undefined;
      this.#events.onStorage(false, cause);
    }
  }

  /** Takes what the database says of it. */
  found(locker: Locker, slip: Slip): void {
    this.#locker = locker;
    this.#durable = true;
    this.merge(slip);
  }

  /** The database lacks it. If it was there, it has ended so long ago that no trace is left, or was evicted. */
  missed(): void {
    if (!this.#durable || this.#send) return;
    this.#locker = undefined;
    this.#durable = false;
    this.merge({ outcome: ending("unknown", new SeqlineError("outbox_expired", "it is no longer stored")) });
  }

  /** Adds the fields that the slip lacks. */
  merge(theirs: Partial<Slip>): void {
    const { slip } = this;
    Object.assign(slip, { ...theirs, ...slip });
    if (!this.waiting) this.carrier.stop();
    if (slip.outcome || slip.queued) this.#timer.stop();
    else if (slip.uploaded && !this.#deciding) {
      const { uploaded } = slip;
      this.#deciding = true;
      this.#timer.start(takeoverMs(this.#routes), () => this.#queue(uploaded, false));
    }
    this.show();
  }

  /** The outbox has its message, from this tab or another. */
  follow(send: Send): void {
    if (this.slip.outcome) return;
    this.#send ??= send;
    if (send !== this.#send) return;
    const { outcome } = send;
    // Closing says nothing of a stored send, with which a later page goes on.
    if (outcome && !(outcome.status === "unknown" && outcome.error.code === "closed")) {
      void this.#record(() => ({ queued: true, outcome: storedOf(outcome) }));
    }
    this.merge(outcome ? { outcome: storedOf(outcome) } : {});
  }

  /** Ends it, and says `false` if it is too late for that. */
  giveUp(status: Unsent, error: SeqlineError): boolean {
    if (!this.waiting) return false;
    this.#deciding = true;
    this.carrier.stop();
    const outcome = ending(this.slip.doubtedSince ? "unknown" : status, error);
    if (!this.#locker) {
      this.merge({ outcome });
      return true;
    }
    const doubted = this.#locker.doubtedSince(this.slip.key) !== undefined;
    const unknown = ending("unknown", error);
    void this.#record((slip) => (isWaiting(slip) ? { outcome: doubted ? unknown : outcome } : undefined)).then(
      (slip) => {
        this.#deciding = false;
        // If that could not be recorded, another tab may yet send it.
        this.merge(slip ?? { outcome: this.#locker ? unknown : outcome });
      },
    );
    return true;
  }

  expireIfDue(): void {
    if (this.#msLeft <= 0) this.giveUp("expired", new SeqlineError("outbox_expired", "it expired before its upload"));
  }

  /** This tab is done with it. Unless `erased`, another tab or a later page goes on with one that is stored. */
  leave(error: SeqlineError, erased: boolean): void {
    const certain = !this.queued && !this.slip.doubtedSince && (!this.#locker || (erased && this.waiting));
    this.carrier.stop(true);
    if (erased) this.#locker = undefined;
    const outcome = this.#send?.outcome
      ? storedOf(this.#send.outcome)
      : ending(certain ? "cancelled" : "unknown", error);
    this.merge({ outcome, ...(erased && { dismissed: true }) });
  }

  /** Brings the application's side up to date. */
  show(): void {
    const view = this.#view;
    const { state } = this.carrier;
    const { outcome, uploaded, dismissed = false } = this.slip;
    const whole = this.queued || !!uploaded;
    const attempting = "progress" in state;
    const next = {
      status: outcome?.status ?? (this.queued ? "sending" : whole || attempting ? "uploading" : "pending"),
      progress: whole ? 1 : attempting ? state.progress : 0,
      error:
        state.status === "resting" ? state.error : state.status === "ready" && this.waiting ? view.error : undefined,
      durable: this.#durable,
      dismissed,
    };
    const changed = !this.#shown || Object.entries(next).some(([name, value]) => view[name as keyof Upload] !== value);
    this.#shown = true;
    Object.assign(view, next);
    if (outcome) {
      view.outcome ??= outcome.status === "sent" ? outcome : { ...outcome, error: errorFrom(outcome.error) };
      this.#resolve?.(view.outcome);
    }
    this.#events.onChange(this, changed);
  }

  get #msLeft(): number {
    return this.#routes.settings.outbox.maxAgeMs - this.#routes.clock.msSince(this.#made);
  }

  #expireLater(): void {
    this.#timer.start(Math.max(0, Math.ceil(this.#msLeft)), () =>
      this.#msLeft > 0 ? this.#expireLater() : this.expireIfDue(),
    );
  }

  async #uploaded(file: Attachment): Promise<void> {
    this.#deciding = true;
    const uploaded = { file, at: Date.now(), serverMs: this.#routes.clock.serverMs() };
    let mine = false;
    const slip = await this.#record((found) => {
      mine = isWaiting(found);
      return mine ? { uploaded } : undefined;
    });
    if (slip && !mine) {
      this.#deciding = false;
      this.merge(slip);
      return;
    }
    if (!slip) this.#locker?.doubt(this.slip.key, uploaded.serverMs);
    // Another tab takes over from one that is stopped here, or whose outbox is not stored.
    const prompt = Date.now() - uploaded.at < takeoverMs(this.#routes) && this.#client.outboxDurable;
    this.merge({ uploaded });
    this.#queue(uploaded, !this.#locker || (!!slip && prompt));
  }

  /**
   * Unless it is the `first` to do so, it counts the message as attempted since the upload ended. The server then
   * finds the earlier copy, or says that it can no longer tell; it never stores a second.
   */
  #queue({ file, at, serverMs }: Uploaded, first: boolean): void {
    const { key, id, channel, raw, doubtedSince, outcome, queued } = this.slip;
    if (outcome || queued) return;
    this.#timer.stop();
    if (!first && !this.#send && this.#locker?.endedUnsent(key)) {
      const ended = ending("unknown", new SeqlineError("outbox_expired", "it ended in another tab"));
      void this.#record(() => ({ queued: true }));
      this.merge({ queued: true, outcome: ended });
      return;
    }
    const firstSent = Math.min(
      first ? Infinity : serverMs,
      doubtedSince ? serverMs - Math.max(0, at - doubtedSince) : Infinity,
      this.#locker?.doubtedSince(key) ?? Infinity,
    );
    const data = { ...JSON.parse(raw ?? "{}"), file };
    const past = firstSent < Infinity && { firstSent, unanswered: 1 };
    const entry = { key, id, channel, raw: JSON.stringify(data), madeAt: at, unanswered: 0, ...past };
    const send = this.#client._hook.enqueue(entry, data, () => {
      if (this.#client.outboxDurable) void this.#record(() => ({ queued: true }));
    });
    this.follow(send);
  }

  /** Gives the slip as it is stored after the change, or nothing if that was not recorded. */
  async #record(decide: (slip: Slip) => Partial<Slip> | undefined): Promise<Slip | undefined> {
    try {
      const slip = await this.#locker?.change(this.slip.key, decide);
      if (slip) this.#events.post({ type: "written" });
      return slip;
    } catch (cause) {
      this.#events.onStorage(false, cause);
      return undefined;
    }
  }
}

function ending(status: Unsent, error: SeqlineError): StoredOutcome {
  return { status, error: wireErrorOf(error) };
}

function storedOf(outcome: Outcome): StoredOutcome {
  return outcome.status === "sent" ? outcome : ending(outcome.status, outcome.error);
}
