/** `seqline/yjs` on each transport. It runs in Chromium, for the sake of WebTransport's datagrams. */

import { expect, test } from "vitest";
import { site } from "../pages/site.js";
import { ROOM } from "../support/scene.js";
import { mintToken } from "../support/server.js";
import { fullNetwork } from "../support/webtransport.js";
import { syncedStock } from "./editors.js";

const openWindow = site("document.ts", { quic: true });
/** Several chunks, and too large to be delivered live. */
const LARGE = 200_000;

test.each(["websocket", "sse", "poll", "webtransport"] as const)(
  "over %s, small and large edits and awareness pass both ways with a stock client",
  async (transport) => {
    const { server } = await fullNetwork();
    const bo = await syncedStock(server, "bo");
    bo.provider.awareness.setLocalState({ name: "Bo" });
    const page = await (await openWindow()).openTab();
    await page.evaluate((...args) => connectWriter(...args), server.url, "ana", mintToken("ana"), transport);
    await page.evaluate((channel) => {
      writer.open(channel);
      pad.provider.awareness.setLocalState({ name: "Ana" });
    }, ROOM);
    const both = [{ name: "Ana" }, { name: "Bo" }];
    await expect.poll(() => page.evaluate(() => [...pad.provider.awareness.getStates().values()])).toEqual(both);
    await expect.poll(() => [...bo.provider.awareness.getStates().values()].reverse()).toEqual(both);

    for (const piece of ["🙂", "x".repeat(LARGE)]) {
      const before = bo.text.length;
      await page.evaluate((piece) => pad.text.insert(0, piece), piece);
      await expect.poll(() => bo.text.length).toBe(before + piece.length);
      bo.text.insert(0, piece);
      await expect.poll(() => page.evaluate(() => pad.text.length)).toBe(bo.text.length);
    }
    expect(await page.evaluate(() => `${pad.text}`)).toBe(`${"x".repeat(2 * LARGE)}🙂🙂`);
    await expect
      .poll(() => page.evaluate(() => [pad.provider.state, writer.client.state]))
      .toMatchObject([{ status: "saved" }, { transport }]);
  },
);
