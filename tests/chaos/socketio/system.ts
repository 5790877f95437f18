/** Socket.IO, with what it offers for reliable delivery turned on and no such logic added by the application. */

import { type ChildProcess, spawn } from "node:child_process";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { io } from "socket.io-client";
import { announcedPort, kill } from "../../support/process.js";
import { type Client, type Seat, type System, TIMING } from "../system.js";

/** `scripts/chaos` bundles server.ts beside this file's own bundle. */
const SERVER = fileURLToPath(new URL("server.mjs", import.meta.url));

function joinSocketIo({ role, url, readings }: Seat): Client {
  const socket = io(url, {
    auth: { rooms: role.reads },
    transports: ["websocket"],
    // As good as endless, like Seqline's resending. A small number would give up sends in a long outage.
    retries: 1000,
    ackTimeout: TIMING.ackMs,
    timeout: TIMING.connectMs,
    reconnectionDelay: TIMING.backoffBaseMs,
    reconnectionDelayMax: TIMING.backoffMaxMs,
  });
  socket.on("message", (channel: string, text: string) => readings.get(channel)?.got.push({ text }));
  let connections = 0;
  socket.on("connect", () => {
    if (connections++ === 0 || socket.recovered) return;
    for (const reading of readings.values()) reading.resets.push({ reason: "not recovered" });
  });
  return {
    send(channel, text, tell) {
      socket.emit("send", channel, text, (error: Error | null) => tell({ status: error ? "unknown" : "sent" }));
    },
    close: () => socket.disconnect(),
  };
}

export async function startSocketIo(): Promise<System> {
  const folder = await mkdtemp(join(tmpdir(), "seqline-socketio-"));
  let server: ChildProcess | undefined;
  let port: number | undefined;
  const system: System = {
    // The packet that accepts a client into the main namespace.
    greeting: '40{"sid"',
    route: () => port,
    join: joinSocketIo,
    kill() {
      port = undefined;
      return kill(server);
    },
    async restart() {
      const child = spawn(process.execPath, [SERVER, folder]);
      server = child;
      port = await announcedPort(child);
    },
    async stored(channel) {
      const lines = (await readFile(join(folder, channel), "utf8")).split("\n");
      return lines.slice(0, -1).map((text) => ({ text }));
    },
    async close() {
      await kill(server);
      await rm(folder, { recursive: true });
    },
  };
  await system.restart();
  return system;
}
