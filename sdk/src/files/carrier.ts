import type { Seqline } from "../client.js";
import { Backoff } from "../connection/backoff.js";
import type { SeqlineError } from "../error.js";
import { newId } from "../protocol/names.js";
import { faultOf, waitAfter } from "../routes/reply.js";
import { isAboutCredential, Routes } from "../routes/routes.js";
import { Timer } from "../timer.js";
import type { Note } from "./notes.js";
import type { Slip } from "./slip.js";
import { transfer } from "./transfer.js";
import type { Attachment } from "./upload.js";

/** Buffers on the way hide a slow link's progress, so each stall doubles the next attempt's patience, up to this. */
const MOST_PATIENCE = 16;

type CarrierState =
  | { status: "ready" }
  | { status: "resting"; error: SeqlineError }
  | { status: "here"; attempt: string; progress: number; controller: AbortController }
  | { status: "elsewhere"; attempt: string; progress: number };

export interface CarrierEvents {
  post(note: Note): void;
  onChange(): void;
  onUploaded(file: Attachment): void;
  onRefused(error: SeqlineError): void;
  /** The bytes as the database has them, if it does. Never rejects. */
  readCopy(): Promise<Blob | undefined>;
}

/** How long a tab may be silent before another takes over its upload. */
export function takeoverMs(routes: Routes): number {
  return 3 * routes.settings.timeouts.probeMs;
}

/**
 * The attempts at one file's bytes, in this tab and in others. No promise rests on only one tab uploading: all use the
 * same idempotency key. So there is no lock for a stopped tab to keep, and one that falls silent is taken over.
 */
export class Carrier {
  state: CarrierState = { status: "ready" };
  readonly #client: Seqline;
  readonly #routes: Routes;
  readonly #slip: Slip;
  readonly #events: CarrierEvents;
  readonly #backoff: Backoff;
  readonly #timer = new Timer();
  #blob: Blob;
  #onCopy = false;
  #patience = 1;

  constructor(client: Seqline, slip: Slip, blob: Blob, events: CarrierEvents) {
    this.#client = client;
    this.#routes = Routes.of(client);
    this.#slip = slip;
    this.#blob = blob;
    this.#events = events;
    this.#backoff = new Backoff(this.#routes.settings.backoff);
  }

  start(): void {
    const controller = new AbortController();
    const state: CarrierState = { status: "here", attempt: newId(Date.now()), progress: 0, controller };
    this.#enter(state);
    this.#claim();
    transfer(this.#routes, this.#client._hook.options, {
      slip: this.#slip,
      blob: this.#blob,
      patienceMs: this.#patience * this.#routes.settings.timeouts.requestMs,
      signal: controller.signal,
      onProgress: (progress) => {
        state.progress = progress;
        this.#claim();
        this.#events.onChange();
      },
    }).then(
      (file) => this.state === state && this.#events.onUploaded(file),
      async (cause) => {
        const error = faultOf(cause);
        // A `File` is only a reference to the disk, which the user may have changed since it was stored.
        const copy = error.code === "unreadable" && !this.#onCopy && (await this.#events.readCopy());
        if (this.state !== state) return;
        if (copy) this.#turnTo(copy);
        else this.#failed(error);
      },
    );
    this.#events.onChange();
  }

  hear(note: Exclude<Note, { type: "written" }>): void {
    const { state } = this;
    if (note.type === "release") {
      if (state.status === "elsewhere" && state.attempt === note.attempt) this.#become({ status: "ready" });
    } else if ("attempt" in state && state.attempt < note.attempt) {
      // Said again from this handler, since a hidden page's timers may be a minute late.
      this.#claim();
    } else {
      this.#become({ status: "elsewhere", attempt: note.attempt, progress: note.progress }, takeoverMs(this.#routes));
    }
  }

  /** Skips the wait after a fault that a new link may have mended. */
  wake(): void {
    if (this.state.status === "resting" && !waitAfter(this.state.error)) this.#become({ status: "ready" });
  }

  /** With `release`, other tabs take over at once. */
  stop(release?: boolean): void {
    const { state } = this;
    this.#enter({ status: "ready" });
    if (release && state.status === "here") {
      this.#events.post({ type: "release", key: this.#slip.key, attempt: state.attempt });
    }
  }

  #claim(): void {
    if (this.state.status !== "here") return;
    const { attempt, progress } = this.state;
    this.#events.post({ type: "claim", key: this.#slip.key, attempt, progress });
    this.#timer.start(this.#routes.settings.timeouts.probeMs, () => this.#claim());
  }

  #turnTo(copy: Blob): void {
    this.#blob = copy;
    this.#onCopy = true;
    this.#become({ status: "ready" });
  }

  #failed(error: SeqlineError): void {
    // Like a send, it waits for its own user's next token.
    if (!error.retry && !isAboutCredential(error)) {
      this.#events.onRefused(error);
      return;
    }
    if (error.code === "timeout") this.#patience = Math.min(2 * this.#patience, MOST_PATIENCE);
    this.#become({ status: "resting", error }, this.#backoff.nextMs(waitAfter(error)));
  }

  #become(state: CarrierState, forMs?: number): void {
    this.#enter(state);
    if (forMs !== undefined) this.#timer.start(forMs, () => this.#become({ status: "ready" }));
    this.#events.onChange();
  }

  #enter(state: CarrierState): void {
    const earlier = this.state;
    this.state = state;
    this.#timer.stop();
    if (earlier.status === "here") earlier.controller.abort();
  }
}
