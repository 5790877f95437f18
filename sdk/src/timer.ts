/** `setTimeout` fires at once when given more than this. */
const LONGEST_DELAY_MS = 2 ** 31 - 1;

/** One timeout with an owner: starting it again replaces what was due. */
export class Timer {
  #handle: ReturnType<typeof setTimeout> | undefined;

  start(delayMs: number, onDue: () => void): void {
    this.stop();
    this.#handle =
      delayMs > LONGEST_DELAY_MS
        ? setTimeout(() => this.start(delayMs - LONGEST_DELAY_MS, onDue), LONGEST_DELAY_MS)
        : setTimeout(onDue, delayMs);
  }

  stop(): void {
    clearTimeout(this.#handle);
  }
}
