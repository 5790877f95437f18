import { SeqlineError } from "../error.js";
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

export function webSocketTransport(base: URL, Socket: WebSocketClass | undefined = globalThis.WebSocket): Transport {
  if (!Socket) throw new SeqlineError("no_websocket", "there is no global WebSocket: pass the WebSocket option");
  const url = new URL("v1/ws", base).href.replace(/^http/, "ws");

  return (events) => {
    const socket = new Socket(url);
    socket.onopen = () => events.onOpen();
    socket.onmessage = ({ data }: { data: unknown }) => events.onText(String(data));
    socket.onclose = ({ code }: { code: number }) => events.onClose(code);
    // A close follows every error, but `ws` throws an error that has no handler.
    socket.onerror = () => {};
    return {
      write: (text) => socket.send(text),
      close() {
        socket.onopen = socket.onmessage = socket.onclose = null;
        socket.close(1000);
        // `ws` would keep the process alive for a close handshake that a dead link never finishes.
        socket.terminate?.();
      },
    };
  };
}
