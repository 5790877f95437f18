/** What a run needs of the thing under test. Another store, transport or product is another `System`. */

import type { Entry, Reading, Told } from "./history.js";
import type { Role } from "./plan.js";

/** Every system is set to these, so that a fault costs a second where it would cost a minute. */
export const TIMING = { heartbeatMs: 500, backoffBaseMs: 20, backoffMaxMs: 200, connectMs: 2000, ackMs: 1000 };

export interface Seat {
  role: Role;
  /** The client's own fault proxy. */
  url: string;
  /** Where to write down what arrives, for each channel that it reads. */
  readings: Map<string, Reading>;
  /** For what no history shows, such as a crash. It ends the run, as failed. */
  complain(trouble: string): void;
}

export interface Client {
  send(channel: string, text: string, tell: (told: Told) => void): void;
  /** No more sends will come. */
  finish?(): void;
  close(): unknown;
}

export interface System {
  /** Text that the server sends when it has accepted a client. */
  greeting: string;
  /** The port for a client's next link, or nothing while no node is up. */
  route(client: string): number | undefined;
  join(seat: Seat): Client;
  /** Ends a node, by `kill -9` unless the restarts are rolling. Says whether it was still running. */
  kill(): Promise<boolean>;
  /** Starts that node again on a free port, since a stranger may have taken the old one. */
  restart(): Promise<void>;
  /** Puts the store through its fault, and returns when it is whole again. Only a plan with store faults asks. */
  upsetStore?(lengthMs: number): Promise<void>;
  /** Whether that fault may take back messages that readers have seen. Otherwise every reset is a flaw. */
  mayRewind?: boolean;
  /** All that a channel accepted, in order, read without the proxy and without the clients. */
  stored(channel: string): Promise<Entry[]>;
  close(): Promise<void>;
}
