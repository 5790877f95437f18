/** A server with WebTransport, and a way for Node, which has none, to use Chromium's. */

import type { JSHandle, Page } from "puppeteer-core";
import { onTestFinished, vi } from "vitest";
import { freePort } from "./redis.js";
import { network } from "./scene.js";
import type { ServerOptions } from "./server.js";
import { UdpProxy } from "./udp.js";

/** As `network`, with WebTransport on and behind a proxy of its own. */
export async function fullNetwork(options: ServerOptions = {}) {
  const udp = await UdpProxy.start();
  onTestFinished(() => udp.close());
  udp.target = await freePort();
  const env = {
    SEQLINE_WEBTRANSPORT_LISTEN: `127.0.0.1:${udp.target}`,
    SEQLINE_WEBTRANSPORT_URL: `https://127.0.0.1:${udp.port}/v1/wt`,
    ...options.env,
  };
  return { udp, ...(await network({ ...options, env })) };
}

/** Until the test ends, the global `WebTransport` opens real sessions in `page` and relays their one stream. */
export function borrowWebTransport(page: Page): void {
  class Borrowed {
    readonly ready: Promise<void>;
    readonly closed: Promise<unknown>;
    /** Only the stream is relayed, so no signal is small enough, and one that the server sends this way is lost. */
    readonly datagrams = { maxDatagramSize: 0, readable: new ReadableStream() };
    readonly #session: Promise<JSHandle<WebTransport>>;

    constructor(url: string, { serverCertificateHashes = [] }: WebTransportOptions) {
      const hashes = serverCertificateHashes.map(({ value }) => [...(value as Uint8Array)]);
      this.#session = page.evaluateHandle(
        (url, hashes) => {
          const pinned = hashes.map((bytes) => ({ algorithm: "sha-256", value: Uint8Array.from(bytes) }));
          return new WebTransport(url, { serverCertificateHashes: pinned });
        },
        url,
        hashes,
      );
      this.ready = this.#session.then((handle) => handle.evaluate((session) => session.ready));
      this.closed = this.#session.then((handle) => handle.evaluate((session) => session.closed));
    }

    async createBidirectionalStream() {
      const ends = await (await this.#session).evaluateHandle(async (session) => {
        const { readable, writable } = await session.createBidirectionalStream();
        return { reader: readable.pipeThrough(new TextDecoderStream()).getReader(), writer: writable.getWriter() };
      });
      const pull = async (stream: ReadableStreamDefaultController): Promise<void> => {
        const { done, value } = await ends.evaluate(({ reader }) => reader.read());
        if (done) stream.close();
        else stream.enqueue(Buffer.from(value));
      };
      const write = (bytes: Uint8Array): Promise<void> =>
        ends.evaluate(({ writer }, text) => writer.write(new TextEncoder().encode(text)), `${Buffer.from(bytes)}`);
      return { readable: new ReadableStream({ pull }, { highWaterMark: 0 }), writable: new WritableStream({ write }) };
    }

    close(): void {
      // The page may have gone first.
      this.#session.then((handle) => handle.evaluate((session) => session.close())).catch(() => {});
    }
  }
  vi.stubGlobal("WebTransport", Borrowed);
  onTestFinished(() => void vi.unstubAllGlobals());
}
