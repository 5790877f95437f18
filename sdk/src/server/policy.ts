import { Backoff, type BackoffSettings } from "../connection/backoff.js";
import { SeqlineError } from "../error.js";
import { settingsFrom } from "../options.js";

/** The longest delay that a timer can hold. */
const LONGEST_MS = 2 ** 31 - 1;

export interface BackendOptions {
  /** The most attempts of one call, the first included. Default 5. */
  attempts?: number;
  /** For one attempt, from connecting to the answer's last byte. Default 10 s. */
  attemptTimeoutMs?: number;
  /** For one call, with all its attempts and waits. Default 60 s. */
  deadlineMs?: number;
  backoff?: Partial<Omit<BackoffSettings, "forgetAfterMs">>;
}

/** A failed attempt. */
export interface Miss {
  error: SeqlineError;
  /** Whether it may have taken effect all the same. */
  doubtful: boolean;
  retryAfterMs?: number;
}

/** The bounds on retries. */
export class Policy {
  readonly #attempts: number;
  readonly #attemptTimeoutMs: number;
  readonly #deadlineMs: number;
  readonly #backoff: BackoffSettings;

  constructor({ attempts, attemptTimeoutMs, deadlineMs, backoff }: BackendOptions) {
    this.#attempts = positive("attempts", attempts ?? 5);
    this.#attemptTimeoutMs = positive("attemptTimeoutMs", attemptTimeoutMs ?? 10_000);
    this.#deadlineMs = Math.min(LONGEST_MS, positive("deadlineMs", deadlineMs ?? 60_000));
    this.#backoff = settingsFrom({ backoff }).backoff;
  }

  /** Makes attempts until one gives a result, or a miss that is lasting or that no time is left to mend. */
  async run<Result>(attempt: (timeoutMs: number) => Promise<{ result: Result } | Miss>): Promise<Result> {
    const backoff = new Backoff(this.#backoff);
    const endsAt = performance.now() + this.#deadlineMs;
    for (let made = 1; ; made++) {
      const leftMs = Math.max(1, endsAt - performance.now());
      const outcome = await attempt(Math.ceil(Math.min(this.#attemptTimeoutMs, leftMs)));
      if ("result" in outcome) return outcome.result;
      const delayMs = backoff.nextMs(outcome.retryAfterMs);
      if (!outcome.error.retry || made >= this.#attempts || performance.now() + delayMs >= endsAt) throw outcome.error;
      await new Promise((resolve) => setTimeout(resolve, delayMs));
    }
  }
}

export function positive(name: string, value: number): number {
  if (typeof value === "number" && value > 0) return value;
  throw new SeqlineError("bad_request", `${name} must be a number above 0, not ${String(value)}`);
}
