/** A real Redis process on loopback. `REDIS_SERVER` names another program, such as `valkey-server`. */

import { type ChildProcess, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { kill } from "./process.js";
import { type Command, pipeline, type Reply } from "./resp.js";

const PROGRAM = process.env.REDIS_SERVER || "redis-server";

/** With these, what Redis has acknowledged outlives `kill -9`. */
export const DURABLE = ["appendonly yes", "appendfsync always"];

/** Redis can't pick its own port. One below the range that systems hand out also stays free while it restarts. */
export async function freePort(): Promise<number> {
  for (;;) {
    const port = randomInt(10_000, 32_000);
    const probe = createServer().listen(port, "127.0.0.1");
    try {
      await once(probe, "listening");
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "EADDRINUSE") continue;
      throw error;
    }
    await once(probe.close(), "close");
    return port;
  }
}

/** It has a folder of its own. Both go with `close`. */
export class Redis {
  readonly folder = mkdtempSync(join(tmpdir(), "seqline-redis-"));
  #process: ChildProcess | undefined;

  private constructor(readonly port: number) {}

  /** `settings` are lines of its configuration file. */
  static async start(settings = DURABLE, flags: string[] = []): Promise<Redis> {
    const redis = new Redis(await freePort());
    const lines = ["bind 127.0.0.1", `port ${redis.port}`, ...settings];
    writeFileSync(join(redis.folder, "redis.conf"), `${lines.join("\n")}\n`);
    await redis.run(flags).catch(async (error) => {
      await redis.close();
      throw error;
    });
    return redis;
  }

  get address(): string {
    return `127.0.0.1:${this.port}`;
  }

  get url(): string {
    return `redis://${this.address}`;
  }

  /** Starts the process, on the same port and files if it ran before. */
  run(flags: string[] = []): Promise<void> {
    const child = spawn(PROGRAM, ["redis.conf", ...flags], { cwd: this.folder });
    this.#process = child;
    return new Promise((resolve, reject) => {
      let log = "";
      for (const output of [child.stdout, child.stderr]) {
        output.on("data", (chunk) => {
          log = log.slice(-2000) + chunk;
          if (/Ready to accept connections|\+monitor/.test(log)) resolve();
        });
      }
      child.on("error", (error) => reject(new Error(`install redis-server or set REDIS_SERVER: ${error.message}`)));
      child.on("close", () => reject(new Error(`${PROGRAM} ended before it was ready:\n${log}`)));
    });
  }

  async call<Answer extends Reply = Reply>(...command: Command): Promise<Answer> {
    const [reply] = await pipeline(this.port, [command]);
    return reply as Answer;
  }

  /** Its connections stay open, and nothing answers on them until `thaw`. */
  freeze(): void {
    this.#process?.kill("SIGSTOP");
  }

  thaw(): void {
    this.#process?.kill("SIGCONT");
  }

  /** `kill -9`. Says whether it was running. */
  kill(): Promise<boolean> {
    return kill(this.#process);
  }

  async close(): Promise<void> {
    await this.kill();
    // A child that Redis forked to save may write for a moment longer.
    rmSync(this.folder, { recursive: true, maxRetries: 5 });
  }
}

/** Processes that are closed together, also when one of them fails to come up. */
export class Fleet {
  readonly #members: Redis[] = [];

  static async assemble<Whole>(build: (fleet: Fleet) => Promise<Whole>): Promise<Whole> {
    const fleet = new Fleet();
    return build(fleet).catch(async (error) => {
      await fleet.close();
      throw error;
    });
  }

  async start(settings: string[], flags?: string[]): Promise<Redis> {
    const member = await Redis.start(settings, flags);
    this.#members.push(member);
    return member;
  }

  async close(): Promise<void> {
    await Promise.all(this.#members.map((member) => member.close()));
  }
}
