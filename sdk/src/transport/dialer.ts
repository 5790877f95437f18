import { SeqlineError } from "../error.js";
import type { SeqlineOptions, Settings } from "../options.js";
import type { Fetch } from "./exchange.js";
import { fallback, type Route } from "./fallback.js";
import { httpTransport } from "./http.js";
import type { Dialer, Transport, TransportName } from "./transport.js";
import { baseUrl } from "./url.js";
import { webSocketTransport } from "./websocket.js";
import { webTransport } from "./webtransport.js";

/** Dials over those of the application's transports that this runtime has. */
export function dialerFor(url: string | URL, options: SeqlineOptions, { timeouts }: Settings): Dialer {
  const base = baseUrl(url);
  const Socket = options.WebSocket ?? globalThis.WebSocket;
  const given = options.fetch ?? globalThis.fetch;
  const fetch: Fetch = (url, init) => given(url, { ...init, credentials: options.credentials ?? undefined });
  const transports: Record<TransportName, Transport | undefined> = {
    websocket: Socket && webSocketTransport(base, Socket),
    sse: httpTransport(base, fetch, "stream"),
    poll: httpTransport(base, fetch, "poll"),
    webtransport: globalThis.WebTransport && webTransport(base, fetch, timeouts.fallbackMs),
  };

  const names = [options.transports ?? (["websocket", "sse", "poll"] as const)].flat();
  const routes = names.flatMap((name): Route[] => {
    if (!Object.hasOwn(transports, name)) throw unusable(`${name} is none of ${Object.keys(transports).join(", ")}`);
    return transports[name] ? [[name, transports[name]]] : [];
  });
  if (!routes[0]) throw unusable(`this runtime has none of [${names}]: pass the WebSocket option`);
  return fallback(routes, timeouts);
}

function unusable(why: string): SeqlineError {
  return new SeqlineError("no_transport", `transports: ${why}`);
}
