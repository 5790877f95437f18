import type { Seqline } from "../client.js";
import { Backoff } from "../connection/backoff.js";
import { Clock } from "../connection/clock.js";
import { Credentials } from "../connection/credentials.js";
import { SeqlineError } from "../error.js";
import { type Settings, settingsFrom } from "../options.js";
import type { ErrorFrame, Welcome } from "../protocol/frames.js";
import { parse } from "../server/api.js";
import { Timer } from "../timer.js";
import { faultOf, Refusal, type Reply, refusalOf, replyOf, waitAfter } from "./reply.js";

export interface Call<Result> {
  method: "GET" | "POST" | "DELETE";
  /** What follows `v1/`. */
  path: string;
  json?: unknown;
  /** For a call that must not be made in another user's name. */
  checksUser?: boolean;
  /** Gives `undefined` for an answer that isn't the one hoped for. */
  read(reply: Reply): Result | undefined;
}

const BAD_CREDENTIAL = ["unauthorized", "token_expired", "user_mismatch"];

/** Whether another token or cookie would mend it. */
export function isAboutCredential({ code }: SeqlineError): boolean {
  return BAD_CREDENTIAL.includes(code);
}

/** Why the client will never work again, if that is so. A refusal can be mended by `reconnect`. */
export function endOf({ state }: Seqline): SeqlineError | undefined {
  return state.status === "closed" && ["closed", "logged_out"].includes(state.reason) ? state.error : undefined;
}

const shared = new WeakMap<Seqline, Routes>();

/** The HTTP API as a client's user. It keeps a token of its own, since a tab that follows another has none. */
export class Routes {
  readonly settings: Settings;
  /** Set by `greet`. */
  readonly clock = new Clock();
  readonly #client: Seqline;
  readonly #credentials: Credentials;
  /** Each ends something that is under way, when the client ends. */
  readonly #running = new Set<(error: SeqlineError) => void>();
  #obtaining: Promise<[token: string | undefined, reused: boolean]> | undefined;
  #obtainedAt = 0;

  static of(client: Seqline): Routes {
    const routes = shared.get(client) ?? new Routes(client);
    shared.set(client, routes);
    return routes;
  }

  private constructor(client: Seqline) {
    const { options, error } = client._hook;
    this.settings = settingsFrom(options);
    this.#client = client;
    this.#credentials = new Credentials(options.token ?? undefined, this.settings.timeouts.tokenMs, error);
    client.on("state", () => {
      const end = endOf(client);
      if (!end) return;
      this.#credentials.stop();
      this.#credentials.discard();
      for (const stop of this.#running) stop(end);
    });
  }

  urlOf(path: string): string {
    return new URL(`v1/${path}`, this.#client._hook.url).href;
  }

  /** Tries again after passing faults, for `timeouts.requestMs` at most. Rejects with a `SeqlineError`. */
  async call<Result>({ method, path, json, checksUser, read }: Call<Result>): Promise<Result> {
    const { backoff: delays, timeouts } = this.settings;
    const backoff = new Backoff(delays);
    const endsAt = performance.now() + timeouts.requestMs;
    const attempt = async (token: string | undefined): Promise<Result> => {
      if (checksUser) await this.greet(token);
      const headers = { ...bearer(token), ...(json !== undefined && { "content-type": "application/json" }) };
      const reply = await this.#fetch(path, { method, headers, body: JSON.stringify(json) });
      const result = reply.status < 300 ? read(reply) : undefined;
      if (result === undefined) throw refusalOf(reply);
      return result;
    };
    for (;;) {
      try {
        return await this.withToken(attempt);
      } catch (cause) {
        const error = faultOf(cause);
        const delayMs = backoff.nextMs(waitAfter(error));
        if (!error.retry || performance.now() + delayMs >= endsAt) throw error;
        const timer = new Timer();
        await this.#untilEnd(new Promise<void>((resolve) => timer.start(delayMs, resolve))).finally(() => timer.stop());
      }
    }
  }

  /** Runs `use` with the token, and once more with a new one if a kept one is refused. */
  async withToken<Result>(use: (token: string | undefined) => Promise<Result>): Promise<Result> {
    for (let tries = 1; ; tries++) {
      const end = endOf(this.#client);
      if (end) throw end;
      const [token, reused] = await this.#untilEnd(this.#obtain());
      try {
        return await use(token);
      } catch (cause) {
        const error = faultOf(cause);
        // A newer token may have the grant. Any sender can name a forbidden file, so the backend isn't asked for each.
        const aged = performance.now() - this.#obtainedAt > this.settings.timeouts.tokenMs;
        if (!isAboutCredential(error) && !(error.code === "forbidden" && reused && aged)) throw cause;
        this.#credentials.discard();
        if (!reused || tries > 1) throw cause;
      }
    }
  }

  /** Has the server confirm that the token or cookie is this client's user's: somebody else may have signed in. */
  async greet(token: string | undefined): Promise<Welcome> {
    const hello = { type: "hello", token, user: this.#client._hook.user };
    // The query keeps a proxy that caches POSTs from replaying an answer.
    const reply = await this.#fetch(`poll?${Math.random()}`, { method: "POST", body: `${JSON.stringify(hello)}\n` });
    const frame = parse(reply.text.split("\n", 1).join()) as Welcome | ErrorFrame | undefined;
    if (frame?.type === "error") throw new Refusal(frame);
    if (frame?.type !== "welcome") throw refusalOf(reply);
    if (!frame.user) throw new SeqlineError("forbidden", "that needs a user, and this client is a guest");
    this.clock.sync(frame.time);
    return frame;
  }

  #obtain(): Promise<[string | undefined, boolean]> {
    this.#obtaining ??= new Promise<[string | undefined, boolean]>((resolve, reject) =>
      this.#credentials.obtain((token, reused) => {
        if (!reused) this.#obtainedAt = performance.now();
        resolve([token, reused]);
      }, reject),
    ).finally(() => {
      this.#obtaining = undefined;
    });
    return this.#obtaining;
  }

  async #fetch(path: string, init: RequestInit): Promise<Reply> {
    const { fetch, credentials } = this.#client._hook.options;
    const controller = new AbortController();
    const { signal } = controller;
    const timer = new Timer();
    timer.start(this.settings.timeouts.connectMs, () =>
      controller.abort(new SeqlineError("timeout", "the server did not answer in time", { retry: true })),
    );
    const request = { ...init, signal, credentials: credentials ?? undefined, redirect: "error" } as const;
    try {
      return await this.#untilEnd((fetch ?? globalThis.fetch)(this.urlOf(path), request).then(replyOf));
    } finally {
      timer.stop();
      controller.abort();
    }
  }

  #untilEnd<Result>(work: Promise<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      const end = endOf(this.#client);
      if (end) reject(end);
      this.#running.add(reject);
      work.then(resolve, reject).finally(() => this.#running.delete(reject));
    });
  }
}

export function bearer(token: string | undefined): Record<string, string> {
  return token ? { authorization: `Bearer ${token}` } : {};
}
