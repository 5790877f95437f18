/** `setTimeout` fires at once when given more than this. */
const LONGEST_DELAY_MS = 2 ** 31 - 1;

const running = new Map<Timer, [dueAt: number, onDue: () => void]>();

/** A hidden page's timers may be a minute late. This runs those that are due, when something else has woken it. */
export function runDueTimers(): void {
  const now = performance.now();
  for (const timer of [...running.keys()]) {
    const [dueAt = Infinity, onDue] = running.get(timer) ?? [];
    if (dueAt <= now) onDue?.();
  }
}

/** One timeout with an owner: starting it again replaces what was due. */
export class Timer {
  #handle: ReturnType<typeof setTimeout> | undefined;

  start(delayMs: number, onDue: () => void): void {
    const stepMs = Math.min(delayMs, LONGEST_DELAY_MS);
    const fire = (): void => {
      this.stop();
      if (delayMs > stepMs) this.start(delayMs - stepMs, onDue);
      else onDue();
    };
    this.stop();
    this.#handle = setTimeout(fire, stepMs);
    running.set(this, [performance.now() + stepMs, fire]);
  }

  stop(): void {
    clearTimeout(this.#handle);
    running.delete(this);
  }
}
