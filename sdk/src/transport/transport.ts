/** A transport carries frames, in order, and to the rest of the SDK each looks like a socket. */

import type { ClientFrame, Hello, ServerFrame } from "../protocol/frames.js";

export type TransportName = "websocket" | "sse" | "poll" | "webtransport";

interface PipeEvents {
  /** Without a frame, it is just a sign of life. */
  onFrame(frame?: ServerFrame): void;
  /** The last event. `refused` means "don't come back as you are". */
  onClose(why: string, refused?: boolean): void;
}

export interface Pipe {
  /** May be called once a frame has arrived. A `ping` tests the whole link, whatever that costs. */
  write(frame: ClientFrame): void;
  /** Stands in for the heartbeat's pings, on a pipe that has a cheaper way to know that it is alive. */
  beat?(): void;
  /** Lets go at once, without waiting for the other side. No event follows. */
  close(): void;
}

/** Opens one pipe and says `hello` on it. No event fires before it returns. */
export type Transport = (hello: Hello, events: PipeEvents) => Pipe;

/**
 * Opens a pipe over whichever transport gets through. A `welcome` that comes with a change of `transport`
 * starts the conversation anew: earlier subscriptions are gone, and earlier requests get no answer.
 */
export type Dialer = (hello: Hello, events: PipeEvents) => Required<Pipe> & { transport: TransportName };
