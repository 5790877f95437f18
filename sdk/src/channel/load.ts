import type { Context } from "../context.js";
import { Errand } from "./errand.js";
import type { Listen, SubscribeOptions, Subscription } from "./listener.js";

/**
 * Snapshot plus delta, as two listeners in turn: a deaf one that knows the head while the snapshot
 * loads, then the application's, which starts at that head. The channel itself holds what lies between.
 */
export function subscribeWithLoad(context: Context, listen: Listen, options: SubscribeOptions): () => void {
  const errand = new Errand(context);
  let current: Subscription;

  const become = (next: SubscribeOptions): void => {
    const previous: Subscription | undefined = current;
    // With `last`, even 0, a reset goes on at the head and never at the floor.
    const subscription = listen({ ...next, last: 0 }, () => current === subscription && errand.stop());
    current = subscription;
    // Only now, so that the wire subscription outlives the change.
    previous?.stop();
  };

  const load = async (): Promise<string | undefined> => {
    const head = current.listener.cursor;
    return (await options.load?.())?.cursor ?? head;
  };

  const hold = (delayMs?: number): void =>
    become({ onLive: () => errand.start(load, follow, delayMs), onReset() {}, onEnd: options.onEnd });

  const follow = (after?: string): void =>
    become({
      ...options,
      after,
      onLive() {
        errand.backoff.forget();
        return options.onLive?.();
      },
      onReset(reset) {
        // A snapshot may name a dead cursor every time, and a restored backup resets every client at once.
        hold(errand.backoff.nextMs());
        return options.onReset?.(reset);
      },
    });

  if (options.after) follow(options.after);
  else hold();
  return () => current.stop();
}
