import { expect, test, vi } from "vitest";
import { listen, range } from "./support/recorder.js";
import { failWith, ignore } from "./support/server.js";
import { connected, pass, recover } from "./support/stage.js";

/** A listener that is live and has heard message 1. */
async function listening(options = {}) {
  const stage = await connected();
  const heard = listen(stage.room, options);
  await pass();
  stage.server.publish(1);
  await pass();
  heard.story.length = 0;
  const push = (message: object): void => stage.server.peer.wire.push({ type: "message", ...message });
  return { ...stage, heard, push };
}

test.each([
  [{}, ["live", 6]],
  [{ last: 2 }, [4, 5, "live", 6]],
  [{ after: "3-mark2" }, [4, 5, "live", 6]],
  [{ after: "oldest" }, [3, 4, 5, "live", 6]],
  [{ after: "0" }, ["reset:expired", 3, 4, 5, "live", 6]],
  [{ after: "0", last: 1 }, ["reset:expired", 5, "live", 6]],
  [{ after: "4-other" }, ["reset:rewound", "live", 6]],
  [{ after: "9-other", last: 1 }, ["reset:rewound", 5, "live", 6]],
  [{ after: "2-mark1", maxBehind: 2, last: 1 }, ["reset:too_far_behind", 5, "live", 6]],
  [{ after: "nonsense" }, ["end:bad_cursor"]],
])("%j hears the same whether it is first or joins another", async (options, expected) => {
  for (const company of ["none", "same tick", "earlier"]) {
    const { server, room } = await connected();
    server.publish(...range(1, 5));
    server.log().trimTo(3);
    const other = company === "none" ? undefined : listen(room);
    if (company === "earlier") await pass();
    const heard = listen(room, options);
    await pass();
    server.publish(6);
    await pass();
    expect(heard.story, company).toEqual(expected);
    if (other) expect(other.story, company).toEqual(["live", 6]);
  }
});

test("resumes from its cursor after a cut, and is live again only when it has caught up", async () => {
  const stage = await listening();
  stage.server.goDown();
  stage.server.publish(2, 3);
  await recover(stage);
  expect(stage.heard.story).toEqual([2, 3, "live"]);
});

test("drops a repeat", async () => {
  const { server, heard, push } = await listening();
  const second = server.append(2);
  for (const message of [second, second, ...server.log().messages]) push(message);
  await pass(1000);
  expect(heard.story).toEqual([2]);
  expect(server.received("subscribe")).toHaveLength(1);
});

test("holds what lies past a hole, and asks for nothing if the hole is filled in time", async () => {
  const { server, heard, push } = await listening();
  const second = server.append(2);
  push(server.append(3));
  await pass(250);
  expect(heard.story).toEqual([]);
  push(second);
  await pass(1000);
  expect(heard.story).toEqual([2, 3]);
  expect(server.received("subscribe")).toHaveLength(1);
});

test("fetches a hole after 300 ms", async () => {
  const { server, heard, push } = await listening();
  server.append(2);
  push(server.append(3));
  await pass(350);
  expect(heard.story).toEqual([2, 3]);
});

test("does not take its own number with another mark for a repeat", async () => {
  const { server, heard, push } = await listening({ last: 5 });
  server.log().rewindBy(1);
  push(server.append("another 1"));
  await pass();
  expect(heard.story).toEqual(["reset:rewound", "another 1", "live"]);
});

test("is told of a rewind while it is live", async () => {
  const { server, heard } = await listening({ last: 5 });
  server.log().rewindBy(1);
  server.publish("a", "b");
  await pass();
  expect(heard.story).toEqual(["reset:rewound", "a", "b", "live"]);
});

test("moves past a kind that it doesn't know", async () => {
  const { server, heard, room } = await listening();
  server.append(null, "novel");
  server.publish(3);
  const page = room.history();
  await pass();
  expect(heard.story).toEqual([3]);
  expect((await page).messages.map(({ data }) => data)).toEqual([1, 3]);
});

test("subscribes again after a passing fault or no answer", async () => {
  const { server, room } = await connected();
  server.onNext("subscribe", failWith("store_unavailable", true), ignore);
  const heard = listen(room);
  await pass(34_000);
  expect(heard.story).toEqual(["live"]);
  expect(server.peers).toHaveLength(1);
});

test("ends when access does, and doesn't come back with the next link", async () => {
  const stage = await listening();
  stage.server.peer.wire.push({ type: "unsubscribed", channel: "room", reason: "forbidden" });
  await pass();
  await recover(stage);
  expect(stage.heard.story).toEqual(["end:forbidden"]);
  expect(stage.server.received("subscribe")).toHaveLength(1);
});

test("a handler that throws or rejects is reported and stops nothing", async () => {
  const { server, room, errors } = await connected();
  const heard = listen(room, { after: "0", onMessage: ({ seq }) => expect(seq).not.toBe(3) });
  room.subscribe({ after: "0", onMessage: async ({ seq }) => expect(seq).not.toBe(7) });
  server.publish(...range(1, 10));
  await pass();
  expect(heard.data).toEqual(range(1, 10));
  expect(errors).toMatchObject(Array(2).fill({ code: "handler_failed", cause: expect.any(Error) }));
});

test("a reset or an end that nobody handles is an error event", async () => {
  const { room, errors } = await connected();
  room.subscribe({ after: "5-other" });
  room.subscribe({ after: "nonsense" });
  await pass();
  expect(errors.map(({ code }) => code)).toEqual(["rewound", "bad_cursor"]);
});

test("an error handler that throws goes to the console", async () => {
  const log = vi.spyOn(console, "error").mockImplementation(() => {});
  const { client, room } = await connected();
  client.on("error", () => JSON.parse("{"));
  room.subscribe({ after: "nonsense" });
  await pass();
  expect(log).toHaveBeenCalledOnce();
});
