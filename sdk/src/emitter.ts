import { guard, type SeqlineError } from "./error.js";

type Handlers<Events> = { [Name in keyof Events]?: Set<(event: Events[Name]) => void> };

/** Typed events whose handlers cannot break the code that emits them. */
export class Emitter<Events extends { error: SeqlineError }> {
  #handlers: Handlers<Events> = {};

  on<Name extends keyof Events>(name: Name, handler: (event: Events[Name]) => void): () => void {
    const handlers = this.#handlers[name] ?? new Set();
    this.#handlers[name] = handlers.add(handler);
    return () => void handlers.delete(handler);
  }

  emit<Name extends keyof Events>(name: Name, event: Events[Name]): void {
    // Reporting an error handler's own failure to it would never end.
    const report = name === "error" ? console.error : this.report;
    for (const handler of [...(this.#handlers[name] ?? [])]) guard(report, () => handler(event));
  }

  /** Emits `error`, or logs it when nobody listens, so that no error is silent. */
  readonly report = (error: SeqlineError): void => {
    if (this.#handlers.error?.size) this.emit("error", error);
    else console.error(error);
  };

  clear(): void {
    this.#handlers = {};
  }
}
