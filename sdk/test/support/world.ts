/** Two clients, one channel and every kind of bad luck, with a record of all that each party saw. */

import type { Send, SubscribeOptions, TransportName } from "seqline";
import { Gateway } from "./gateway.js";
import { failAfterStoring, failWith, ignore, loseAnswer, ScriptedServer } from "./server.js";
import { moveDeviceClock, pass, type Stage, sleep, start } from "./stage.js";

export interface Reader {
  options: SubscribeOptions;
  events: { type: "message" | "reset"; cursor: string }[];
  /** The cursor after which the reader is owed every message, where that is known. */
  owedAfter?: string;
  live: boolean;
  stopped: boolean;
  stop(): void;
}

const SCRIPTS = [ignore, loseAnswer, failAfterStoring, failWith("store_unavailable", true)];

export class World {
  readonly server = new ScriptedServer();
  readonly stages: Stage[];
  readonly readers: Reader[] = [];
  readonly sends: { sender: Stage; send: Send }[] = [];
  /** Whether anything has happened that may cause a reset. */
  historyLost = false;
  rewound = false;

  constructor(transports: TransportName[]) {
    this.server.pageMessages = 4;
    this.server.dedupeMs = 200_000;
    // As on the real server, this is what keeps late bytes from outliving the dedupe window.
    this.server.patienceMs = 60_000;
    const { fetch } = new Gateway(this.server);
    const outbox = { maxMessages: 25, maxAgeMs: 300_000 };
    this.stages = ["alice", "bob"].map((token) =>
      start({ token, transports, fetch, backoff: { jitter: "full" }, outbox }, this.server),
    );
  }

  send(sender: Stage, data: unknown): void {
    this.sends.push({ sender, send: sender.room.send(data) });
  }

  subscribe({ room }: Stage, options: SubscribeOptions): void {
    const stop = room.subscribe({
      ...options,
      onMessage: ({ cursor }) => reader.events.push({ type: "message", cursor }),
      onLive() {
        reader.live = true;
      },
      onReset({ cursor }) {
        reader.live = false;
        reader.events.push({ type: "reset", cursor });
      },
    });
    const owedAfter = options.after === "oldest" ? undefined : options.after;
    const reader: Reader = { options, events: [], owedAfter, live: false, stopped: false, stop };
    this.readers.push(reader);
  }

  async heal(): Promise<void> {
    this.server.reachable = true;
    this.server.allowance = Number.POSITIVE_INFINITY;
    this.server.scripts.length = 0;
    for (const { wire } of this.server.peers) wire.resume();
    await pass(120_000);
    for (const reader of this.readers) if (reader.events.length === 0) reader.owedAfter ??= this.server.log().head;
    this.server.publish("last word");
    await pass(1000);
  }
}

function pick<Item>(items: Item[], choice: number): Item | undefined {
  return items[choice % items.length];
}

/** One thing that can happen. `choice` is a random number, with which the step picks its target or its size. */
export type Step = (world: World, stage: Stage, choice: number) => unknown;

const wireOf = ({ server }: World, choice: number) => pick(server.peers.slice(-3), choice)?.wire;

export const ACTIONS: Record<string, Step> = {
  send(world, stage, choice) {
    for (let count = 0; count <= choice % 5; count++) world.send(stage, world.sends.length);
  },
  publish: ({ server }, _, choice) => server.publish(...Array(1 + (choice % 9)).fill("news")),
  subscribe(world, stage, choice) {
    const known = pick(world.server.log().messages, choice)?.cursor;
    const choices = [{}, { last: 3 }, { last: 9 }, { after: "0" }, { after: "oldest" }, { after: known, last: 2 }];
    world.subscribe(stage, pick([...choices, { last: 6, maxBehind: 3 }], choice) ?? {});
  },
  tick: (_world, _stage, choice) => pass(1 + (choice % 4)),
  wait: (_world, _stage, choice) => pass(choice * 10),
};

export const MISHAPS: Record<string, Step> = {
  sendTooLarge: (world, stage) => world.send(stage, "x".repeat(2000)),
  cancel: ({ sends }, _, choice) => pick(sends.slice(-5), choice)?.send.cancel(),
  unsubscribe({ readers }, _, choice) {
    const reader = pick(readers, choice);
    reader?.stop();
    if (reader) reader.stopped = true;
  },
  reconnect: (_, { client }) => client.reconnect(),
  cut: (world, _, choice) => wireOf(world, choice)?.cut(),
  stallUp: (world, _, choice) => wireOf(world, choice)?.up.stall(),
  stallDown: (world, _, choice) => wireOf(world, choice)?.down.stall(),
  lateBytes: ({ server }, _, choice) => pick(server.peers, choice)?.wire.resume(),
  outage: ({ server }) => (server.reachable ? server.goDown() : Object.assign(server, { reachable: true })),
  longWait: (_world, _stage, choice) => pass(choice * 100),
  badPublish: ({ server }, _, choice) => server.onNext("publish", pick(SCRIPTS, choice) ?? ignore),
  refusePublish: ({ server }) => server.onNext("publish", failWith("forbidden")),
  badRead: ({ server }, _, choice) =>
    server.onNext(choice % 3 ? "history" : "subscribe", pick(SCRIPTS, choice) ?? ignore),
  rateLimit: ({ server }, _, choice) => Object.assign(server, { allowance: choice % 8 }),
  clockJump: (_world, _stage, choice) => moveDeviceClock((choice - 500) * 10_000),
  sleep: ({ server }, _, choice) => sleep(server, choice * 400),
};

export const LOSSES: Record<string, Step> = {
  trim(world, _, choice) {
    world.historyLost = true;
    world.server.log().trimTo(choice % 6);
  },
  rewind(world, _, choice) {
    world.historyLost = world.rewound = true;
    world.server.log().rewindBy(1 + (choice % 6));
    world.server.deliver();
  },
};
