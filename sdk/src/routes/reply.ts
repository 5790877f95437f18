import { SeqlineError } from "../error.js";
import type { WireError } from "../protocol/frames.js";
import { parse, waitOf } from "../server/api.js";

/** A whole HTTP response, however it was fetched. */
export interface Reply {
  status: number;
  text: string;
  retryAfter: string | null;
}

/** An error that knows how long the server wants to be left alone. */
export class Refusal extends SeqlineError {
  readonly retryAfterMs: number;

  constructor({ code, message, retry, retry_after_ms = 0 }: WireError) {
    super(code, message, { retry });
    this.retryAfterMs = retry_after_ms;
  }
}

export async function replyOf(response: Response): Promise<Reply> {
  return { status: response.status, text: await response.text(), retryAfter: response.headers.get("retry-after") };
}

/** For a reply that is not the one hoped for. A proxy's holding page can come with any status, 200 too. */
export function refusalOf({ status, text, retryAfter }: Reply): Refusal {
  const retry_after_ms = waitOf(retryAfter ?? "");
  const error = parse<{ error: WireError }>(text)?.error;
  if (typeof error?.retry === "boolean") return new Refusal({ retry_after_ms, ...error });
  if (status === 413) {
    return new Refusal({ code: "too_large", message: "a proxy refused the size: raise its limit", retry: false });
  }
  const message = `the answer was ${status}, and not Seqline's: check the URL and any proxy`;
  const retry = status < 400 || status >= 500 || status === 408 || status === 429;
  return new Refusal({ code: "bad_answer", message, retry, retry_after_ms });
}

/** Whatever isn't already explained is the network's doing. */
export function faultOf(cause: unknown): SeqlineError {
  if (cause instanceof SeqlineError) return cause;
  return new SeqlineError("disconnected", `the server can't be reached: ${cause}`, { retry: true, cause });
}

export function waitAfter(error: SeqlineError): number {
  return error instanceof Refusal ? error.retryAfterMs : 0;
}

export function noContent({ status }: Reply): true | undefined {
  return status === 204 || undefined;
}
