/** A page that holds one client, and leaves the rest to the test. */

import { Seqline } from "seqline";
import { listen, observe } from "../../sdk/test/support/recorder.js";

function connect(url: string, token: string) {
  const backoff = { baseMs: 20, maxMs: 200 };
  // So that a busy machine is never taken for a frozen leader or a broken database.
  const timeouts = { probeMs: 10_000, storeMs: 30_000 };
  const client = new Seqline(url, { user: "alice", token, backoff, timeouts, transports: ["websocket"] });
  return { ...observe(client), listen, stories: [] as unknown[][] };
}

declare global {
  var plain: ReturnType<typeof connect>;
  var connectPlain: (url: string, token: string) => void;
}

globalThis.connectPlain = (url, token) => {
  globalThis.plain = connect(url, token);
};
