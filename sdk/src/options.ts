import type { BackoffSettings } from "./connection/backoff.js";
import type { TokenSource } from "./connection/credentials.js";
import type { Fetch } from "./transport/exchange.js";
import type { TransportName } from "./transport/transport.js";
import type { WebSocketClass } from "./transport/websocket.js";

interface Timeouts {
  /** For the `token` callback. Default 10 s. */
  tokenMs: number;
  /** For the server's welcome, over any of the transports. Default 10 s. */
  connectMs: number;
  /** For a transport to answer before the next is tried beside it. Default 2 s. */
  fallbackMs: number;
  /** Before a better transport is tried again. It doubles each time, up to 64 times as long. Default 5 s. */
  upgradeMs: number;
  /** For an ack, before the link is probed and the batch sent again. Default 3 s. */
  ackMs: number;
  /** For the answer to a subscription or a read of history. Default 30 s. */
  requestMs: number;
  /** For a missing message to turn up before it is fetched. Default 300 ms. */
  holeMs: number;
  /** Between a follower's probes of the leading tab, which it replaces after three times this. Default 1 s. */
  probeMs: number;
  /** For IndexedDB to answer, before sends go on without it. Default 2 s. */
  storeMs: number;
}

interface OutboxLimits {
  /** A send past this many waiting ones fails with `outbox_full`. Default 1,000. */
  maxMessages: number;
  /** How long a send may wait. Default 24 h. */
  maxAgeMs: number;
}

export interface SeqlineOptions {
  /** Who the application believes is signed in. A token for anybody else closes the client. */
  user?: string;
  /** A JWT, or better a function that fetches a new one. Without it the client signs in by cookie, or is a guest. */
  token?: TokenSource;
  /** As for `fetch`: `include` sends cookies to a server on another origin, which must list this page's. */
  credentials?: "include" | "same-origin";
  /** In order of preference. Those that the runtime lacks are skipped. Default `websocket`, `sse`, `poll`. */
  transports?: readonly TransportName[];
  /** For runtimes without a global `WebSocket`, such as Node 20: pass the one from `ws`. */
  WebSocket?: WebSocketClass;
  /** Makes the requests of `sse`, `poll` and `webtransport`, in place of the global `fetch`. */
  fetch?: Fetch;
  /** In a page: `false` gives this client a connection of its own, in place of one for all the browser's tabs. */
  share?: boolean;
  /** In a page: clients share a connection, an outbox and remembered cursors only if this is the same. */
  scope?: string;
  backoff?: Partial<BackoffSettings>;
  timeouts?: Partial<Timeouts>;
  outbox?: Partial<OutboxLimits>;
}

/** The options that have defaults, with those filled in. */
export interface Settings {
  scope: string;
  backoff: BackoffSettings;
  timeouts: Timeouts;
  outbox: OutboxLimits;
}

export function settingsFrom({ scope, backoff, timeouts, outbox }: SeqlineOptions): Settings {
  return {
    scope: String(scope ?? ""),
    backoff: fill<BackoffSettings>({ baseMs: 1000, maxMs: 30_000, jitter: "full", forgetAfterMs: 30_000 }, backoff),
    timeouts: fill(
      {
        tokenMs: 10_000,
        connectMs: 10_000,
        fallbackMs: 2000,
        upgradeMs: 5000,
        ackMs: 3000,
        requestMs: 30_000,
        holeMs: 300,
        probeMs: 1000,
        storeMs: 2000,
      },
      timeouts,
    ),
    outbox: fill({ maxMessages: 1000, maxAgeMs: 24 * 3_600_000 }, outbox),
  };
}

/** Unlike a spread, this keeps the default where a value is given as `undefined` or `null`. */
function fill<Group extends object>(defaults: Group, given?: Partial<Group>): Group {
  for (const key in defaults) defaults[key] = given?.[key] ?? defaults[key];
  return defaults;
}
