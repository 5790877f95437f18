import { BEATS_TO_GIVE_UP } from "../connection/heartbeat.js";
import { byteLength, encode } from "../protocol/codec.js";
import type { ClientFrame, Hello, ServerFrame } from "../protocol/frames.js";
import { exchange, type Fetch } from "./exchange.js";
import { isEnding } from "./lines.js";
import { Subscriptions } from "./subscriptions.js";
import type { Transport } from "./transport.js";

const PING = '{"type":"ping"}';
const ONE_TOO_MANY = {
  type: "error",
  code: "too_many_subscriptions",
  message: "past limits.subscriptions",
  retry: false,
} as const;
/** An upload shows no progress, so it gets the deadline once more for each this many bytes. */
const BYTES_PER_DEADLINE = 16_384;

/**
 * SSE or long-poll, as two requests at most, of which the server remembers nothing. The uplink takes the client's
 * frames in order, one request at a time. The downlink resumes the subscriptions from their cursors, so it can
 * be dropped and opened again at any moment.
 */
export function httpTransport(base: URL, fetch: Fetch, route: "stream" | "poll"): Transport {
  return (hello, events) => {
    const subscriptions = new Subscriptions();
    const queue: string[] = [];
    let welcomed: Hello | undefined;
    let roomBytes = 0;
    let mostSubscriptions = 0;
    let deadlineMs = Number.POSITIVE_INFINITY;
    let closed = false;
    /** Each aborts its request, and is set while that is under way. */
    let uplink: (() => void) | undefined;
    let downlink: (() => void) | undefined;

    const post = (
      path: string,
      lines: string[],
      deadlines: number,
      onFrame: typeof events.onFrame,
      done: () => void,
    ) => {
      const said = hello;
      return exchange(fetch, new URL(`v1/${path}`, base), [encode(said), ...lines], {
        patienceMs: () => deadlineMs * deadlines,
        onFrame(frame) {
          if (frame?.type === "welcome") {
            // Every request is welcomed, but the client asked only once for each token.
            if (said !== hello || said === welcomed) return;
            welcomed = said;
            // The name takes room in every later request.
            hello.user ??= frame.user ?? undefined;
            deadlineMs = frame.heartbeat_ms * BEATS_TO_GIVE_UP;
            roomBytes = frame.limits.frame_bytes -= byteLength(encode(said)) + 2;
            mostSubscriptions = frame.limits.subscriptions;
            events.onFrame(frame);
          } else if (isEnding(frame)) {
            events.onFrame(frame);
            if (!closed) events.onClose(frame.message, !frame.retry);
          } else onFrame(frame);
        },
        onEnd(fault) {
          if (fault || path === "stream") return events.onClose(fault ?? "the stream has ended");
          done();
          flush();
        },
      });
    };

    /** The next `flush` opens another, so that all changes until then share it. */
    const dropDownlink = (): void => {
      downlink?.();
      downlink = undefined;
    };

    const answered = (frame?: ServerFrame): void => {
      if (frame?.type === "subscribed") {
        // The uplink's server can't count the others, and the downlink's would refuse whichever it came to last.
        if (subscriptions.placed.length >= mostSubscriptions) frame = { ...frame, ...ONE_TOO_MANY };
        else if (subscriptions.place(frame)) dropDownlink();
      }
      // A subscription lives for a moment on the uplink too, but what it brings there comes again on the downlink.
      if (!/message|reset|signal|presence/.test(frame?.type as string)) events.onFrame(frame);
    };

    const flush = (): void => {
      if (closed) return;
      if (!uplink && queue[0]) {
        let count = 0;
        let bytes = 0;
        for (const line of queue) {
          bytes += byteLength(line) + 1;
          if (count > 0 && bytes > roomBytes) break;
          count++;
        }
        const lines = queue.splice(0, count);
        // A pong proves only the uplink. A downlink that is new needs no proof.
        if (lines.includes(PING)) dropDownlink();
        const deadlines = 1 + Math.min(15, lines.join().length / BYTES_PER_DEADLINE);
        uplink = post("poll", lines, deadlines, answered, () => {
          uplink = undefined;
        });
      }
      const placed = downlink ? [] : subscriptions.placed;
      if (route === "stream" || placed[0]) {
        const delivered = (frame?: ServerFrame): void => events.onFrame(frame && subscriptions.follow(frame));
        downlink ??= post(route, placed.map(encode), 1, delivered, dropDownlink);
      }
    };

    const write = (frame: ClientFrame): void => {
      if (frame.type === "auth") {
        hello = { ...hello, token: frame.token };
        queue.push(PING);
      } else if (frame.type === "subscribe") {
        // Asked on the uplink, it keeps its place ahead of a later publish, and its answer is never held back.
        subscriptions.byChannel.set(frame.channel, frame);
        queue.push(`${encode(frame)}\n${encode({ type: "unsubscribe", channel: frame.channel })}`);
      } else if (frame.type === "unsubscribe") {
        if (subscriptions.byChannel.delete(frame.channel)) dropDownlink();
      } else if (frame.type !== "pong") queue.push(encode(frame));
      queueMicrotask(flush);
    };

    // A stream must bring its own welcome, since that is what a buffering proxy holds back.
    if (route === "poll") queue.push(PING);
    flush();
    return {
      write,
      // A request that is under way has a deadline of its own.
      beat: () => (uplink || downlink ? events.onFrame() : write({ type: "ping" })),
      close() {
        closed = true;
        uplink?.();
        downlink?.();
      },
    };
  };
}
