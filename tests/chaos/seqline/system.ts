/** Seqline as one node on SQLite. */

import type { Page } from "seqline";
import { Server } from "../../support/server.js";
import type { Entry } from "../history.js";
import { type System, TIMING } from "../system.js";
import { joinPub, joinSub } from "./commands.js";
import { joinSdk } from "./sdk.js";

const CLIENTS = { sdk: joinSdk, pub: joinPub, sub: joinSub };

async function readAll(server: Server, channel: string): Promise<Entry[]> {
  const entries: Entry[] = [];
  for (let after = "oldest"; ; ) {
    const path = `channels/${encodeURIComponent(channel)}/messages?limit=200&after=${after}`;
    const page: Page<string> = await (await server.request("GET", path)).json();
    entries.push(...page.messages.map(({ data, seq }) => ({ text: data, seq })));
    if (!page.more) return entries;
    after = page.cursor;
  }
}

export async function startSeqline(): Promise<System> {
  const server = await Server.start({ env: { SEQLINE_HEARTBEAT: `${TIMING.heartbeatMs}ms` } });
  return {
    greeting: '"welcome"',
    route: () => server.port || undefined,
    join: (seat) => CLIENTS[seat.role.client](seat),
    kill() {
      server.port = 0;
      return server.kill();
    },
    restart: () => server.run(),
    stored: (channel) => readAll(server, channel),
    close: () => server.close(),
  };
}
