import { setMaxListeners } from "node:events";
import { setTimeout as delay } from "node:timers/promises";

const POLL_MS = 10;

/** A run's time. Every wait throws once the signal aborts, which is what bounds the run. */
export class Clock {
  readonly #signal: AbortSignal;
  readonly #startedAt = performance.now();

  constructor(signal: AbortSignal) {
    setMaxListeners(0, signal);
    this.#signal = signal;
  }

  get nowMs(): number {
    return performance.now() - this.#startedAt;
  }

  sleep(ms: number): Promise<void> {
    return delay(ms, undefined, { signal: this.#signal });
  }

  async reach(atMs: number): Promise<void> {
    if (atMs > this.nowMs) await this.sleep(atMs - this.nowMs);
  }

  async until(done: () => unknown): Promise<void> {
    while (!done()) await this.sleep(POLL_MS);
  }
}
