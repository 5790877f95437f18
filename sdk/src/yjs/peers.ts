import {
  type Awareness,
  applyAwarenessUpdate,
  encodeAwarenessUpdate,
  removeAwarenessStates,
} from "y-protocols/awareness";
import { quietly } from "../error.js";
import { fromBase64, toBase64 } from "../protocol/base64.js";
import { LAST_CALL } from "../tabs/page.js";
import { Timer } from "../timer.js";

/** A dragged selection changes far more often than a user may signal. */
const GAP_MS = 50;
/** Signals may be dropped, most of all while a long poll is only being opened, so the greeting is said twice. */
const GREET_AGAIN_MS = 1000;

/** Awareness as signals, in the form that the server translates for stock clients. */
export class Peers {
  readonly #awareness: Awareness;
  readonly #signal: (data: unknown) => void;
  readonly #gap = new Timer();
  readonly #greeting = new Timer();
  readonly #listening = new AbortController();
  #toldAt = -GAP_MS;

  constructor(awareness: Awareness, signal: (data: unknown) => void) {
    this.#awareness = awareness;
    this.#signal = signal;
    awareness.on("update", this.#updated);
    globalThis.addEventListener?.(LAST_CALL, () => this.#sayFarewell(), { signal: this.#listening.signal });
  }

  arrive(): void {
    const greet = (): void => {
      this.#renew();
      this.#signal({ query: true });
    };
    greet();
    this.#greeting.start(GREET_AGAIN_MS, greet);
  }

  /** Any reader may have sent this, so it may be anything. */
  hear(data: unknown): void {
    const { query, awareness } = Object(data);
    if (query === true) this.#renew();
    if (typeof awareness !== "string") return;
    quietly(() => applyAwarenessUpdate(this.#awareness, fromBase64(awareness), this));
  }

  /** Without a link, where the others were is no longer where they are. */
  forgetOthers(): void {
    const { meta, clientID } = this.#awareness;
    const others = [...meta.keys()].filter((id) => id !== clientID);
    removeAwarenessStates(this.#awareness, others, this);
    // A stock client's answer to the next greeting has the clock that was last heard, and would count as old.
    for (const id of others) meta.delete(id);
  }

  stop(): void {
    this.#sayFarewell();
    this.#awareness.off("update", this.#updated);
    this.#listening.abort();
    this.#greeting.stop();
    this.forgetOthers();
  }

  readonly #updated = (changes: Record<string, number[]>): void => {
    if (!Object.values(changes).flat().includes(this.#awareness.clientID)) return;
    const waitMs = this.#toldAt + GAP_MS - performance.now();
    if (waitMs > 0) this.#gap.start(waitMs, () => this.#tell());
    else this.#tell();
  };

  /** Moves the clock on, so that the state is news even to those who have dropped it. */
  #renew(): void {
    const state = this.#awareness.getLocalState();
    if (state) this.#awareness.setLocalState(state);
  }

  #sayFarewell(): void {
    this.#tell(new Map());
  }

  #tell(states = this.#awareness.states): void {
    this.#gap.stop();
    this.#toldAt = performance.now();
    this.#signal({ awareness: toBase64(encodeAwarenessUpdate(this.#awareness, [this.#awareness.clientID], states)) });
  }
}
