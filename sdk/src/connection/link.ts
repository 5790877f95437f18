import type {
  Answer,
  AnswerTo,
  ClientFrame,
  Delivery,
  Hello,
  Limits,
  Request,
  ServerFrame,
  Welcome,
  WireError,
} from "../protocol/frames.js";
import { Timer } from "../timer.js";
import { isEnding } from "../transport/lines.js";
import type { Dialer, TransportName } from "../transport/transport.js";
import type { Heartbeat } from "./heartbeat.js";
import { Requests, type Waiter } from "./requests.js";

interface LinkEvents {
  /** Answers `hello`, and later each `auth`. With another `transport` than before, all must be asked again. */
  onWelcome(welcome: Welcome): void;
  onDelivery(delivery: Delivery): void;
  /** The last event. `refused` means "don't come back as you are". */
  onLost(cause: WireError, refused?: boolean): void;
}

export function passingFault(code: string, message: string): WireError {
  return { code, message, retry: true };
}

/** One conversation with the server, from `hello` to its end. Once closed it says nothing more. */
export class Link {
  /** What the server allows. Nothing but `hello` is written before its welcome fills these in. */
  limits!: Limits;
  /** What carried the latest welcome. */
  transport!: TransportName;
  readonly #events: LinkEvents;
  readonly #heartbeat: Heartbeat;
  readonly #pipe: ReturnType<Dialer>;
  readonly #requests = new Requests(() => this.write({ type: "ping" }));
  readonly #beat = (): void => {
    this.#heartbeat.wrote();
    this.#pipe.beat();
  };
  readonly #probeTimer = new Timer();
  readonly #silent = (): void => this.#events.onLost(passingFault("timeout", "the server has gone silent"));
  /** An error that is about no request and no channel explains the close that follows it. */
  #lastWords: WireError | undefined;

  constructor(dial: Dialer, hello: Hello, heartbeat: Heartbeat, events: LinkEvents) {
    this.#events = events;
    this.#heartbeat = heartbeat;
    heartbeat.wrote();
    this.#pipe = dial(hello, {
      onFrame: (frame) => {
        heartbeat.heard();
        if (frame) this.#handle(frame);
      },
      onClose: (why, refused) => events.onLost(this.#lastWords ?? passingFault("disconnected", why), refused),
    });
  }

  write(frame: ClientFrame): void {
    this.#heartbeat.wrote();
    this.#pipe.write(frame);
  }

  /** Answers come by callback, because a promise would let later frames overtake them. */
  request<Asked extends Request>(request: Asked, waiter: Waiter<AnswerTo<Asked>>): void {
    this.write({ ...request, ref: this.#requests.add(waiter as Waiter) });
  }

  /** Gives the link up unless the server shows within `withinMs` that it is alive. */
  probe(withinMs: number): void {
    this.#probeTimer.start(withinMs, this.#silent);
    this.write({ type: "ping" });
  }

  close(): void {
    this.#probeTimer.stop();
    this.#pipe.close();
    this.#requests.stop();
    this.#heartbeat.stop();
  }

  #handle(frame: ServerFrame): void {
    this.#probeTimer.stop();
    this.#lastWords = isEnding(frame) ? frame : undefined;
    switch (frame.type) {
      case "welcome":
        if (this.transport !== this.#pipe.transport) this.#requests.stop();
        this.transport = this.#pipe.transport;
        this.limits = frame.limits;
        this.#heartbeat.start(frame.heartbeat_ms, this.#beat, this.#silent);
        this.#events.onWelcome(frame);
        break;
      case "ping":
        // Answered here and not on a timer, which a hidden page runs only once a minute.
        this.write({ type: "pong" });
        break;
      case "pong":
        this.#requests.ponged();
        break;
      default:
        // One tab's subscription replaces that of all, so it is news to the others.
        if (!frame.ref || frame.type === "subscribed") this.#events.onDelivery(frame as Delivery);
        if (frame.ref) this.#requests.answer(frame.ref, frame as Answer);
    }
  }
}
