/** `/v1/stream` and `/v1/poll` in front of the scripted server. Each request is a short connection on a wire. */

import type { ScriptedServer } from "./server.js";

const HOLD_MS = 25_000;

export type Route = "stream" | "poll";

export interface Posted {
  route: Route;
  body: string;
  signal: AbortSignal;
}

export class Gateway {
  readonly requests: Posted[] = [];
  /** Answers in the server's place, as a proxy might. */
  intercept: (request: Posted) => Response | Promise<Response> | undefined = () => undefined;

  constructor(readonly server: ScriptedServer) {}

  /** The requests that the client hasn't let go of. */
  get open(): Posted[] {
    return this.requests.filter(({ signal }) => !signal.aborted);
  }

  readonly fetch = async (url: string, { body, signal }: RequestInit): Promise<Response> => {
    const request = { route: url.includes("/v1/stream") ? "stream" : "poll", body, signal } as Posted;
    this.requests.push(request);
    return this.intercept(request) ?? this.#serve(url, request);
  };

  #serve(url: string, { route, body, signal }: Posted): Response {
    const wire = new this.server.WebSocket(url);
    const { peer, heartbeatMs } = this.server;
    const idle =
      route === "stream"
        ? setInterval(() => wire.push({ type: "ping" }), heartbeatMs)
        : setTimeout(() => wire.hangUp(1000), HOLD_MS);
    for (const line of body.trim().split("\n")) wire.send(line);
    if (route === "poll") wire.up.carry(() => peer.subscriptions.size === 0 && wire.hangUp(1000));

    const start = (stream: ReadableStreamDefaultController): void => {
      const end = (fault?: unknown): void => {
        if (!wire.onclose) return;
        clearTimeout(idle);
        wire.onmessage = wire.onclose = null;
        wire.close();
        if (fault) stream.error(fault);
        else stream.close();
      };
      wire.onclose = ({ code }) => end(code === 1006 && new TypeError("the link broke"));
      signal.addEventListener("abort", () => end(signal.reason));
      wire.onmessage = ({ data }) => {
        stream.enqueue(new TextEncoder().encode(route === "stream" ? `data: ${data}\n\n` : `${data}\n`));
        if (route === "poll" && /"type":"(message|error)"|"reset"/.test(data)) wire.hangUp(1000);
      };
    };
    return new Response(new ReadableStream({ start }));
  }
}
