import { Seqline } from "seqline";
import { expect, test, vi } from "vitest";
import { listen } from "./support/recorder.js";
import { ignore, ScriptedServer } from "./support/server.js";
import { connected, HOUR, pass, start } from "./support/stage.js";

test("goes from connecting to connected, and says when it will try again after a cut", async () => {
  const { client, server } = start();
  expect(client.state).toEqual({ status: "connecting" });
  await pass();
  expect(client.state).toEqual({ status: "connected", since: expect.closeTo(Date.now(), -3), transport: "websocket" });

  server.goDown();
  expect(client.state).toMatchObject({ status: "reconnecting", attempt: 1, retryAt: Date.now() + 1000 });
  await pass(1050);
  expect(client.state).toMatchObject({ status: "reconnecting", attempt: 2, error: { code: "disconnected" } });
});

test.each([
  ["https://example.com", "wss://example.com/v1/ws"],
  ["http://example.com/a/b", "ws://example.com/a/b/v1/ws"],
  ["http://example.com/a/b/", "ws://example.com/a/b/v1/ws"],
])("finds the socket of %s", async (url, expected) => {
  const server = new ScriptedServer();
  new Seqline(url, { WebSocket: server.WebSocket });
  await pass();
  expect(server.peer.wire.url).toBe(expected);
});

test("says what to pass where there is no WebSocket", () => {
  vi.stubGlobal("WebSocket", undefined);
  expect(() => new Seqline("http://seqline.test", { transports: ["websocket"] })).toThrow(/pass the WebSocket option/);
  vi.unstubAllGlobals();
});

test("forgets the backoff only after 30 s connected", async () => {
  const { server, states } = await connected();
  for (const connectedMs of [0, 25_000, 25_000, 35_000]) {
    await pass(connectedMs);
    server.peer.wire.cut();
    await pass(4100);
  }
  expect(states.flatMap((state) => ("attempt" in state ? state.attempt : []))).toEqual([1, 2, 3, 1]);
});

test("waits as long as a busy server asks", async () => {
  const { client, server } = start();
  server.onNext("hello", (_, peer) => peer.refuse("too_many_connections", 4529, 20_000));
  await pass(19_000);
  expect(client.state).toMatchObject({ status: "reconnecting", error: { code: "too_many_connections" } });
  await pass(2000);
  expect(client.state.status).toBe("connected");
});

test("gives up on a socket that opens but is never welcomed", async () => {
  const { client, server } = start({ timeouts: { connectMs: 2000, tokenMs: undefined } });
  server.onNext("hello", ignore);
  await pass(2050);
  expect(client.state).toMatchObject({ status: "reconnecting", error: { code: "timeout" } });
  expect(server.peer.wire.closedByClient).toBe(true);
});

test("keeps a quiet link up with pings", async () => {
  const { server } = await connected();
  await pass(HOUR);
  expect(server.peers).toHaveLength(1);
  expect(server.received("ping").length).toBeGreaterThan(150);
});

test("pings while it only receives, since the server's ping may be stuck behind a backlog", async () => {
  const { server, room } = await connected();
  listen(room);
  for (let second = 0; second < 25; second++) {
    server.publish(second);
    await pass(1000);
  }
  expect(server.received("ping")).toHaveLength(1);
});

test("doubles its deadline after each silent link, and relaxes once a link is prompt", async () => {
  const { client, server } = await connected({ backoff: { maxMs: 1 } });
  const heartbeatsToGiveUp = async (): Promise<number> => {
    const { wire } = server.peer;
    wire.push({ type: "pong" });
    await pass(1);
    wire.silence();
    const since = performance.now();
    while (!wire.closedByClient) await pass(100);
    return (performance.now() - since) / server.heartbeatMs;
  };
  for (const expected of [2.5, 5, 10]) {
    expect(await heartbeatsToGiveUp()).toBeCloseTo(expected, 1);
    await pass();
  }
  await pass(60_000);
  expect(client.state.status).toBe("connected");
  expect(await heartbeatsToGiveUp()).toBeCloseTo(2.5, 1);
});

test("a page that was frozen asks before it gives up on the link", async () => {
  const { server } = await connected();
  const steady = performance.now.bind(performance);
  vi.spyOn(performance, "now").mockImplementation(() => steady() + HOUR);
  await pass(60_000);
  expect(server.peers).toHaveLength(1);
});

test("ignores frames that it doesn't know or can't read", async () => {
  const { server, states, errors } = await connected();
  for (const frame of [{ type: "novel", ref: 1 }, "<html>", { type: "ack", ref: 99 }]) server.peer.wire.push(frame);
  await pass();
  expect({ states, errors }).toMatchObject({ states: [{ status: "connected" }], errors: [] });
});

test("reconnect skips the wait", async () => {
  const { client, server, states } = await connected();
  server.peer.wire.cut();
  client.reconnect();
  await pass(5000);
  expect(states.map(({ status }) => status)).toEqual(["connected", "reconnecting", "connecting", "connected"]);
  expect(server.peers).toHaveLength(2);
});

test.each([0, 1, 50, 4000, 40_000])(
  "close after %d ms settles everything and leaves no timer or socket",
  async (ms) => {
    const { client, server, room } = start({ token: async () => `alice@${server.now() + HOUR}` });
    for (const type of ["publish", "subscribe", "history"]) server.onNext(type, ...Array(20).fill(ignore));
    listen(room);
    const promises = Promise.allSettled([room.send(1).done, room.history()]);
    await pass(ms);
    client.close();
    client.reconnect();
    await pass();

    expect(client.state).toMatchObject({ status: "closed", reason: "closed" });
    expect((await promises).map(({ status }) => status)).toEqual(["fulfilled", "rejected"]);
    expect(server.peers.filter(({ wire }) => !wire.closedByClient)).toEqual([]);
    expect(vi.getTimerCount()).toBe(0);
  },
);

test("can be closed from a state handler", async () => {
  const { client, server } = await connected();
  client.on("state", () => client.close());
  server.peer.wire.cut();
  await pass();
  expect(client.state.status).toBe("closed");
  expect(vi.getTimerCount()).toBe(0);
});
