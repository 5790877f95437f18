import type { ServerFrame } from "../protocol/frames.js";
import { Timer } from "../timer.js";
import { readLines } from "./lines.js";

export type Fetch = (url: string, init: RequestInit) => Promise<Response>;

interface ExchangeEvents {
  /** How long the response may be silent from now on. */
  patienceMs(): number;
  onFrame(frame?: ServerFrame): void;
  /** The last event. Without a `fault`, the server's response has ended in good order. */
  onEnd(fault?: string): void;
}

/** Passes on the error in a response that has failed, if it is the server's own and would hold on any transport. */
export async function readRefusal(response: Response, onFrame: (frame: ServerFrame) => void): Promise<void> {
  const error = (await response.json().catch(() => undefined))?.error;
  // A proxy's error has no `retry`, and a route that is missing speaks against this transport alone.
  if (typeof error?.retry === "boolean" && response.status !== 404) onFrame({ ...error, type: "error" });
}

/** One HTTP request: lines of frames out, frames back. No event follows a call of the returned function. */
export function exchange(fetch: Fetch, url: URL, lines: string[], events: ExchangeEvents): () => void {
  const controller = new AbortController();
  const { signal } = controller;
  const timer = new Timer();
  let welcomed = false;

  const abort = (): void => {
    timer.stop();
    controller.abort();
  };
  const end = (fault?: string): void => {
    if (signal.aborted) return;
    abort();
    events.onEnd(fault);
  };
  const onFrame = (frame?: ServerFrame): void => {
    welcomed ||= frame?.type === "welcome";
    if (!signal.aborted) events.onFrame(frame);
    if (!frame) watch();
  };
  const watch = (): void => {
    if (!signal.aborted) timer.start(events.patienceMs(), () => end("the server has gone silent"));
  };
  const run = async (): Promise<string | undefined> => {
    // A text body needs no preflight. The query keeps even a proxy that caches POSTs from replaying an answer.
    const response = await fetch(`${url}?${Math.random()}`, { method: "POST", body: `${lines.join("\n")}\n`, signal });
    await (response.ok ? readLines(response.body as ReadableStream, onFrame) : readRefusal(response, onFrame));
    return welcomed ? undefined : `status ${response.status}, and no welcome`;
  };

  watch();
  run().then(end, (cause) => end(String(cause)));
  return abort;
}
