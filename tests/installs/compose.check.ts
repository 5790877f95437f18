/** The services of deploy/compose.yaml as local processes, with the commands and variables that Compose makes of it. */

import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join as joinPath } from "node:path";
import { mintToken } from "seqline/server";
import { expect, onTestFinished, test } from "vitest";
import { range } from "../../sdk/test/support/recorder.js";
import { startNginx } from "../support/nginx.js";
import { Redis } from "../support/redis.js";
import { join, listenLive, ROOM, startServer } from "../support/scene.js";

interface Service {
  command: string[];
  environment: Record<string, string>;
  healthcheck: { test: string[] };
}

const NODES = ["node1", "node2", "node3"] as const;
const GRANTS = { subscribe: [ROOM], publish: [ROOM] };
/** In a container the files' volume is another file system than the data folder's. */
const VOLUMES = existsSync("/dev/shm") ? "/dev/shm" : tmpdir();

if (!process.env.COMPOSE_JSON) throw new Error("run this by scripts/installs");
const services: Record<(typeof NODES)[number] | "valkey", Service> = JSON.parse(
  readFileSync(process.env.COMPOSE_JSON, "utf8"),
).services;

async function up() {
  const valkey = await Redis.start([], services.valkey.command.slice(1));
  onTestFinished(() => valkey.close());
  const files = mkdtempSync(joinPath(VOLUMES, "seqline-files-"));
  onTestFinished(() => rmSync(files, { recursive: true }));

  let site =
    /^http \{(.*)\}/ms.exec(readFileSync(new URL("../../deploy/nginx.conf", import.meta.url), "utf8"))?.[1] ?? "";
  const nodes = [];
  for (const name of NODES) {
    const given = JSON.stringify(services[name].environment);
    const env = JSON.parse(given.replace("valkey:6379", valkey.address).replace('"/files"', `"${files}"`));
    // An empty variable counts as unset, which brings back the default that other tests turn off.
    const node = await startServer({ env: { SEQLINE_DRAIN: "", ...env } });
    site = site.replace(`${name}:7878`, `127.0.0.1:${node.port}`);
    nodes.push(node);
  }
  const nginx = await startNginx(site.replace("/var/log/nginx/", ""));
  const token = (user: string) => mintToken(services.node1.environment.SEQLINE_TOKEN_SECRET ?? "", user, GRANTS);
  return { nodes, url: new URL(nginx.url).origin, token };
}

test("each node passes its health check, and takes the others' files at the largest size", async () => {
  const { nodes, url, token } = await up();
  const [, program = "", ...words] = services.node1.healthcheck.test;
  for (const { port } of nodes) {
    const args = words.map((word) => word.replace(":7878", `:${port}`));
    expect(execFileSync(program, args, { encoding: "utf8", env: { PATH: process.env.PATH } })).toBe("ok\n");
  }

  const [headers, body] = [{ authorization: `Bearer ${await token("alice")}` }, randomBytes(25 * 1024 * 1024)];
  const upload = await fetch(`${url}/v1/channels/${ROOM}/files`, { method: "POST", headers, body });
  expect(upload.status).toBe(201);
  const file: { url: string } = await upload.json();
  for (const origin of [url, ...nodes.map((node) => node.url)]) {
    const download = await fetch(origin + file.url, { headers });
    expect(body.equals(Buffer.from(await download.arrayBuffer()))).toBe(true);
  }
});

test("a rolling restart behind its nginx loses nothing, on any transport", async () => {
  const { nodes, url, token } = await up();
  const users = (["websocket", "sse", "poll"] as const).map((name) =>
    join({ url }, name, { transports: [name], token: () => token(name) }),
  );
  const heard = await Promise.all(users.map(({ room }) => listenLive(room)));

  let [rolling, sent] = [true, 0];
  const talking = (async () => {
    while (rolling) for (const { room } of users) await room.send(++sent).done;
  })();
  for (const node of nodes) {
    await node.kill("SIGTERM");
    expect(node.exitCode).toBe(0);
    await node.run();
  }
  rolling = false;
  await talking;
  await expect.poll(() => heard.map(({ data }) => data)).toEqual(users.map(() => range(1, sent)));
});
