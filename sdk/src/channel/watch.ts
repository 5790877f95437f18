import type { Context } from "../context.js";
import type { Message } from "../protocol/message.js";
import { Errand } from "./errand.js";
import type { Listen } from "./listener.js";

const MOST_HELD = 200;

/** Notify, then fetch. */
export function watch(context: Context, listen: Listen, refetch: (messages: Message[]) => unknown): () => void {
  const errand = new Errand(context);
  const page: Document | undefined = globalThis.document;
  /** What no call has yet dealt with. An empty list stands for "anything may have changed". */
  let news: Message[] | undefined = [];

  const note = (older: typeof news, newer: typeof news): void => {
    if (!older || !newer) news = older ?? newer;
    else news = older[0] && newer[0] && older.length + newer.length <= MOST_HELD ? [...older, ...newer] : [];
  };

  // Not during a replay, so that all of it makes one call.
  const isDue = () => news && listener.live && !page?.hidden;

  const call = async (): Promise<void> => {
    const messages = isDue() && news;
    if (!messages) return;
    news = undefined;
    try {
      await refetch([...messages]);
    } catch (cause) {
      note(messages, news);
      throw cause;
    }
    errand.backoff.forget();
  };

  const check = (): void => {
    if (isDue()) errand.start(call, check);
  };

  const hear = (messages: Message[]): void => {
    note(news, messages);
    check();
  };

  const { listener, stop } = listen(
    {
      last: 0,
      maxBehind: MOST_HELD,
      onMessage: (message) => hear([message]),
      // This also drops what is held, of which the erased message may be one.
      onErase: () => hear([]),
      onReset: () => hear([]),
      onLive: check,
    },
    () => {
      errand.stop();
      page?.removeEventListener("visibilitychange", check);
    },
  );
  page?.addEventListener("visibilitychange", check);
  return stop;
}
