import type { Seqline } from "../client.js";
import { quietly, SeqlineError } from "../error.js";
import type { Send } from "../outbox/send.js";
import { endOf, Routes } from "../routes/routes.js";
import { watchPage } from "../tabs/page.js";
import { Locker } from "./locker.js";
import type { Note } from "./notes.js";
import { Parcel, type ParcelEvents } from "./parcel.js";
import { isSpent, type Slip } from "./slip.js";
import { tooLarge } from "./transfer.js";
import type { Upload } from "./upload.js";

/** On HTTP/1.1 a browser opens six connections to a host, and the link needs up to two of them. */
const MOST_AT_ONCE = 2;
const MOST_FINISHED = 1000;

export interface Bounds {
  maxUploads: number;
  maxBytes: number;
}

/** The uploads that this tab knows of, bounded in number and size. Each channel's go one at a time, oldest first. */
export class Depot {
  readonly #client: Seqline;
  readonly #routes: Routes;
  readonly #bounds: Bounds;
  readonly #events: ParcelEvents;
  readonly #parcels = new Map<string, Parcel>();
  /** Keys that are not to be loaded again, though the database may be behind, or may have failed to record their end. */
  readonly #finished = new Set<string>();
  readonly #stops: (() => void)[];
  /** Like `#notes`, only in a page, and once the user is known. */
  #locker: Locker | undefined;
  #notes: BroadcastChannel | undefined;
  #storageWorks = true;
  #paused = false;
  #flushing = false;
  #closed: SeqlineError | undefined;

  constructor(client: Seqline, bounds: Bounds, onChange: (upload: Upload) => void) {
    this.#client = client;
    this.#routes = Routes.of(client);
    this.#bounds = bounds;
    this.#events = {
      post: (note) => this.#notes?.postMessage(note),
      onChange: (parcel, shown) => {
        const { key, outcome, dismissed } = parcel.slip;
        if (outcome && (dismissed || parcel.queued)) this.#finish(key);
        this.#flushSoon();
        if (shown) onChange(parcel.upload);
      },
      onRetry: (parcel, send) => this.#retry(parcel, send),
      onStorage: (worked, cause) => this.#noteStorage(worked, cause),
    };
    this.#stops = [client.on("state", () => this.#stateChanged()), client.on("send", (send) => this.#hearOf(send))];
    this.#stateChanged();
  }

  /** With a `refusal` it fails at once, and is not stored. */
  admit(slip: Slip, blob: Blob, refusal?: SeqlineError): Upload {
    const known = this.#parcels.get(slip.key);
    if (known) return known.upload;
    refusal ??= this.#refusal(blob);
    const parcel = this.#track(slip, blob);
    if (refusal) parcel.giveUp("failed", refusal);
    else if (this.#locker) void parcel.store(this.#locker);
    parcel.show();
    this.#makeRoom();
    return parcel.upload;
  }

  pending(channel: string): Upload[] {
    return this.#held.map(({ upload }) => upload).filter((upload) => upload.channel === channel && !upload.dismissed);
  }

  close(error: SeqlineError): void {
    if (this.#closed) return;
    this.#closed = error;
    for (const stop of this.#stops) stop();
    for (const parcel of [...this.#parcels.values()]) parcel.leave(error, error.code === "logged_out");
    this.#leaveTabs();
  }

  /** Those that are not the outbox's, oldest first. */
  get #held(): Parcel[] {
    return [...this.#parcels.values()].filter(({ queued }) => !queued).sort((a, b) => a.slip.madeAt - b.slip.madeAt);
  }

  #track(slip: Slip, blob: Blob): Parcel {
    const parcel = new Parcel(this.#client, slip, blob, this.#events);
    this.#parcels.set(slip.key, parcel);
    return parcel;
  }

  #finish(key: string): void {
    this.#parcels.delete(key);
    const [oldest = ""] = this.#finished.add(key);
    if (this.#finished.size > MOST_FINISHED) this.#finished.delete(oldest);
  }

  #refusal(blob: Blob): SeqlineError | undefined {
    const { state, _hook: hook } = this.#client;
    const { maxUploads, maxBytes } = this.#bounds;
    const waiting = this.#held.filter(({ slip }) => !slip.outcome);
    const lasting = this.#closed ?? (state.status === "closed" ? state.error : tooLarge(blob, hook.limits?.file_bytes));
    if (lasting) return lasting;
    if (blob.size > maxBytes) return new SeqlineError("too_large", `${blob.size} bytes is past maxBytes, ${maxBytes}`);
    if (waiting.length < maxUploads && bytesOf(waiting) + blob.size <= maxBytes) return undefined;
    return new SeqlineError("outbox_full", `${waiting.length} files are waiting`, { retry: true });
  }

  /** Those that have ended badly have bounds of their own, past which the oldest goes. */
  #makeRoom(): void {
    const { maxUploads, maxBytes } = this.#bounds;
    const troubled = this.#held.filter(({ slip }) => slip.outcome);
    while (troubled.length > maxUploads || bytesOf(troubled.filter(({ stored }) => stored)) > maxBytes) {
      troubled.shift()?.upload.dismiss();
    }
  }

  #retry({ slip, upload }: Parcel, send: Send | undefined): Upload {
    // Every tab arrives at the same key, as the outbox does, so that two of them retrying make one upload.
    const [root, retries = 0] = slip.key.split(".");
    const key = `${root}.${Number(retries) + 1}`;
    const { scope, channel, name, raw } = slip;
    const past = upload.status === "unknown" && { id: slip.id, doubtedSince: slip.doubtedSince ?? slip.madeAt };
    const next: Slip = { key, id: send?.id ?? key, scope, channel, name, raw, madeAt: Date.now(), ...past };
    upload.dismiss();
    // Nothing was kept of what was wrong with it, so it would now pass.
    const refusal = upload.outcome?.status === "failed" && upload.outcome.error;
    if (!send) return this.admit(next, upload.blob, refusal && refusal.code === "bad_request" ? refusal : undefined);
    const parcel = this.#track(next, upload.blob);
    parcel.follow(send);
    return parcel.upload;
  }

  #hearOf(send: Send): void {
    for (const parcel of [...this.#parcels.values()]) {
      if (parcel.slip.id === send.id && parcel.slip.channel === send.channel) parcel.follow(send);
    }
  }

  #stateChanged(): void {
    const { state, _hook: hook } = this.#client;
    const end = endOf(this.#client);
    if (end) {
      this.close(end);
      return;
    }
    if (hook.prefix && !this.#locker) this.#attach(hook.prefix);
    for (const parcel of this.#held) {
      if (state.status === "connected") parcel.carrier.wake();
      if (state.status !== "closed") continue;
      // What is stored can wait for another tab's token, or for a later one.
      if (!parcel.stored) parcel.giveUp("failed", state.error);
      parcel.carrier.stop(true);
      parcel.show();
    }
    this.#flushSoon();
  }

  #attach(prefix: string): void {
    this.#locker = new Locker(prefix, this.#routes.settings.timeouts.storeMs);
    for (const parcel of this.#held) if (parcel.waiting) void parcel.store(this.#locker);
    this.#stops.push(
      watchPage({
        onWake: () => this.#load(),
        onPaused: (paused) => this.#setPaused(paused),
        // Notes are only hints: a tab may die before it has posted one.
        onTick: () => this.#parcels.size > 0 && this.#load(),
      }),
    );
    this.#joinTabs();
  }

  /** An open channel would keep the page out of the back-forward cache. */
  #setPaused(paused: boolean): void {
    if (paused === this.#paused) return;
    this.#paused = paused;
    if (paused) this.#leaveTabs();
    else this.#joinTabs();
  }

  #joinTabs(): void {
    this.#notes = new BroadcastChannel(`${this.#client._hook.prefix}files-1:${this.#routes.settings.scope}`);
    this.#notes.onmessage = ({ data: note }: MessageEvent<Note>) => {
      if (note.type === "written") return this.#load();
      const parcel = this.#parcels.get(note.key);
      return parcel?.waiting && parcel.carrier.hear(note);
    };
    void this.#load();
    this.#flushSoon();
  }

  #leaveTabs(): void {
    for (const { carrier } of this.#parcels.values()) carrier.stop(true);
    this.#notes?.close();
    this.#notes = undefined;
  }

  /** Learns what earlier pages and other tabs have stored. */
  async #load(): Promise<void> {
    const locker = this.#locker;
    if (!locker || this.#paused) return;
    const { scope } = this.#routes.settings;
    const isNew = (slip: Slip): boolean =>
      slip.scope === scope && !isSpent(slip) && !this.#parcels.has(slip.key) && !this.#finished.has(slip.key);
    const all = await locker.read(isNew).catch((cause) => this.#noteStorage(false, cause));
    if (!all) return;
    const missing = new Map(this.#parcels);
    for (const [slip, blob] of all.sort(([a], [b]) => a.madeAt - b.madeAt)) {
      // A handler may have closed the client.
      if (this.#closed) return;
      missing.delete(slip.key);
      if (blob && isNew(slip)) this.#adopt(locker, slip, blob);
      else this.#parcels.get(slip.key)?.found(locker, slip);
    }
    for (const parcel of missing.values()) parcel.missed();
    this.#makeRoom();
  }

  #adopt(locker: Locker, slip: Slip, blob: Blob): void {
    const parcel = this.#track(slip, blob);
    parcel.found(locker, slip);
    const sends = quietly(() => this.#client.channel(slip.channel).pending());
    const send = sends?.find(({ id }) => id === slip.id);
    if (send) parcel.follow(send);
  }

  #noteStorage(worked: boolean, cause?: unknown): void {
    const news = this.#storageWorks && !worked && !this.#closed;
    this.#storageWorks = worked;
    if (news)
      this.#client._hook.error(new SeqlineError("not_durable", `IndexedDB can't keep files: ${cause}`, { cause }));
  }

  #flushSoon(): void {
    if (this.#flushing) return;
    this.#flushing = true;
    queueMicrotask(() => {
      this.#flushing = false;
      this.#flush();
    });
  }

  #flush(): void {
    const unfinished = this.#held.filter(({ slip }) => !slip.outcome);
    let free = MOST_AT_ONCE - unfinished.filter(({ carrier }) => carrier.state.status === "here").length;
    const channels = new Set<string>();
    for (const parcel of unfinished) {
      if (this.#closed || this.#paused || this.#client.state.status !== "connected") return;
      if (channels.has(parcel.slip.channel)) continue;
      channels.add(parcel.slip.channel);
      // The device may have slept through the upload's own timer.
      parcel.expireIfDue();
      if (parcel.waiting && parcel.carrier.state.status === "ready" && free-- > 0) parcel.carrier.start();
    }
  }
}

function bytesOf(parcels: Parcel[]): number {
  return parcels.reduce((sum, { upload }) => sum + upload.blob.size, 0);
}
