import { expect, onTestFinished, test, vi } from "vitest";
import { listen, unreliable } from "../sdk/test/support/recorder.js";
import { join, network, ROOM, scene } from "./support/scene.js";
import { mintToken } from "./support/server.js";

const HOUR = 3_600_000;
const TOKEN_MS = 2000;

/** Puts the SDK's timers and steady clock on a laptop whose lid can be shut. */
function laptop(): { sleep(): void; wake(): void } {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"] });
  let awake = true;
  const crystal = setInterval(() => awake && vi.advanceTimersByTime(5), 5);
  onTestFinished(() => {
    clearInterval(crystal);
    vi.useRealTimers();
  });
  return {
    sleep() {
      awake = false;
    },
    wake() {
      awake = true;
    },
  };
}

test("when the token expires during sleep, the client gets a new one, catches up and flushes", async () => {
  const lid = laptop();
  const token = () => mintToken("alice", { ttlMs: TOKEN_MS });
  const { server, proxy, room, heard, errors } = await scene({}, { token });
  proxy.link.silence();
  const send = room.send("typed before the lid shut");
  lid.sleep();
  await proxy.link.down.sees("token_expired");
  await server.publish(ROOM, ["said meanwhile"]);

  lid.wake();
  proxy.link.cut();
  expect((await send.done).status).toBe("sent");
  await expect.poll(() => heard.data).toEqual(["said meanwhile", "typed before the lid shut"]);
  expect(errors).toEqual([]);
});

test("a token callback that throws, hangs and then works is never live before it is", async () => {
  const { server } = await network();
  const token = unreliable(() => mintToken("alice"));
  const { client, room, states, errors } = join(server, "alice", { token, timeouts: { tokenMs: 200 } });
  const liveAfter = await new Promise((resolve) => room.subscribe({ onLive: () => resolve([...states]) }));
  expect(liveAfter).toMatchObject([{ status: "reconnecting" }, { status: "reconnecting" }, { status: "connected" }]);
  expect(errors).toMatchObject([{ code: "token_failed" }, { code: "token_failed" }]);
  expect(client.state.status).toBe("connected");
});

test.each([
  ["two hours fast", 2 * HOUR, 2 * HOUR],
  ["two hours slow", -2 * HOUR, -2 * HOUR],
  ["jumping by two days", -24 * HOUR, 24 * HOUR],
])("a device clock that is %s causes no loop of refreshes and no wrong expiry", async (_name, firstMs, laterMs) => {
  const trueNow = Date.now;
  const clock = vi.spyOn(Date, "now").mockImplementation(() => trueNow() + firstMs);
  onTestFinished(() => clock.mockRestore());
  const token = vi.fn(() => mintToken("alice", { ttlMs: TOKEN_MS }));
  const { proxy, room } = await scene({ env: { SEQLINE_DEDUPE_WINDOW: "60s" } }, { token });
  const since = performance.now();

  proxy.link.up.hold();
  const send = room.send("resent");
  await expect.poll(() => send.status).toBe("sending");
  clock.mockImplementation(() => trueNow() + laterMs);
  proxy.link.cut();
  expect((await send.done).status).toBe("sent");

  // The fourth is asked for after the first has run out.
  await expect.poll(() => token.mock.calls.length).toBeGreaterThanOrEqual(4);
  expect(performance.now() - since).toBeGreaterThan(TOKEN_MS);
  expect(proxy.links).toHaveLength(2);
});

test("a renewed token without the grant ends the subscription, and the inbox stays open", async () => {
  const token = vi.fn(() => mintToken("alice", { ttlMs: TOKEN_MS }));
  const { server, client, heard } = await scene({}, { token });
  token.mockImplementation(() => mintToken("alice", { rooms: "room:other" }));
  const inbox = listen(client.inbox, { after: "0" });
  await expect.poll(() => heard.story).toEqual(["live", "end:forbidden"]);
  await server.publish("user:alice", ["for you"]);
  await expect.poll(() => inbox.data).toEqual(["for you"]);
});

test("a user whose id can't be in a channel's name has an inbox all the same", async () => {
  const { server } = await network();
  const inbox = listen(join(server, "a/b*100%é").client.inbox);
  await expect.poll(() => inbox.story).toEqual(["live"]);
});

test.each([
  ["unauthorized", () => `${mintToken("alice")}x`],
  ["user_mismatch", () => mintToken("bob")],
  ["token_expired", mintToken("alice", { ttlMs: -1000 })],
])("a client that is refused as %s closes, and nothing of its outbox is stored", async (reason, token) => {
  const { server } = await network();
  const { client, room } = join(server, "alice", { token });
  expect(await room.send("mine").done).toMatchObject({ status: "failed", error: { code: reason } });
  expect(client.state).toMatchObject({ status: "closed", reason });
  expect(await server.stored(ROOM)).toEqual([]);
});
