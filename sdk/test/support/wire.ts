/** One direction of a wire: in order, a millisecond late, and able to stall. */
class Direction {
  #stalled = false;
  readonly #queue: (() => void)[] = [];

  carry(arrive: () => void): void {
    this.#queue.push(arrive);
    this.#drainSoon();
  }

  stall(): void {
    this.#stalled = true;
  }

  resume(): void {
    this.#stalled = false;
    this.#drainSoon();
  }

  #drainSoon(): void {
    setTimeout(() => {
      while (!this.#stalled && this.#queue.length > 0) this.#queue.shift()?.();
    }, 1);
  }
}

/** An in-memory WebSocket. The client holds it as a socket, and the test as the network in between. */
export class Wire {
  onopen: (() => void) | null = null;
  onmessage: ((event: { data: string }) => void) | null = null;
  onclose: ((event: { code: number }) => void) | null = null;
  onerror = null;

  readonly up = new Direction();
  readonly down = new Direction();
  readonly openedAt = performance.now();
  closedByClient = false;
  serverEnd = { onText: (_text: string): void => {}, onClose: (): void => {} };

  constructor(readonly url: string) {
    this.down.carry(() => this.onopen?.());
  }

  send(text: string): void {
    this.up.carry(() => this.serverEnd.onText(text));
  }

  close(): void {
    this.closedByClient = true;
    this.up.carry(() => this.serverEnd.onClose());
  }

  push(frame: object | string): void {
    const data = typeof frame === "string" ? frame : JSON.stringify(frame);
    this.down.carry(() => this.onmessage?.({ data }));
  }

  hangUp(code: number): void {
    this.down.carry(() => this.onclose?.({ code }));
  }

  /** Breaks the link under the client. What it wrote may still reach the server. */
  cut(): void {
    this.onclose?.({ code: 1006 });
  }

  silence(): void {
    this.up.stall();
    this.down.stall();
  }

  resume(): void {
    this.up.resume();
    this.down.resume();
  }
}
