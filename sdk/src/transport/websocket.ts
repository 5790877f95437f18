import { decode, encode } from "../protocol/codec.js";
import type { Transport } from "./transport.js";

/** Each runtime has its own event types; `never` admits them all. */
type Handler = ((event: never) => void) | null;

/** The part of the WebSocket API that browsers and the `ws` package share. */
export type WebSocketClass = new (
  url: string,
) => {
  onopen: Handler;
  onmessage: Handler;
  onclose: Handler;
  onerror: Handler;
  send(text: string): void;
  close(code?: number): void;
  terminate?(): void;
};

export function webSocketTransport(base: URL, Socket: WebSocketClass): Transport {
  return (hello, events) => {
    const socket = new Socket(new URL("v1/ws", base).href.replace(/^http/, "ws"));
    socket.onopen = () => socket.send(encode(hello));
    socket.onmessage = ({ data }: { data: unknown }) => events.onFrame(decode(String(data)));
    socket.onclose = ({ code }: { code: number }) =>
      events.onClose(`closed with code ${code}`, code >= 4400 && code < 4500);
    // A close follows every error, but `ws` throws an error that has no handler.
    socket.onerror = () => {};
    return {
      write: (frame) => socket.send(encode(frame)),
      close() {
        socket.onopen = socket.onmessage = socket.onclose = null;
        socket.close(1000);
        // `ws` would keep the process alive for a close handshake that a dead link never finishes.
        socket.terminate?.();
      },
    };
  };
}
