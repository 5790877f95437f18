/** The chat in real Chromium, on each transport and from one to another. */

import type { Browser } from "puppeteer-core";
import { afterAll, beforeAll, expect, test } from "vitest";
import { range } from "../../sdk/test/support/recorder.js";
import { ChatWindow, launchChromium } from "../support/browser.js";
import { network } from "../support/scene.js";
import type { Server } from "../support/server.js";
import { fullNetwork } from "../support/webtransport.js";

const LOBBY = "room:lobby";
/** The chat has the SDK's own delays, of which one may last 30 s. */
const PATIENT = { timeout: 40_000, interval: 50 };

let browser: Browser;
beforeAll(async () => {
  browser = await launchChromium({ quic: true });
});
afterAll(() => browser?.close());

const visit = async (url: string) => (await ChatWindow.open(browser, { url })).signIn("alice");

/** The window and the backend each say numbered lines, and in the end the window shows just what is stored. */
function conversation(window: ChatWindow, server: Server) {
  const said = { alice: 0, backend: 0 };
  const type = () => window.say(`alice ${++said.alice}`);
  return {
    type,
    talk: () => Promise.all([type(), server.publish(LOBBY, [{ text: `backend ${++said.backend}` }])]),
    async expectAgreement() {
      await expect.poll(() => window.messages(), PATIENT).toHaveLength(said.alice + said.backend);
      const stored = ((await server.stored(LOBBY)) as { text: string }[]).map(({ text }) => text);
      expect([await window.messages(), await window.drafts()]).toEqual([stored, []]);
      for (const [name, count] of Object.entries(said)) {
        expect(stored.filter((line) => line.startsWith(name))).toEqual(range(1, count).map((n) => `${name} ${n}`));
      }
    },
  };
}

test.each([
  ["websocket", "over WebSocket"],
  ["sse", "over SSE"],
  ["poll", "over long-poll"],
  ["webtransport", "over WebTransport"],
])("on %s the chat works through cuts and a kill -9", async (transport, shown) => {
  const { server, proxy, udp } = await fullNetwork({ command: "demo" });
  const alice = await visit(`${proxy.url}/?transport=${transport}`);
  const { talk, type, expectAgreement } = conversation(alice, server);
  await talk();

  // The kill comes first, while the delays are short: after it the chat comes back unaided.
  await Promise.all([type(), server.kill()]);
  await type();
  await server.run();
  await talk();
  await expectAgreement();

  await alice.cutNetwork();
  await talk();
  await alice.restoreNetwork();
  await expectAgreement();

  udp.dropping = true;
  proxy.goOffline();
  await talk();
  await expect.poll(() => alice.text("#status")).toBe("Reconnecting");
  udp.dropping = false;
  proxy.goOnline();
  await alice.page.$eval("#try-now", (button) => (button as HTMLElement).click());
  await expectAgreement();
  expect(await alice.text("#transport")).toBe(shown);
});

test("the chat is forced down to SSE and to long-poll, and finds its way back up", async () => {
  const { server, proxy } = await network({ command: "demo" });
  const alice = await visit(proxy.url);
  const { talk, expectAgreement } = conversation(alice, server);
  let blocked: string[] = [];
  proxy.onLink = (link) =>
    link.clientSide.on("data", (bytes: Buffer) => blocked.some((path) => bytes.includes(path)) && link.cut());

  for (const [paths, shown] of [
    [["/v1/ws"], "over SSE"],
    [["/v1/ws", "/v1/stream"], "over long-poll"],
    [[], "over WebSocket"],
  ] as const) {
    blocked = [...paths];
    if (paths.length > 0) for (const link of proxy.links) link.cut();
    await expect.poll(() => talk().then(() => alice.text("#transport")), { ...PATIENT, interval: 700 }).toBe(shown);
    await talk();
    await expectAgreement();
  }
});
