import type { ClientFrame, ServerFrame, Subscribed } from "../protocol/frames.js";

type Subscribe = ClientFrame & { type: "subscribe" };

/** What a socket's server would remember: the subscriptions, and how far each has been delivered. */
export class Subscriptions {
  /** A frame with a `ref` awaits its answer. One without is placed, and resumes the subscription. */
  readonly byChannel = new Map<string | undefined, Subscribe>();

  get placed(): Subscribe[] {
    return [...this.byChannel.values()].filter(({ ref }) => !ref);
  }

  /** Takes the answer to the client's own `subscribe`, and says whether that one is still wanted. */
  place({ channel, cursor, ref }: Subscribed & { ref?: number }): boolean {
    const asked = this.byChannel.get(channel);
    if (!asked || asked.ref !== ref) return false;
    // Once subscribed, a reader may be behind by its first load too.
    const max_behind = asked.max_behind === undefined ? undefined : asked.max_behind + (asked.last ?? 0);
    // No list has the version "0", so the downlink begins with the whole of it.
    this.byChannel.set(channel, { type: "subscribe", channel, after: cursor, max_behind, presence: "0" });
    return true;
  }

  /** Takes a frame of a response that resumed the placed subscriptions, and gives what a socket would have said. */
  follow(frame: ServerFrame): ServerFrame | undefined {
    if (!("channel" in frame)) return frame;
    const subscription = this.byChannel.get(frame.channel);
    if (!subscription || subscription.ref || (frame.type === "subscribed" && !frame.reset)) return undefined;
    if (frame.type === "message") subscription.after = frame.cursor;
    if (frame.type === "presence") subscription.presence = frame.version;
    if (frame.type !== "subscribed" && frame.type !== "reset" && frame.type !== "error") return frame;

    const { channel } = subscription;
    this.byChannel.delete(channel);
    // A reset makes the client subscribe again, which is also the cure for a passing fault.
    if (frame.type === "error" && !frame.retry) return { type: "unsubscribed", channel, reason: frame.code };
    return { type: "reset", channel };
  }
}
