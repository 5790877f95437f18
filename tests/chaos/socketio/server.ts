/** A Socket.IO server that relays to rooms, with connection state recovery on. Its argument is the journal's folder. */

import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { Server } from "socket.io";
import { TIMING } from "../system.js";

const [, , folder = "."] = process.argv;
const http = createServer();
const io = new Server(http, {
  serveClient: false,
  // Longer than a whole run, so that nothing is lost by expiry.
  connectionStateRecovery: { maxDisconnectionDuration: 10 * 60_000 },
  // Together, the 2.5 heartbeats after which Seqline gives up on a link.
  pingInterval: TIMING.heartbeatMs,
  pingTimeout: 1.5 * TIMING.heartbeatMs,
});

io.on("connection", (socket) => {
  // Even when recovered: after a cut that the server noticed late, a session can come back without its rooms.
  socket.join(socket.handshake.auth.rooms);
  // Recovery works only for a client that has had an event, which gives it an offset.
  if (!socket.recovered) socket.emit("joined");
  socket.on("send", (channel: string, text: string, ack: () => void) => {
    // Only the checker reads this: it stands in for a store's history.
    appendFileSync(join(folder, channel), `${text}\n`);
    io.to(channel).emit("message", channel, text);
    ack();
  });
});

http.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${(http.address() as AddressInfo).port}`));
