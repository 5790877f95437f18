import { Timer } from "../timer.js";

/**
 * An event on the window, just before a client that is pausing lets go of its link. `pagehide` is too late for other
 * entries: Chromium calls the window's listeners in the order they were added, capturing or not.
 */
export const LAST_CALL = "seqline:pause";

const TICK_MS = 2000;
/** A tick this late means that the device slept, or the page was stopped without a word. */
const ASLEEP_MS = 5000;
const ASLEEP_WHILE_HIDDEN_MS = 90_000;

interface PageEvents {
  /** The network may have changed, or somebody has begun to look. */
  onWake(): void;
  /** The page is about to stop running, perhaps for good; or it runs again. */
  onPaused(paused: boolean): void;
  /** Every few seconds, or once a minute in a page that has long been hidden. */
  onTick(): void;
}

/** Follows the page's life, until the returned function is called. */
export function watchPage({ onWake, onPaused, onTick }: PageEvents): () => void {
  const timer = new Timer();
  const listening = new AbortController();
  const on = (target: EventTarget, name: string, handler: () => void): void =>
    target.addEventListener(name, handler, { signal: listening.signal });

  on(window, "online", onWake);
  on(window, "offline", onWake);
  on(document, "visibilitychange", () => document.hidden || onWake());
  on(window, "pagehide", () => onPaused(true));
  on(document, "freeze", () => onPaused(true));
  on(window, "pageshow", () => onPaused(false));
  on(document, "resume", () => onPaused(false));

  const tick = (): void => {
    const startedAt = Date.now();
    timer.start(TICK_MS, () => {
      tick();
      onTick();
      if (Date.now() - startedAt > (document.hidden ? ASLEEP_WHILE_HIDDEN_MS : ASLEEP_MS)) onWake();
    });
  };
  tick();

  return () => {
    listening.abort();
    timer.stop();
  };
}
