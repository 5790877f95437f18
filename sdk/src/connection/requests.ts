import { type Answer, isWhole } from "../protocol/frames.js";
import { Timer } from "../timer.js";

export interface Waiter<Expected = Answer> {
  timeoutMs: number;
  /** Called for each frame of the answer, even after `onOverdue`, and never once the link has ended. */
  onAnswer(answer: Expected): void;
  /** The time is up, and the server has shown that the request isn't merely still on its way. */
  onOverdue?(): void;
}

/**
 * The requests of one link that await an answer. A late one is overdue only after a ping has made the
 * round trip behind it: asking again any sooner would pile copies onto a link that is already slow.
 */
export class Requests {
  readonly #ping: () => void;
  readonly #waiting = new Map<number, { waiter: Waiter; timer: Timer }>();
  readonly #late = new Set<Waiter>();
  readonly #probeTimer = new Timer();
  #lastRef = 0;

  constructor(ping: () => void) {
    this.#ping = ping;
  }

  /** Gives the `ref` to send the request with. */
  add(waiter: Waiter): number {
    const timer = new Timer();
    timer.start(waiter.timeoutMs, () => {
      this.#late.add(waiter);
      if (this.#late.size === 1) this.#probe(waiter.timeoutMs);
    });
    this.#waiting.set(++this.#lastRef, { waiter, timer });
    return this.#lastRef;
  }

  answer(ref: number, answer: Answer): void {
    const request = this.#waiting.get(ref);
    if (!request) return;
    if (isWhole(answer)) {
      this.#waiting.delete(ref);
      this.#late.delete(request.waiter);
      request.timer.stop();
    }
    request.waiter.onAnswer(answer);
  }

  ponged(): void {
    for (const waiter of this.#late) {
      this.#late.delete(waiter);
      waiter.onOverdue?.();
    }
  }

  stop(): void {
    for (const { timer } of this.#waiting.values()) timer.stop();
    this.#waiting.clear();
    this.#late.clear();
    this.#probeTimer.stop();
  }

  #probe(everyMs: number): void {
    if (this.#late.size === 0) return;
    this.#probeTimer.start(everyMs, () => this.#probe(everyMs));
    this.#ping();
  }
}
