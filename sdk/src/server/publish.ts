import { SeqlineError } from "../error.js";
import { errorFrom, type WireError } from "../protocol/frames.js";
import { newId } from "../protocol/names.js";
import { type Api, parse } from "./api.js";
import type { Miss, Policy } from "./policy.js";

/** A push for those of `users` who have no visible page. Readers of the channel never see it. */
export interface Notify {
  /** 1,000 at most. */
  users: readonly string[];
  title: string;
  /** Cut if the push would be too large. */
  body?: string;
  /** The page that a click opens, which may be relative to the service worker's scope. */
  url?: string;
}

export interface Publish<Data = unknown> {
  data: Data;
  /** The idempotency key, made up when absent. One from your own records makes a repeat safe after a restart too. */
  id?: string;
  /** Speaks for a user. */
  from?: string;
  /** Only with the API key. */
  notify?: Notify;
}

/** Proof that a message is stored. */
export interface Receipt {
  id: string;
  seq: number;
  cursor: string;
  /** When it was first stored, in Unix milliseconds. */
  time: number;
  /** Whether an earlier attempt or call had already stored it. */
  duplicate: boolean;
}

/** Any error but `unconfirmed` means that the call did not store that message. */
export type PublishResult = (Receipt & { error?: undefined }) | { id: string; error: SeqlineError };

export type Addressed<Data = unknown> = Publish<Data> & { channel: string };

type WireResult = Receipt | { error: WireError };

interface Item {
  id: string;
  /** Written once, so that every attempt is the same whatever the caller does to its data. */
  text: string;
  /** Whether an attempt may have stored it without saying so. */
  doubtful: boolean;
  result?: PublishResult;
}

/** Sends, in order, whatever has no lasting answer yet. Rejects only if no message has one, and none is in doubt. */
export async function publish(api: Api, policy: Policy, messages: readonly Addressed[]): Promise<PublishResult[]> {
  const items = messages.map(itemOf);
  const gaveUp = await policy.run((timeoutMs) => attempt(api, items, timeoutMs)).catch((error: SeqlineError) => error);
  if (gaveUp && !items.some(({ result, doubtful }) => result || doubtful)) throw gaveUp;
  return items.map(({ id, result, doubtful }) => {
    // Only giving up leaves a message without a result.
    const cause = gaveUp as SeqlineError;
    return result ?? { id, error: doubtful ? unconfirmed(id, cause) : cause };
  });
}

async function attempt(api: Api, items: Item[], timeoutMs: number): Promise<{ result: undefined } | Miss> {
  const open = items.filter(({ result }) => !result);
  if (open.length === 0) return { result: undefined };
  const body = `{"messages":[${open.map(({ text }) => text).join()}]}`;
  const read = (text: string): WireResult[] | undefined => {
    const results = parse<{ results: WireResult[] }>(text)?.results;
    return Array.isArray(results) && results.length === open.length ? results : undefined;
  };
  const answer = await api.attempt({ method: "POST", path: "publish", body, read }, timeoutMs);
  if (!("result" in answer)) {
    for (const item of open) item.doubtful ||= answer.doubtful;
    return answer;
  }

  let miss: Required<Miss> | undefined;
  for (const [at, item] of open.entries()) {
    const result = answer.result[at] as WireResult;
    if (!("error" in result)) {
      item.result = result;
    } else if (!result.error.retry) {
      item.result = { id: item.id, error: errorFrom(result.error) };
    } else {
      // The store may have failed after the write landed.
      item.doubtful ||= result.error.code === "store_unavailable";
      const retryAfterMs = Math.max(miss?.retryAfterMs ?? 0, result.error.retry_after_ms ?? 0);
      miss = { error: miss?.error ?? errorFrom(result.error), doubtful: item.doubtful, retryAfterMs };
    }
  }
  return miss ?? { result: undefined };
}

function itemOf({ channel, data, from, notify, id: given }: Addressed): Item {
  const id = given ?? newId(Date.now());
  try {
    const raw = JSON.stringify(data);
    if (raw === undefined) throw new TypeError(`it is ${typeof data}`);
    const envelope = JSON.stringify({ channel, id, from, notify: notify ?? undefined });
    return { id, text: `${envelope.slice(0, -1)},"data":${raw}}`, doubtful: false };
  } catch (cause) {
    throw new SeqlineError("bad_request", `the data for ${channel} can't be written as JSON: ${cause}`, { cause });
  }
}

function unconfirmed(id: string, cause: SeqlineError): SeqlineError {
  const message = `the message may be stored, so publish it again only with its id, ${id}: ${cause.message}`;
  return new SeqlineError("unconfirmed", message, { retry: cause.retry, cause });
}
