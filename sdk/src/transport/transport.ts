/** A transport carries the text of frames, in order, and knows nothing of what they mean. */

export interface TransportEvents {
  /** Frames may be written from now on. */
  onOpen(): void;
  onText(text: string): void;
  /** The last event. `code` is a close code of the protocol, or anything else for a broken link. */
  onClose(code: number): void;
}

export interface Pipe {
  write(text: string): void;
  /** Lets go at once, without waiting for the other side. No event follows. */
  close(): void;
}

/** Opens one pipe. No event fires before it returns. */
export type Transport = (events: TransportEvents) => Pipe;
