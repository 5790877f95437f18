import { expect, test } from "vitest";
import { listen, range } from "../sdk/test/support/recorder.js";
import { goOffline, join, listenLive, network, ROOM, scene } from "./support/scene.js";

test.each([
  ["an empty", []],
  ["a quiet", ["old"]],
])("a client that drops from %s channel before any message gets the three it missed", async (_kind, earlier) => {
  const { server, proxy } = await network();
  if (earlier.length > 0) await server.publish(ROOM, earlier);
  const { client, room } = join(proxy, "alice");
  const heard = await listenLive(room);
  await goOffline(proxy, client);
  await server.publish(ROOM, [1, 2, 3]);
  proxy.goOnline();
  await expect.poll(() => heard.story).toEqual(["live", 1, 2, 3, "live"]);
});

test("a trimmed cursor gives a reset, and delivery goes on from the floor", async () => {
  const { server, proxy, client, room, heard } = await scene({
    config: '[[channels]]\nmatch = "room:*"\nkeep_last = 2\n',
    env: { SEQLINE_SWEEP_INTERVAL: "50ms" },
  });
  await goOffline(proxy, client);
  await server.publish(ROOM, range(1, 5));
  await expect.poll(() => server.stored(ROOM)).toEqual([4, 5]);
  proxy.goOnline();
  await expect.poll(() => heard.story).toEqual(["live", "reset:expired", 4, 5, "live"]);
  await expect(room.history({ after: "0" })).rejects.toMatchObject({ code: "expired" });
});

test.each([
  ["an unknown", "1-0123456789ab", ["reset:rewound", "live", 2], "rewound"],
  ["a future", "99-0123456789ab", ["reset:rewound", "live", 2], "rewound"],
  ["a malformed", "yesterday", ["end:bad_cursor"], "bad_cursor"],
])("%s cursor is named as such, and the channel stays usable", async (_kind, after, story, code) => {
  const { room, heard } = await scene();
  await room.send(1).done;
  const stray = listen(room, { after });
  await expect(room.history({ after })).rejects.toMatchObject({ code });
  await expect.poll(() => stray.story).toContain(story[0]);
  await room.send(2).done;
  await expect.poll(() => [heard.data, stray.story]).toEqual([[1, 2], story]);
});

test("a reader that is too far behind jumps to the latest", async () => {
  const { server, proxy } = await network();
  const { client, room } = join(proxy, "alice");
  const heard = await listenLive(room, { last: 2, maxBehind: 10 });
  await goOffline(proxy, client);
  await server.publish(ROOM, range(1, 11));
  proxy.goOnline();
  await expect.poll(() => heard.story).toEqual(["live", "reset:too_far_behind", 10, 11, "live"]);
});

test("late listeners catch up on a busy channel and hear each message once", async () => {
  const { server, room, heard } = await scene();
  await server.publish(ROOM, range(1, 450));
  const late = [listen(room, { after: "0" }), listen(room, { after: "oldest" }), listen(room, { last: 1000 })];
  for (const value of range(451, 500)) await server.publish(ROOM, [value]);
  for (const listener of [heard, ...late]) await expect.poll(() => listener.data).toEqual(range(1, 500));
});

test("numbers that JavaScript would round keep their text, live and in history", async () => {
  const { server, room, heard } = await scene();
  const raw = '{"id":12345678901234567890,"price":1.10}';
  await server.request("POST", `channels/${ROOM}/messages`, `{"data": ${raw}}`);
  await expect.poll(() => heard.messages).toMatchObject([{ raw }]);
  expect((await room.history()).messages).toEqual(heard.messages);
});
