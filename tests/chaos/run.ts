/** Plays a plan against a system: load and faults together, then healing, then the checker. */

import { FaultProxy } from "../support/proxy.js";
import { check, type Findings } from "./checker.js";
import { Clock } from "./clock.js";
import { type Fault, isCut, Path } from "./faults.js";
import type { ChannelHistory, Reading, SendRecord } from "./history.js";
import { CHANNELS, type Member, type Plan } from "./plan.js";
import { actOnRewinds } from "./rewinds.js";
import type { Client, System } from "./system.js";

/** Once all has arrived, how long to listen for a late repeat. */
const LINGER_MS = 1500;
/** With something still missing, how long nothing may happen before it counts as lost. */
const PATIENCE_MS = 15_000;

export interface Result {
  sends: number;
  deliveries: number;
  cuts: number;
  kills: number;
  /** Those that began under load. One that is slow to mend can push the next past the last send. */
  storeFaults: number;
  /** Resets of readers whose cursor a store fault had taken back. */
  rewinds: number;
  struck: Fault["kind"][];
  seconds: number;
  findings: Findings;
  troubles: string[];
}

interface Player {
  member: Member;
  path: Path;
  client: Client;
}

function sum(numbers: number[]): number {
  return numbers.reduce((total, number) => total + number, 0);
}

function reached({ got }: Reading): number {
  return got.at(-1)?.seq ?? got.length;
}

function resets(histories: ChannelHistory[]): number {
  return sum(histories.flatMap(({ readings }) => readings.map((reading) => reading.resets.length)));
}

class Run {
  readonly #system: System;
  readonly #plan: Plan;
  readonly #players: Player[] = [];
  readonly #histories = CHANNELS.map((channel): ChannelHistory => ({ channel, sends: [], readings: [], stored: [] }));
  readonly #troubles: string[] = [];
  readonly #halt = new AbortController();
  #outcomes = 0;
  #kills = 0;
  #storeFaults = 0;

  constructor(system: System, plan: Plan) {
    this.#system = system;
    this.#plan = plan;
  }

  get #sends(): number {
    return sum(this.#histories.map(({ sends }) => sends.length));
  }

  get #deliveries(): number {
    return sum(this.#histories.flatMap(({ readings }) => readings.map(({ got }) => got.length)));
  }

  /** Ends the run early, as failed. The history so far is still checked. */
  fail(trouble: string): void {
    this.#troubles.push(trouble);
    this.#halt.abort();
  }

  async play(): Promise<Result> {
    const { signal } = this.#halt;
    for (const member of this.#plan.members) await this.#seat(member);
    const whole = new Clock(signal);
    // A system without history owes a subscriber nothing from before it came.
    const readers = this.#players.filter(({ member }) => member.reads.length > 0);
    await this.#attempt("connecting", () => whole.until(() => readers.every(({ path }) => path.live)));

    const clock = new Clock(signal);
    await Promise.all([
      this.#attempt("killing", () => this.#kill(clock)),
      this.#attempt("upsetting the store", () => this.#upsetStore(clock)),
      ...this.#players.flatMap((player) => [
        this.#attempt(`the sends of ${player.member.name}`, () => this.#send(player, clock)),
        this.#attempt(`the faults of ${player.member.name}`, () => this.#suffer(player, clock)),
      ]),
    ]);
    await this.#attempt("converging", () => this.#converge(clock));
    await this.#attempt("reading the store", async () => {
      for (const history of this.#histories) history.stored = await this.#system.stored(history.channel);
    });

    const judged = this.#histories.map((history) => ({
      ...history,
      readings: history.readings.map((read) => (this.#system.mayRewind ? actOnRewinds(read, history.stored) : read)),
    }));
    const struck = this.#players.flatMap(({ path }) => path.struck);
    return {
      sends: this.#sends,
      deliveries: this.#deliveries,
      cuts: struck.filter(isCut).length,
      kills: this.#kills,
      storeFaults: this.#storeFaults,
      rewinds: resets(this.#histories) - resets(judged),
      struck,
      seconds: Math.round(whole.nowMs / 1000),
      findings: check(judged),
      troubles: this.#troubles,
    };
  }

  async close(): Promise<void> {
    await Promise.all(this.#players.map(({ client }) => client.close()));
    for (const { path } of this.#players) path.proxy.close();
    await this.#system.close();
  }

  async #attempt(part: string, work: () => Promise<void>): Promise<void> {
    await work().catch((error: Error) => {
      if (error.name !== "AbortError") this.fail(`${part} failed: ${error.message}`);
    });
  }

  async #seat(member: Member): Promise<void> {
    const path = new Path(await FaultProxy.start(() => this.#system.route(member.name)), this.#system.greeting);
    const readings = new Map<string, Reading>();
    for (const history of this.#histories.filter(({ channel }) => member.reads.includes(channel))) {
      const reading = { reader: member.name, got: [], resets: [] };
      history.readings.push(reading);
      readings.set(history.channel, reading);
    }
    const complain = (trouble: string) => this.fail(`${member.name}: ${trouble}`);
    const client = this.#system.join({ role: member, url: path.proxy.url, readings, complain });
    this.#players.push({ member, path, client });
  }

  async #send({ member, client }: Player, clock: Clock): Promise<void> {
    for (const { atMs, channel, text } of member.sends) {
      await clock.reach(atMs);
      const record: SendRecord = { sender: member.name, text };
      this.#histories.find((history) => history.channel === channel)?.sends.push(record);
      client.send(channel, text, (told) => {
        if (!record.told) this.#outcomes++;
        record.told = told;
      });
    }
  }

  async #suffer({ member, path }: Player, clock: Clock): Promise<void> {
    for (const fault of member.faults) {
      await clock.reach(fault.atMs);
      await path.suffer(fault, clock);
    }
  }

  async #kill(clock: Clock): Promise<void> {
    for (const { atMs, downMs } of this.#plan.kills) {
      await clock.reach(atMs);
      if (await this.#system.kill()) this.#kills++;
      else this.fail("the server had ended by itself");
      await clock.sleep(downMs).finally(() => this.#system.restart());
    }
  }

  async #upsetStore(clock: Clock): Promise<void> {
    for (const { atMs, lengthMs } of this.#plan.storeFaults) {
      await clock.reach(atMs);
      if (!this.#system.upsetStore) throw new Error("this system has no store faults");
      if (clock.nowMs < this.#plan.size.durationMs) this.#storeFaults++;
      await this.#system.upsetStore(lengthMs);
    }
  }

  async #converge(clock: Clock): Promise<void> {
    for (const { client } of this.#players) client.finish?.();
    let [progress, progressAtMs] = [-1, 0];
    await clock.until(() => {
      const now = this.#deliveries + this.#outcomes;
      if (now > progress) [progress, progressAtMs] = [now, clock.nowMs];
      const complete =
        this.#outcomes === this.#sends &&
        this.#histories.every(({ sends, readings }) => readings.every((reading) => reached(reading) >= sends.length));
      return clock.nowMs - progressAtMs > (complete ? LINGER_MS : PATIENCE_MS);
    });
  }
}

/** Closes the system afterwards. It ends within three times the plan's length and half a minute, or when `stop` says. */
export async function run(system: System, plan: Plan, stop?: AbortSignal): Promise<Result> {
  const playing = new Run(system, plan);
  const timer = setTimeout(() => playing.fail("out of time"), 3 * plan.size.durationMs + 30_000);
  stop?.addEventListener("abort", () => playing.fail("interrupted"));
  try {
    return await playing.play();
  } finally {
    clearTimeout(timer);
    await playing.close();
  }
}
