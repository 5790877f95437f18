import { Backoff } from "../connection/backoff.js";
import type { Settings } from "../options.js";
import type { ServerFrame } from "../protocol/frames.js";
import { Timer } from "../timer.js";
import type { Dialer, Pipe, Transport, TransportName } from "./transport.js";

export type Route = [TransportName, Transport];

const PING = { type: "ping" } as const;

/**
 * Races the transports. Each gets a head start on the next, the first to reach the server is used, and a better one
 * takes over whenever it gets through. Failures are never remembered, so an outage counts against none of them.
 * A route's rank is its index: the lower, the better.
 */
export function fallback(routes: Route[], { connectMs, fallbackMs, upgradeMs }: Settings["timeouts"]): Dialer {
  /** The rank that was last used. Those above it get no head start. */
  let usual = 0;
  /** Some proxies pass a welcome and nothing more, so the ranks above this one must also answer a ping. */
  let trusted = 0;

  return (hello, events) => {
    const open = new Map<number, { pipe?: Pipe; deadline: Timer }>();
    const faults: string[] = [];
    const timer = new Timer();
    const upgrades = new Backoff({ baseMs: upgradeMs, maxMs: 64 * upgradeMs, jitter: "equal", forgetAfterMs: 0 });
    let started = 0;
    let current: Pipe | undefined;

    const drop = (rank: number): void => {
      open.get(rank)?.pipe?.close();
      open.get(rank)?.deadline.stop();
      open.delete(rank);
    };

    const startNext = (): void => {
      if (started === routes.length) return;
      timer.start(fallbackMs, startNext);
      start(started++);
    };

    const upgradeLater = (rank: number): void =>
      timer.start(upgrades.nextMs(), () => {
        for (let better = 0; better < rank; better++) if (!open.has(better)) start(better);
        upgradeLater(rank);
      });

    const start = (rank: number): void => {
      const [name, transport] = routes[rank] as Route;
      const deadline = new Timer();
      let pipe: Pipe | undefined;
      let welcome: ServerFrame | undefined;

      const use = (first: ServerFrame): void => {
        for (const other of open.keys()) if (other > rank) drop(other);
        deadline.stop();
        timer.stop();
        if (rank > 0) upgradeLater(rank);
        current = pipe;
        link.transport = name;
        usual = rank;
        trusted = Math.min(rank + 1, routes.length - 1);
        events.onFrame(first);
      };
      const onFrame = (frame?: ServerFrame): void => {
        // Later requests and transports carry the cookie of their day, which may be somebody else's.
        if (frame?.type === "welcome") hello.user ??= frame.user ?? undefined;
        if (pipe === current) {
          if (frame) trusted = rank;
          events.onFrame(frame);
        } else if (frame?.type === "welcome") {
          welcome = frame;
          if (rank < trusted) pipe?.write(PING);
          else use(frame);
        } else if (frame?.type === "pong" && welcome) use(welcome);
        else if (frame?.type === "error" && !current) {
          // The server would say the same over any other transport, so being first with it earns this one no rank.
          current = pipe;
          events.onFrame(frame);
        }
      };
      const onClose = (why: string, refused?: boolean): void => {
        drop(rank);
        if (current) {
          if (pipe === current) events.onClose(`${name}: ${why}`, refused);
          return;
        }
        faults.push(`${name}: ${why}`);
        if (rank === started - 1) startNext();
        if (open.size === 0) events.onClose(faults.join("; "), refused);
      };

      try {
        pipe = transport(hello, { onFrame, onClose });
        // Until one is in use, the connection's own deadline covers them all.
        deadline.start(connectMs, () => current && drop(rank));
      } catch (cause) {
        // Browsers throw for an address they won't use, such as ws: from an https: page.
        deadline.start(0, () => onClose(String(cause)));
      }
      open.set(rank, { pipe, deadline });
    };

    const link: ReturnType<Dialer> = {
      transport: "websocket",
      write(frame) {
        if (frame.type === "auth") hello = { ...hello, token: frame.token };
        current?.write(frame);
      },
      beat: () => (current?.beat ? current.beat() : current?.write(PING)),
      close() {
        timer.stop();
        for (const rank of open.keys()) drop(rank);
      },
    };
    while (started <= usual) startNext();
    return link;
  };
}
