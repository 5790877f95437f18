/** A client and a scripted server under fake timers. Importing this fakes them for every test of the file. */

import { type Channel, Seqline, type SeqlineOptions } from "seqline";
import { afterEach, beforeEach, vi } from "vitest";
import { type Observed, observe } from "./recorder.js";
import { ScriptedServer } from "./server.js";

export const HOUR = 3_600_000;

beforeEach(() => {
  vi.useFakeTimers();
  // The scripted server has only sockets, and a fallback must not reach a real network.
  vi.spyOn(globalThis, "fetch").mockRejectedValue(new TypeError("no network"));
});
afterEach(() => {
  vi.useRealTimers();
  vi.restoreAllMocks();
});

export interface Stage extends Observed {
  server: ScriptedServer;
  room: Channel;
}

/** Moves the clocks on. By default far enough for a few round trips, and too little for any timeout. */
export async function pass(ms = 50): Promise<void> {
  await vi.advanceTimersByTimeAsync(ms);
}

/** Delays have no jitter here unless a test asks for it, so the first retry comes after exactly 1 s. */
export function start(options: SeqlineOptions = {}, server = new ScriptedServer()): Stage {
  const defaults = { token: "alice", WebSocket: server.WebSocket, backoff: { jitter: "none" } } as const;
  const client = new Seqline("http://seqline.test", { ...defaults, transports: ["websocket"], ...options });
  return { ...observe(client), server, room: client.channel("room") };
}

export async function connected(options?: SeqlineOptions, server?: ScriptedServer): Promise<Stage> {
  const stage = start(options, server);
  await pass();
  return stage;
}

/** Brings back a server that went down, and lets the client find it. */
export async function recover({ server, client }: Stage): Promise<void> {
  server.reachable = true;
  client.reconnect();
  await pass();
}

export function moveDeviceClock(ms: number): void {
  vi.setSystemTime(Date.now() + ms);
}

/** The world moves on while the steady clock and the timers stand still. */
export function sleep(server: ScriptedServer, ms: number): void {
  server.epochMs += ms;
  moveDeviceClock(ms);
}
