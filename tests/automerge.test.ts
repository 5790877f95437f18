/** The Automerge example, against the real binary. */

import { expect, test, vi } from "vitest";
import { SharedDocument } from "../examples/automerge/share.js";
import { goOffline, join, network, ROOM } from "./support/scene.js";

test("edits made apart, through an outage and kill -9, merge for both writers and a newcomer", async () => {
  const { server, proxy } = await network();
  const onLost = vi.fn();
  const open = (at: { url: string }, name: string) => {
    const { client } = join(at, name);
    return { client, list: new SharedDocument<{ items: string[] }>(client.channel(ROOM), () => {}, onLost) };
  };
  const [ana, bo] = [open(proxy, "ana"), open(server, "bo")];
  await ana.list.change((doc) => {
    doc.items = ["milk", "eggs"];
  });
  await expect.poll(() => bo.list.doc.items).toEqual(["milk", "eggs"]);

  await goOffline(proxy, ana.client);
  const sends = [ana.list.change(({ items }) => items.push("🍋")), ana.list.change(({ items }) => items.splice(0, 1))];
  await server.kill("SIGKILL");
  sends.push(bo.list.change(({ items }) => items.unshift("tea")));
  expect(bo.list.change(() => {})).toBeUndefined();
  await server.run();
  proxy.goOnline();

  expect(await Promise.all(sends)).toMatchObject(Array(3).fill({ status: "sent" }));
  for (const { list } of [ana, bo, open(server, "cy")]) {
    await expect.poll(() => list.doc.items).toEqual(["tea", "eggs", "🍋"]);
  }
  expect(await server.stored(ROOM)).toHaveLength(4);
  expect(onLost).not.toHaveBeenCalled();
});
