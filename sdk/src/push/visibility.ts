import type { Seqline } from "../client.js";
import { Backoff, type BackoffSettings } from "../connection/backoff.js";
import { newId } from "../protocol/names.js";
import { LAST_CALL } from "../tabs/page.js";
import { Timer } from "../timer.js";

const REPORTS_PER_LEASE = 3;

/** Tells the server while this page is in view, so that it holds back pushes, until the returned function is called. */
export function reportVisibility(client: Seqline, delays: BackoffSettings): () => void {
  const page = newId(Date.now());
  const timer = new Timer();
  const backoff = new Backoff(delays);
  const listening = new AbortController();
  /** Tags the report whose answer is awaited. Set while the server may believe that the page is visible. */
  let latest: object | undefined;

  const withdraw = (): void => {
    timer.stop();
    // Only at this moment: said any later, it would claim that the page has shown what came meanwhile.
    if (latest) client._hook.send({ type: "visibility", page, visible: false });
    latest = undefined;
  };

  const report = (): void => {
    const { user, send } = client._hook;
    if (document.hidden) {
      withdraw();
      return;
    }
    timer.stop();
    const own = client.state.status === "connected" && user !== undefined ? {} : undefined;
    latest = own;
    if (!own) return;
    send({ type: "visibility", page, visible: true }, (answer) => {
      if (latest !== own) return;
      if (answer?.type === "visibility") {
        backoff.forget();
        timer.start(answer.lease_ms / REPORTS_PER_LEASE, report);
      } else if (answer?.type !== "error") report();
      else if (answer.retry) timer.start(backoff.nextMs(answer.retry_after_ms), report);
    });
  };

  const { signal } = listening;
  document.addEventListener("visibilitychange", report, { signal });
  addEventListener(LAST_CALL, withdraw, { signal });
  const stopWatching = client.on("state", report);
  report();

  return () => {
    withdraw();
    listening.abort();
    stopWatching();
  };
}
