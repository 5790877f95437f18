import type { Channel } from "../channel/channel.js";
import type { HookedOptions } from "../hook.js";

/** Signals wait for a replay to end, so a long one is skipped. */
const MOST_REPLAYED = 200;

/** Subscribes for what happens now, and has no use for what was missed. */
export function attend(channel: Channel, handlers: HookedOptions): () => void {
  return channel.subscribe({ last: 0, maxBehind: MOST_REPLAYED, onReset() {}, ...handlers });
}
