/** A real S3 service on loopback: SeaweedFS, which `scripts/test` installs. `WEED` names another copy of it. */

import { type ChildProcess, execFile, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { eventually, kill } from "./process.js";
import { freePort } from "./redis.js";

const PROGRAM = process.env.WEED || fileURLToPath(new URL("../../target/tools/seaweedfs/bin/weed", import.meta.url));
const PARTS = ["master", "volume", "filer", "s3"];
const [BUCKET, REGION, ACCESS_KEY] = ["attachments", "us-east-1", "an-access-key"];
export const S3_SECRET_KEY = "an-s3-secret-that-only-tests-use";

/** One bucket, which refuses whatever isn't signed. */
export class S3 {
  port = 0;
  readonly #folder = mkdtempSync(join(tmpdir(), "seqline-s3-"));
  /** It puts these in /tmp whatever it is told. */
  readonly #sockets: string[] = [];
  #process: ChildProcess | undefined;

  static async start(): Promise<S3> {
    if (!existsSync(PROGRAM)) throw new Error(`${PROGRAM} is missing: run scripts/test or set WEED`);
    const s3 = new S3();
    await s3.#run().catch(async (error) => {
      await s3.close();
      throw error;
    });
    return s3;
  }

  get url(): string {
    return `http://127.0.0.1:${this.port}`;
  }

  /** A corner of the bucket that no other test uses: a server's settings for it, and the objects in it. */
  corner(): { env: Record<string, string>; objects(): Promise<string[]> } {
    const prefix = randomBytes(8).toString("hex");
    const env = {
      SEQLINE_FILES_BUCKET: BUCKET,
      SEQLINE_FILES_PREFIX: prefix,
      SEQLINE_FILES_ENDPOINT: this.url,
      SEQLINE_FILES_REGION: REGION,
      SEQLINE_FILES_ACCESS_KEY: ACCESS_KEY,
      SEQLINE_FILES_SECRET_KEY: S3_SECRET_KEY,
    };
    const keys = async (query: string) => {
      const listing = await this.#call("GET", `?${query}`);
      return [...listing.matchAll(/<Key>(.*?)<\/Key>/g)].map(([, key = ""]) => key);
    };
    // The parts of an unfinished upload take space too.
    const objects = async () => [
      ...(await keys(`list-type=2&prefix=${prefix}`)),
      ...(await keys(`prefix=${prefix}&uploads=`)),
    ];
    return { env, objects };
  }

  async close(): Promise<void> {
    await kill(this.#process);
    for (const path of [this.#folder, ...this.#sockets]) rmSync(path, { recursive: true, force: true });
  }

  async #run(): Promise<void> {
    const credentials = [{ accessKey: ACCESS_KEY, secretKey: S3_SECRET_KEY }];
    const identities = [{ name: "tests", credentials, actions: ["Admin", "Read", "Write", "List"] }];
    writeFileSync(join(this.#folder, "s3.json"), JSON.stringify({ identities }));

    const flags = [
      ...["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none", "-dir=."],
      ...["-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.minFreeSpace=0"],
      ...["-filer", "-filer.localSocket=filer.sock"],
      ...["-s3", "-s3.localSocket=s3.sock", "-s3.config=s3.json", "-s3.port.iceberg=0"],
    ];
    const ports = new Set<number>();
    while (ports.size < 2 * PARTS.length) ports.add(await freePort());
    const unused = [...ports];
    for (const part of PARTS) {
      const [http = 0, grpc] = unused.splice(0, 2);
      flags.push(`-${part}.port=${http}`, `-${part}.port.grpc=${grpc}`);
      this.#sockets.push(`/tmp/seaweedfs-${part}-grpc-${grpc}.sock`);
      if (part === "s3") this.port = http;
    }
    // With none of the caller's settings, which could name real credentials.
    const child = spawn(PROGRAM, ["-logtostderr", "server", ...flags], {
      cwd: this.#folder,
      env: { HOME: this.#folder },
      stdio: ["ignore", "ignore", "pipe"],
    });
    this.#process = child;
    let log = "";
    child.stderr.on("data", (chunk) => {
      log = log.slice(-2000) + chunk;
    });

    const succeeds = (call: Promise<unknown>) => {
      if (child.exitCode !== null) throw new Error(`SeaweedFS ended before it was ready:\n${log}`);
      return call.then(
        () => true,
        () => false,
      );
    };
    await eventually("a bucket", () => succeeds(this.#call("PUT", "")));
    // The first write makes its volumes.
    await eventually("a first object", () => succeeds(this.#call("PUT", "/first", "--data-binary", "bytes")));
  }

  async #call(method: string, path: string, ...more: string[]): Promise<string> {
    const signing = ["--aws-sigv4", `aws:amz:${REGION}:s3`, "--user", `${ACCESS_KEY}:${S3_SECRET_KEY}`];
    const headers = ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-H", "content-type: text/plain"];
    const words = ["-qfsS", "--noproxy", "*", "-X", method, ...signing, ...headers, ...more];
    return (await promisify(execFile)("curl", [...words, `${this.url}/${BUCKET}${path}`])).stdout;
  }
}
