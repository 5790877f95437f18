/** The SDK in Chromium, choosing its transport through networks that block, hang, buffer or vanish. */

import { expect, test } from "vitest";
import { range } from "../../sdk/test/support/recorder.js";
import { site } from "../pages/site.js";
import { bareProxy, documented, startNginx } from "../support/nginx.js";
import { network, ROOM, startServer } from "../support/scene.js";
import { fullNetwork } from "../support/webtransport.js";
import { joinIn } from "./tab.js";

/** Longer than any test, so that only a transport's failure can give the next one its turn. */
const NEVER_MS = 600_000;

const openWindow = site("bare.ts", { quic: true });
const openTab = async () => (await openWindow()).openTab();

test("behind a bare proxy_pass with gzip, WebSocket fails and SSE brings each message by itself", async () => {
  // Nothing but the messages can push the stream through a buffer.
  const [server, tab] = await Promise.all([startServer({ env: { SEQLINE_HEARTBEAT: "10m" } }), openTab()]);
  const nginx = await startNginx(bareProxy(server));
  const stream = tab.waitForResponse((response) => response.url().includes("/v1/stream"));
  const alice = await joinIn(tab, nginx.url, "alice", { timeouts: { fallbackMs: NEVER_MS } });
  for (const data of range(1, 3)) {
    await server.publish(ROOM, [data]);
    await expect.poll(alice.heard).toEqual(range(1, data));
  }
  expect([await alice.transports(), (await stream).headers()["content-encoding"]]).toEqual([["sse"], "gzip"]);
});

test("behind a proxy that buffers everything, the client notices and moves to long-poll", async () => {
  const [server, tab] = await Promise.all([startServer(), openTab()]);
  const nginx = await startNginx(bareProxy(server, "proxy_ignore_headers X-Accel-Buffering;"));
  const alice = await joinIn(tab, nginx.url, "alice");
  await alice.send(1);
  await server.publish(ROOM, [2]);
  await expect.poll(alice.heard).toEqual([1, 2]);
  expect([await alice.transports(), await alice.faults()]).toEqual([["poll"], []]);
});

test("a WebSocket that hangs is passed over, and takes over once it works, in the middle of a conversation", async () => {
  const [{ server, proxy }, tab] = await Promise.all([network(), openTab()]);
  let hangs = true;
  proxy.onLink = (link) => link.up.sees("/v1/ws").then(() => hangs && link.down.hold());
  const timeouts = { fallbackMs: 500, connectMs: 3000, upgradeMs: 100 };
  const alice = await joinIn(tab, proxy.url, "alice", { transports: ["websocket", "sse"], timeouts });
  await expect.poll(alice.transports).toEqual(["sse"]);

  hangs = false;
  const sends: Promise<string>[] = [];
  const talk = () => sends.push(alice.send(sends.length + 1));
  await expect.poll(() => talk() && alice.transports(), { interval: 110 }).toEqual(["sse", "websocket"]);
  talk();
  expect(new Set(await Promise.all(sends))).toEqual(new Set(["sent"]));
  await expect.poll(alice.heard).toEqual(range(1, sends.length));
  expect(await server.stored(ROOM)).toEqual(range(1, sends.length));
});

test("being offline counts against no transport", async () => {
  const [{ server, proxy }, tab] = await Promise.all([network(), openTab()]);
  const alice = await joinIn(tab, proxy.url, "alice", { timeouts: { fallbackMs: NEVER_MS, upgradeMs: NEVER_MS } });
  await alice.send(1);
  proxy.goOffline();
  await expect.poll(alice.faults).toContainEqual(expect.stringMatching(/websocket: .*; sse: .*; poll: /));
  await server.publish(ROOM, [2]);

  // The network comes back between two attempts. One that it came back in would end on a lesser transport.
  proxy.onLink = (link) => {
    link.up.hold();
    link.clientSide.once("data", (bytes: Buffer) => {
      if (!bytes.includes("/v1/ws")) return link.cut();
      proxy.goOnline();
      link.up.release();
    });
  };
  await expect.poll(alice.heard).toEqual([1, 2]);
  expect(await alice.transports()).toEqual(["websocket", "websocket"]);
});

test("with UDP dropped before or during WebTransport, the client falls back, and comes back later", async () => {
  const [{ server, udp }, tab] = await Promise.all([fullNetwork(), openTab()]);
  const nginx = await startNginx(documented(server));
  udp.dropping = true;
  const alice = await joinIn(tab, nginx.url, "alice", {
    transports: ["webtransport", "websocket"],
    timeouts: { fallbackMs: 1000, connectMs: 3000, upgradeMs: 200 },
  });
  await alice.send(1);
  await expect.poll(() => udp.dropped).toBeGreaterThan(0);
  expect(await alice.transports()).toEqual(["websocket"]);

  udp.dropping = false;
  await expect.poll(alice.transports).toEqual(["websocket", "webtransport"]);
  await alice.send(2);
  // The server's heartbeat is the default, so within the poll's 20 s only WebTransport's own can notice this.
  udp.dropping = true;
  await server.publish(ROOM, [3]);
  const sent = alice.send(4);
  await expect.poll(alice.transports).toEqual(["websocket", "webtransport", "websocket"]);
  await sent;

  udp.dropping = false;
  await expect.poll(alice.transports).toEqual(["websocket", "webtransport", "websocket", "webtransport"]);
  await alice.send(5);
  await expect.poll(alice.heard).toEqual(range(1, 5));
  expect(await server.stored(ROOM)).toEqual(range(1, 5));
});
