/** No cause of subscribing again may become a tight loop. */

import { expect, test } from "vitest";
import { listen, range } from "./support/recorder.js";
import type { Script } from "./support/server.js";
import { connected, pass } from "./support/stage.js";

test.each([
  ["a reset", { type: "reset", reason: "rewound", cursor: "0" }],
  ["a broken stream", { type: "message", seq: 0, cursor: "0-other" }],
])("backs off when every subscription meets %s, and is prompt again once one has held", async (_name, frame) => {
  const { server, room } = await connected();
  const spoil = (): void => server.peer.wire.push({ channel: "room", ...frame });
  const spoiled: Script = (asked, peer) => {
    peer.serve(asked);
    spoil();
  };
  server.onNext("subscribe", ...Array(100).fill(spoiled));
  listen(room);
  await pass(10_000);
  expect(server.received("subscribe")).toHaveLength(7);

  server.scripts.length = 0;
  await pass(10_000);
  spoil();
  await pass();
  expect(server.received("subscribe")).toHaveLength(9);
});

test("listeners that outrun each other's maxBehind don't trade the lead without pause", async () => {
  const { server, room } = await connected();
  const busy: Script = (asked, peer) => {
    for (const value of range(1, 5)) server.append(value);
    peer.serve(asked);
  };
  server.onNext("subscribe", ...Array(100).fill(busy));
  const patient = listen(room, { after: "0" });
  listen(room, { after: "0", maxBehind: 1 });
  listen(room, { after: "0", maxBehind: 1 });
  await pass(10_000);
  expect(server.received("subscribe").length).toBeLessThan(15);
  expect(patient.data).toEqual(server.stored());
});

test("many listeners that each need the lead once don't wait", async () => {
  const { server, room } = await connected();
  server.publish(1);
  const all = range(1, 10).map(() => listen(room, { after: "oldest" }));
  await pass(200);
  expect(all.map(({ data }) => data)).toEqual(Array(10).fill([1]));
});
