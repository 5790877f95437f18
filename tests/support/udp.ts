/** A UDP relay on loopback that can drop everything, as a firewall does: without a word. */

import { createSocket, type Socket } from "node:dgram";
import { once } from "node:events";

export class UdpProxy {
  /** The port that datagrams are passed on to. */
  target = 0;
  dropping = false;
  /** How many datagrams of clients it has dropped. */
  dropped = 0;
  readonly #front = createSocket("udp4");
  /** A socket towards the server for each client's port. */
  readonly #backs = new Map<number, Socket>();

  static async start(): Promise<UdpProxy> {
    const proxy = new UdpProxy();
    proxy.#front.on("message", (datagram, { port }) => {
      if (proxy.dropping) proxy.dropped++;
      else proxy.#backOf(port).send(datagram, proxy.target, "127.0.0.1");
    });
    await once(proxy.#front.bind(0, "127.0.0.1"), "listening");
    return proxy;
  }

  get port(): number {
    return this.#front.address().port;
  }

  close(): void {
    this.dropping = true;
    for (const socket of [this.#front, ...this.#backs.values()]) socket.close();
  }

  #backOf(clientPort: number): Socket {
    const known = this.#backs.get(clientPort);
    if (known) return known;
    const back = createSocket("udp4").bind(0, "127.0.0.1");
    back.on("message", (datagram) => this.dropping || this.#front.send(datagram, clientPort, "127.0.0.1"));
    this.#backs.set(clientPort, back);
    return back;
  }
}
