/** A node that is told to stop. */

import { expect, test } from "vitest";
import { range } from "../../sdk/test/support/recorder.js";
import { beginUpload, contents, spooled } from "../files/files.js";
import { call, verdict } from "../support/http.js";
import { ROOM, startServer } from "../support/scene.js";
import { mintToken, type Server } from "../support/server.js";
import { Wire } from "../support/wire.js";

const connect = (server: Server, count: number) =>
  Promise.all(range(1, count).map((n) => Wire.open(server, mintToken(`user${n}`))));

/** Returns once the node has turned unready. `exited` is its end. */
async function terminate(server: Server): Promise<{ exited: Promise<unknown> }> {
  const exited = server.kill("SIGTERM");
  await expect.poll(async () => (await call(server, "GET", "/readyz")).status).toBe(503);
  return { exited };
}

test("a draining node turns newcomers away and serves all else, until a second signal", async () => {
  const server = await startServer({ env: { SEQLINE_DRAIN: "1h" } });
  const wires = await connect(server, 10);
  for (const wire of wires) await wire.ask({ type: "subscribe", channel: ROOM });
  const { exited } = await terminate(server);

  const newcomer = await Wire.open(server, mintToken("late"));
  expect(newcomer.frames).toMatchObject([{ type: "error", code: "shutting_down", retry: true }]);
  expect(await newcomer.closed).toMatchObject({ code: 4503 });
  const hello = JSON.stringify({ type: "hello", token: mintToken("late") });
  expect(await (await call(server, "POST", "/v1/stream", { body: hello })).text()).toContain("shutting_down");

  expect(await verdict(call(server, "GET", "/healthz"))).toBe("200");
  const publish = JSON.stringify({ type: "publish", channel: ROOM, messages: [{ id: "m1", data: 1 }] });
  expect(await (await call(server, "POST", "/v1/poll", { body: `${hello}\n${publish}` })).text()).toContain('"seq":1');
  await server.publish(ROOM, [2]);
  const served = () => wires.filter(({ frames }) => frames.at(-1)?.seq === 2).length;
  // The turn of one or two may have come already.
  await expect.poll(served).toBeGreaterThan(7);

  await Promise.all([exited, server.kill("SIGTERM")]);
  expect(server.exitCode).toBe(0);
  for (const wire of wires) expect(await wire.closed).toMatchObject({ code: 4503 });
});

test("connections are closed over the whole time, each with its reason", async () => {
  const server = await startServer({ env: { SEQLINE_DRAIN: "6s" } });
  const wires = await connect(server, 60);
  const signalled = performance.now();
  await server.kill("SIGTERM");
  expect(server.exitCode).toBe(0);

  const closes = await Promise.all(wires.map(({ closed }) => closed));
  for (const { frames } of wires) expect(frames.at(-1)).toMatchObject({ code: "shutting_down", retry: true });
  const times = closes.map(({ atMs }) => atMs - signalled);
  // Neither all at the start nor all at the end. A busy machine can only make them later.
  expect(times.filter((ms) => ms > 3000).length).toBeGreaterThan(10);
  expect(new Set(times.map((ms) => Math.floor(ms / 300))).size).toBeGreaterThan(5);
});

test("an upload that is under way is finished", async () => {
  const server = await startServer({ env: { SEQLINE_DRAIN: "1h" } });
  await connect(server, 10);
  const running = beginUpload(server, "begun, ");
  await expect.poll(() => spooled(server)).toHaveLength(1);
  const { exited } = await terminate(server);
  const file = await (await running.finish("and ended")).json();
  await Promise.all([exited, server.kill("SIGTERM")]);
  await server.run();
  expect(await contents(server, file)).toBe("begun, and ended");
});
