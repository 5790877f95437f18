/** A moment, as each of three imperfect clocks saw it. */
export interface Stamp {
  steadyMs: number;
  deviceMs: number;
  sleptMs: number;
}

/**
 * Time that survives a wrong device. The device's clock may be off or jump, the steady clock
 * (`performance.now`) may stand still during sleep, and the server's is heard only in a welcome.
 */
export class Clock {
  /** The server's time minus the steady clock. */
  #offsetMs: number | undefined;
  /** How far the server's clock has run ahead of the steady one since the first welcome. */
  #sleptMs = 0;

  sync(serverMs: number): void {
    const offsetMs = serverMs - performance.now();
    this.#sleptMs += offsetMs - (this.#offsetMs ?? offsetMs);
    this.#offsetMs = offsetMs;
  }

  /** Once synced it can only be early, which for `first_sent` is the safe side. Until then it is the device's. */
  serverMs(): number {
    return this.#offsetMs === undefined ? Date.now() : Math.floor(performance.now() + this.#offsetMs);
  }

  /** The present, or a moment before this page was loaded, of which only the device's time is known. */
  stamp(deviceMs = Date.now()): Stamp {
    return { steadyMs: performance.now() - Math.max(0, Date.now() - deviceMs), deviceMs, sleptMs: this.#sleptMs };
  }

  /** Time that the steady clock missed counts only as far as the device and the server agree on it. */
  msSince(stamp: Stamp): number {
    const steadyMs = performance.now() - stamp.steadyMs;
    const agreedMs = Math.min(Date.now() - stamp.deviceMs, steadyMs + this.#sleptMs - stamp.sleptMs);
    return Math.max(steadyMs, agreedMs);
  }
}
