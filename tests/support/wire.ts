/** A WebSocket without the SDK, for tests of the frames themselves. It is closed when the test ends. */

import { once } from "node:events";
import { expect, onTestFinished } from "vitest";
import { WebSocket } from "ws";

export interface Frame {
  type: string;
  [field: string]: unknown;
}

export class Wire {
  /** All that has come, but for pings. */
  readonly frames: Frame[] = [];
  /** `atMs` is on the clock of `performance.now`. */
  readonly closed: Promise<{ code: number; atMs: number }>;
  readonly #socket: WebSocket;
  #refs = 0;

  private constructor(url: string) {
    this.#socket = new WebSocket(`${url.replace("http", "ws")}/v1/ws`);
    this.#socket.on("message", (text) => {
      const frame: Frame = JSON.parse(`${text}`);
      if (frame.type === "ping") this.send({ type: "pong" });
      else this.frames.push(frame);
    });
    this.#socket.on("error", () => {});
    this.closed = new Promise((resolve) =>
      this.#socket.on("close", (code) => resolve({ code, atMs: performance.now() })),
    );
    onTestFinished(() => this.cut());
  }

  /** Says `hello`, and waits for the first frame: a `welcome`, or a refusal. */
  static async open({ url }: { url: string }, token?: string): Promise<Wire> {
    const wire = new Wire(url);
    const answered = once(wire.#socket, "message");
    wire.#socket.on("open", () => wire.send({ type: "hello", token }));
    await answered;
    return wire;
  }

  get open(): boolean {
    return this.#socket.readyState === WebSocket.OPEN;
  }

  send(frame: Frame): void {
    this.#socket.send(JSON.stringify(frame));
  }

  async ask(frame: Frame): Promise<Frame> {
    const ref = ++this.#refs;
    const answer = () => this.frames.find((frame) => frame.ref === ref);
    this.send({ ...frame, ref });
    await expect.poll(answer).toBeDefined();
    return answer() as Frame;
  }

  /** Goes without a word. */
  cut(): void {
    this.#socket.terminate();
  }
}
