/** A page that has the SDK and no client yet. */

import { Seqline, type SeqlineOptions } from "seqline";
import { listen, observe } from "../../sdk/test/support/recorder.js";

/** A client with short delays that listens to `channels` from their start. */
function joinBare(url: string, channels: string[], options: SeqlineOptions) {
  const client = new Seqline(url, { backoff: { baseMs: 100, maxMs: 500 }, ...options });
  return { ...observe(client), heard: channels.map((name) => listen(client.channel(name), { after: "0" })) };
}

declare global {
  var bare: { join: typeof joinBare };
}

globalThis.bare = { join: joinBare };
