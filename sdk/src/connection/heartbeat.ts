import { Timer } from "../timer.js";

export const BEATS_TO_GIVE_UP = 2.5;
const MOST_PATIENCE = 16;

/** Notices a silent link. It outlives each link, to remember that the last ones were slow. */
export class Heartbeat {
  readonly #timer = new Timer();
  /** Multiplies the deadline. A browser sees no partial message, so a slow link looks like a dead one. */
  #patience = 1;
  #deadlineMs = Number.POSITIVE_INFINITY;
  #heardAt = 0;
  #wroteAt = 0;
  #promptSince = 0;
  #asked = false;

  start(beatMs: number, ping: () => void, onSilence: () => void): void {
    this.#deadlineMs = beatMs * BEATS_TO_GIVE_UP;
    this.#heardAt = this.#promptSince = performance.now();

    const check = (): void => {
      const now = performance.now();
      const leftMs = this.#heardAt + this.#deadlineMs * this.#patience - now;
      // A page that was frozen heard nothing because it wasn't listening: it must ask before it gives up.
      if (leftMs <= 0 && this.#asked) {
        this.#patience = Math.min(this.#patience * 2, MOST_PATIENCE);
        onSilence();
        return;
      }
      const quiet = now - this.#heardAt >= beatMs;
      this.#asked ||= quiet;
      // The server needs to hear from us even while its own ping is stuck behind a backlog.
      if (quiet || now - this.#wroteAt >= beatMs) ping();
      this.#timer.start(leftMs > 0 ? Math.min(leftMs, beatMs / 2) : beatMs, check);
    };
    check();
  }

  heard(): void {
    const now = performance.now();
    // One frame is no proof of progress: a small one may precede the large one on every new link.
    if (now - this.#heardAt > this.#deadlineMs) this.#promptSince = now;
    else if (now - this.#promptSince > this.#deadlineMs) this.#patience = 1;
    this.#heardAt = now;
    this.#asked = false;
  }

  wrote(): void {
    this.#wroteAt = performance.now();
  }

  stop(): void {
    this.#timer.stop();
    this.#deadlineMs = Number.POSITIVE_INFINITY;
  }
}
