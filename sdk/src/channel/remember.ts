import type { Context } from "../context.js";
import type { Listen, SubscribeOptions } from "./listener.js";

/** Makes a subscription start at its remembered cursor, and keep that up to date. */
export function remembering(
  { shelf, scope }: Context,
  channel: string,
  listen: Listen,
  options: SubscribeOptions,
): [Listen, SubscribeOptions] {
  const key = `cursor-1:${JSON.stringify([scope, channel, options.remember])}`;
  const listenAndSave: Listen = (given, onStop) => {
    const subscription = listen(given, onStop);
    // The listener that only waits for a snapshot has no such option, and its cursor is not the application's.
    if (given.remember) subscription.listener.onMoved = (cursor) => shelf?.set(key, cursor);
    return subscription;
  };
  const saved = shelf?.get(key);
  // Text that is no cursor would end the subscription at every load, for good.
  return [listenAndSave, saved && /^(0|\d+-\w+)$/.test(saved) ? { ...options, after: saved } : options];
}
