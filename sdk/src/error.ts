/** The one error type of the SDK, whether the server or the client found the fault. */
export class SeqlineError extends Error {
  override readonly name = "SeqlineError";
  /** A stable name for the cause, such as `forbidden`. */
  readonly code: string;
  /** Whether the fault is a passing one, so that the same request may work later. */
  readonly retry: boolean;

  constructor(code: string, message: string, details: { retry?: boolean; cause?: unknown } = {}) {
    super(message, details);
    this.code = code;
    this.retry = details.retry ?? false;
  }
}

/** Hands an error that has no caller to the application. */
export type Report = (error: SeqlineError) => void;

/** Calls the application's code so that a throw or a rejection is reported and stops nothing. */
export function guard(report: Report, call: () => unknown): void {
  const fail = (cause: unknown): void => report(new SeqlineError("handler_failed", "a handler threw", { cause }));
  try {
    const result = call();
    if (result instanceof Promise) result.catch(fail);
  } catch (cause) {
    fail(cause);
  }
}

/** Gives `undefined` in place of a throw, for calls whose failure needs no explanation. */
export function quietly<Value>(call: () => Value): Value | undefined {
  try {
    return call();
  } catch {
    return undefined;
  }
}
