import type { Context } from "../context.js";
import type { Listen, SubscribeOptions } from "./listener.js";

/** Makes a subscription start at its remembered cursor, and keep that up to date. */
export function remembering(
  { shelf, scope }: Context,
  channel: string,
  listen: Listen,
  options: SubscribeOptions,
): [Listen, SubscribeOptions] {
  // With the mark in its key, a cursor saved by a tab that had yet to hear of a logout is never gone on from.
  const mark = shelf?.get("logout");
  const key = `cursor-1:${JSON.stringify([scope, channel, options.remember, mark])}`;
  const listenAndSave: Listen = (given, onStop) => {
    const subscription = listen(given, onStop);
    // The listener that only waits for a snapshot has no such option, and its cursor is not the application's.
    if (given.remember)
      subscription.listener.onMoved = (cursor) => shelf?.get("logout") === mark && shelf?.set(key, cursor);
    return subscription;
  };
  const saved = shelf?.get(key);
  // Text that is no cursor would end the subscription at every load, for good.
  return [listenAndSave, saved && /^(0|\d+-\w+)$/.test(saved) ? { ...options, after: saved } : options];
}
