/** A client on the TypeScript SDK. */

import { Seqline } from "seqline";
import { WebSocket } from "ws";
import { mintToken } from "../../support/server.js";
import { type Client, type Seat, TIMING } from "../system.js";

export function joinSdk({ role, url, readings, complain }: Seat): Client {
  const client = new Seqline(url, {
    token: mintToken(role.name),
    transports: ["websocket"],
    WebSocket,
    backoff: { baseMs: TIMING.backoffBaseMs, maxMs: TIMING.backoffMaxMs },
    timeouts: { connectMs: TIMING.connectMs, ackMs: TIMING.ackMs },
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
