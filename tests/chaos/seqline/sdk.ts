/** A client on the TypeScript SDK. */

import { Seqline, type SeqlineOptions } from "seqline";
import { WebSocket } from "ws";
import { mintToken } from "../../support/server.js";
import { FULL } from "../plan.js";
import { type Client, type Seat, TIMING } from "../system.js";

/** Two WebSockets in three are blocked, and one stream in four, so that a cut is followed by switches under load. */
function fickle(): SeqlineOptions {
  let [sockets, streams] = [0, 0];
  return {
    WebSocket: class extends WebSocket {
      constructor(url: string) {
        if (++sockets % 3 > 0) throw new Error("blocked");
        super(url);
      }
    },
    fetch: (url, init) =>
      url.includes("/v1/stream") && ++streams % 4 === 0 ? Promise.reject(new Error("blocked")) : fetch(url, init),
  };
}

/** The clients take these in turn. Node has no WebTransport. */
const NETWORKS: (() => SeqlineOptions)[] = [
  () => ({ transports: ["websocket"], WebSocket }),
  fickle,
  () => ({ transports: ["sse"] }),
  () => ({ transports: ["poll"] }),
];

export function joinSdk({ role, url, readings, complain }: Seat): Client {
  const client = new Seqline(url, {
    token: mintToken(role.name),
    ...NETWORKS[Number(role.name.replace(/\D/g, "")) % NETWORKS.length]?.(),
    backoff: { baseMs: TIMING.backoffBaseMs, maxMs: TIMING.backoffMaxMs },
    timeouts: { connectMs: TIMING.connectMs, ackMs: TIMING.ackMs, fallbackMs: 500, upgradeMs: 200 },
    // On a busy machine links are cut faster than they drain the outbox. A full one would refuse sends, and rightly.
    outbox: { maxMessages: FULL.sendsEach },
  });
  client.on("error", (error) => complain(`${error.code}: ${error.message}`));
  for (const [channel, reading] of readings) {
    client.channel<string>(channel).subscribe({
      after: "oldest",
      onMessage: ({ data, seq, cursor }) => reading.got.push({ text: data, seq, cursor }),
      onReset: (reset) => reading.resets.push(reset),
    });
  }
  return {
    send: (channel, text, tell) => client.channel(channel).send(text).done.then(tell),
    close: () => client.close(),
  };
}
