import { type Report, SeqlineError } from "../error.js";
import { Timer } from "../timer.js";

export type TokenSource = string | (() => string | Promise<string>);

const RENEW_AHEAD_MS = 60_000;
/** Keeps a callback that fails, or returns the same token, from being called in a tight loop. */
const SHORTEST_RENEWAL_MS = 500;

/**
 * Gets tokens from the application and renews them in time. It never reads a token's `exp`:
 * the server says how long one lasts, and refuses one that ran out while the device slept.
 */
export class Credentials {
  readonly #source: TokenSource | undefined;
  readonly #timeoutMs: number;
  readonly #report: Report;
  readonly #timer = new Timer();
  /** Kept between links, so that a restart of the server doesn't send every client to the backend. */
  #kept: { token: string; renewAt: number } | undefined;
  /** Tags the call of the source that is awaited, so that a late answer is ignored. */
  #call: object | undefined;

  constructor(source: TokenSource | undefined, timeoutMs: number, report: Report) {
    this.#source = source;
    this.#timeoutMs = timeoutMs;
    this.#report = report;
  }

  /** Without a token the credential is the browser's cookie, which may be another by the next attempt. */
  get renewable(): boolean {
    return typeof this.#source !== "string";
  }

  /** Finds the token for a `hello`. `reused` says that a newer one could be had. */
  obtain(onToken: (token: string | undefined, reused: boolean) => void, onFailure: Report): void {
    if (typeof this.#source !== "function") onToken(this.#source, false);
    else if (this.#kept && performance.now() < this.#kept.renewAt) onToken(this.#kept.token, true);
    else this.#fetch((token) => onToken(token, false), onFailure);
  }

  /** Fetches the next token before the present one expires, trying again for as long as it lasts. */
  renew(expiresInMs: number, onToken: (token: string) => void): void {
    if (!this.#kept) return;
    const expiresAt = performance.now() + expiresInMs;
    const delayMs = Math.max(expiresInMs - RENEW_AHEAD_MS, expiresInMs / 2, SHORTEST_RENEWAL_MS);
    this.#kept.renewAt = Math.min(expiresAt, performance.now() + delayMs);
    this.#timer.start(delayMs, () => this.#fetch(onToken, () => this.renew(expiresAt - performance.now(), onToken)));
  }

  discard(): void {
    this.#kept = undefined;
  }

  stop(): void {
    this.#call = undefined;
    this.#timer.stop();
  }

  async #fetch(onToken: (token: string) => void, onFailure: Report): Promise<void> {
    const call = {};
    this.#call = call;
    const fail = (message: string, cause?: unknown): void => {
      if (this.#call !== call) return;
      this.stop();
      const error = new SeqlineError("token_failed", `the token callback ${message}`, { retry: true, cause });
      onFailure(error);
      this.#report(error);
    };
    this.#timer.start(this.#timeoutMs, () => fail("did not answer in time"));

    let answer: unknown;
    try {
      answer = await Promise.resolve().then(this.#source as () => unknown);
    } catch (cause) {
      return fail("threw", cause);
    }
    const token = typeof answer === "string" && answer.trim();
    // The server would refuse a proxy's error page, and a passing fault would close the client.
    if (!token || /[\s<]/.test(token)) return fail("gave no token: check response.ok");
    if (this.#call !== call) return;
    this.stop();
    this.#kept = { token, renewAt: Number.POSITIVE_INFINITY };
    onToken(token);
  }
}
