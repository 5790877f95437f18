import type { Member } from "../protocol/frames.js";
import { Timer } from "../timer.js";

/** A state that this client has set, which it stands by until another of the user's clients sets a newer one. */
export class OwnState {
  readonly #write: (state: unknown) => void;
  readonly #timer = new Timer();
  /** As JSON, which also keeps it from the application's later changes. */
  #text: string | undefined;
  /** `sent` lasts until the list shows it. Before that, another state on the list is an older one. */
  #status: "sent" | "shown" | "replaced" = "sent";

  constructor(write: (state: unknown) => void) {
    this.#write = write;
  }

  set(state: unknown): void {
    this.#text = JSON.stringify(state) ?? "null";
    this.#status = "sent";
    this.send();
  }

  /** The server forgets the state of a user who has left, and a client can't tell whether it was away that long. */
  send(): void {
    this.stop();
    if (this.#text === undefined || this.#status === "replaced") return;
    this.#status = "sent";
    this.#write(JSON.parse(this.#text));
  }

  /** Takes the user's own entry on the list. */
  see({ state = null }: Member): void {
    if (JSON.stringify(state) === this.#text) this.#status = "shown";
    else if (this.#status === "shown") this.#status = "replaced";
  }

  /** Something in the channel was refused for now, and nothing says whether it was this. */
  sendAgainIn(delayMs: number): void {
    if (this.#status === "sent") this.#timer.start(delayMs, () => this.send());
  }

  stop(): void {
    this.#timer.stop();
  }
}
