/** A TCP proxy that breaks links the way networks do. */

import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { setTimeout as delay, setImmediate as nextTurn } from "node:timers/promises";

const SLOW_PIECE_BYTES = 1024;

/** One direction of a link. Its end travels in order behind its bytes, as on a real network. */
class Flow {
  /** All bytes that have entered, passed on or not. */
  entered = 0;
  bytesPerSecond = Number.POSITIVE_INFINITY;
  /** How long bytes that enter from now on take to arrive. */
  latencyMs = 0;
  /** Whether each byte travels in a packet of its own. */
  byteByByte = false;
  readonly #from: Socket;
  readonly #to: Socket;
  #gate: Promise<void> | undefined;
  #openGate = (): void => {};
  #carried: Promise<unknown> = Promise.resolve();

  constructor(from: Socket, to: Socket) {
    this.#from = from;
    this.#to = to;
    from.on("data", (chunk: Buffer) => {
      this.entered += chunk.length;
      const arrival = this.latencyMs > 0 ? delay(this.latencyMs) : undefined;
      this.#carry(async () => {
        await arrival;
        await this.#write(chunk);
      });
    });
    for (const event of ["end", "close"]) from.on(event, () => this.#carry(() => to.end()));
    from.on("error", () => {});
  }

  /** Keeps what enters from now on, until `release`. The sender notices nothing. */
  hold(): void {
    this.#gate ??= new Promise((open) => {
      this.#openGate = open;
    });
  }

  /** Stops reading, so that the sender's socket fills up, until `release`. */
  block(): void {
    this.#from.pause();
  }

  release(): void {
    this.#gate = undefined;
    this.#openGate();
    this.#from.resume();
  }

  /** Resolves when this text next enters. Only the server's frames are readable: a client's are masked. */
  sees(text: string): Promise<void> {
    return new Promise((resolve) => this.#from.on("data", (chunk: Buffer) => chunk.includes(text) && resolve()));
  }

  #carry(step: () => unknown): void {
    const gate = this.#gate;
    this.#carried = this.#carried.then(() => gate).then(step);
  }

  async #write(chunk: Buffer): Promise<void> {
    const slow = Number.isFinite(this.bytesPerSecond);
    const pieceBytes = slow ? SLOW_PIECE_BYTES : chunk.length;
    for (let at = 0; at < chunk.length && this.#to.writable; ) {
      const piece = chunk.subarray(at, at + (this.byteByByte ? 1 : pieceBytes));
      this.#to.write(piece);
      at += piece.length;
      if (slow) await delay((1000 * piece.length) / this.bytesPerSecond);
      else if (this.byteByByte) await nextTurn();
    }
  }
}

export class ProxiedLink {
  readonly up: Flow;
  readonly down: Flow;

  constructor(
    readonly clientSide: Socket,
    readonly serverSide: Socket,
  ) {
    this.up = new Flow(clientSide, serverSide);
    this.down = new Flow(serverSide, clientSide);
  }

  /** Whether neither end has hung up. */
  get open(): boolean {
    return this.clientSide.readable && this.serverSide.readable;
  }

  silence(): void {
    this.up.hold();
    this.down.hold();
  }

  cut(): void {
    this.clientSide.destroy();
    this.serverSide.destroy();
  }
}

export class FaultProxy {
  readonly links: ProxiedLink[] = [];
  /** Sees each new link before any of its bytes pass. */
  onLink: (link: ProxiedLink) => void = () => {};
  readonly #listener = createServer({ allowHalfOpen: true, noDelay: true });

  /** `route` gives the port for each new link, or nothing to turn the client away. */
  static async start(route: () => number | undefined): Promise<FaultProxy> {
    const proxy = new FaultProxy();
    proxy.#listener.on("connection", (clientSide) => {
      const port = route();
      if (port === undefined) return void clientSide.destroy();
      const serverSide = connect({ host: "127.0.0.1", port, allowHalfOpen: true, noDelay: true });
      const link = new ProxiedLink(clientSide, serverSide);
      proxy.links.push(link);
      proxy.onLink(link);
    });
    await once(proxy.#listener.listen(0, "127.0.0.1"), "listening");
    return proxy;
  }

  get url(): string {
    return `http://127.0.0.1:${(this.#listener.address() as AddressInfo).port}`;
  }

  /** The newest link. */
  get link(): ProxiedLink {
    const link = this.links.at(-1);
    if (!link) throw new Error("nobody has connected");
    return link;
  }

  goOffline(): void {
    this.onLink = (link) => link.cut();
    for (const link of this.links) link.cut();
  }

  goOnline(): void {
    this.onLink = () => {};
  }

  close(): void {
    this.goOffline();
    this.#listener.close();
  }
}
