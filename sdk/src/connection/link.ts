import { decode, encode } from "../protocol/codec.js";
import type {
  AnswerTo,
  ClientFrame,
  Delivery,
  Limits,
  Request,
  ServerFrame,
  Welcome,
  WireError,
} from "../protocol/frames.js";
import type { Pipe, Transport } from "../transport/transport.js";
import type { Heartbeat } from "./heartbeat.js";
import { Requests, type Waiter } from "./requests.js";

export interface LinkEvents {
  /** Answers `hello`, and later each `auth`. */
  onWelcome(welcome: Welcome): void;
  onDelivery(delivery: Delivery): void;
  /** The last event. `refused` means "don't come back as you are". */
  onLost(cause: WireError, refused: boolean): void;
}

export function passingFault(code: string, message: string): WireError {
  return { code, message, retry: true };
}

/** One conversation with the server, from `hello` to its end. Once closed it says nothing more. */
export class Link {
  /** What the server allows. Nothing but `hello` is written before its welcome fills these in. */
  limits: Limits = { message_bytes: 0, frame_bytes: 0, batch_messages: 0 };
  readonly #events: LinkEvents;
  readonly #heartbeat: Heartbeat;
  readonly #pipe: Pipe;
  readonly #ping = (): void => this.write({ type: "ping" });
  readonly #requests = new Requests(this.#ping);
  /** An error that answers no request explains the close that follows it. */
  #lastWords: WireError | undefined;

  constructor(transport: Transport, hello: ClientFrame, heartbeat: Heartbeat, events: LinkEvents) {
    this.#events = events;
    this.#heartbeat = heartbeat;
    this.#pipe = transport({
      onOpen: () => this.write(hello),
      onText: (text) => {
        heartbeat.heard();
        const frame = decode(text);
        if (frame) this.#handle(frame);
      },
      onClose: (code) => {
        const cause = this.#lastWords ?? passingFault("disconnected", `the connection closed with code ${code}`);
        events.onLost(cause, code >= 4400 && code < 4500);
      },
    });
  }

  write(frame: ClientFrame): void {
    this.#heartbeat.wrote();
    this.#pipe.write(encode(frame));
  }

  /** Answers come by callback, because a promise would let later frames overtake them. */
  request<Asked extends Request>(request: Asked, waiter: Waiter<AnswerTo<Asked>>): void {
    this.write({ ...request, ref: this.#requests.add(waiter as Waiter) });
  }

  close(): void {
    this.#pipe.close();
    this.#requests.stop();
    this.#heartbeat.stop();
  }

  #handle(frame: ServerFrame): void {
    this.#lastWords = frame.type === "error" && frame.ref === undefined ? frame : undefined;
    switch (frame.type) {
      case "welcome":
        this.limits = frame.limits;
        this.#heartbeat.start(frame.heartbeat_ms, this.#ping, () =>
          this.#events.onLost(passingFault("timeout", "the server has gone silent"), false),
        );
        this.#events.onWelcome(frame);
        break;
      case "ping":
        // Answered here and not on a timer, which a hidden page runs only once a minute.
        this.write({ type: "pong" });
        break;
      case "pong":
        this.#requests.ponged();
        break;
      case "message":
      case "reset":
      case "unsubscribed":
        this.#events.onDelivery(frame);
        break;
      case "subscribed":
      case "ack":
      case "page":
      case "error":
        if (frame.ref !== undefined) this.#requests.answer(frame.ref, frame);
    }
  }
}
