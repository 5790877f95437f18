import { Seqline } from "seqline";
import { expect, test, vi } from "vitest";
import { listen, unreliable } from "./support/recorder.js";
import { ScriptedServer } from "./support/server.js";
import { connected, HOUR, moveDeviceClock, pass, recover, sleep, start } from "./support/stage.js";

async function withHourlyTokens() {
  const server = new ScriptedServer();
  const token = vi.fn(() => `alice@${server.now() + HOUR}`);
  return { ...(await connected({ token }, server)), token };
}

test.each([0, 2 * HOUR, -2 * HOUR])(
  "renews its token hourly on one link when the clock jumps %d ms",
  async (jumpMs) => {
    const { server, token } = await withHourlyTokens();
    moveDeviceClock(jumpMs);
    await pass(3 * HOUR);
    expect(token).toHaveBeenCalledTimes(4);
    expect(server.received("auth")).toHaveLength(3);
    expect(server.peers).toHaveLength(1);
  },
);

test("reuses a good token after a cut, to spare the backend", async () => {
  const { server, token, client } = await withHourlyTokens();
  server.peer.wire.cut();
  await pass(1050);
  expect(client.state.status).toBe("connected");
  expect(token).toHaveBeenCalledTimes(1);
});

test("replaces a token that expired during sleep without another wait", async () => {
  const { server, token, room } = await withHourlyTokens();
  sleep(server, 8 * HOUR);
  server.peer.wire.cut();
  const send = room.send("good morning");
  await pass(1050);
  expect(send.status).toBe("sent");
  expect(token).toHaveBeenCalledTimes(2);
});

test("tries a failed renewal again while the token lasts", async () => {
  const { server, token, errors } = await withHourlyTokens();
  token.mockImplementationOnce(() => "");
  await pass(HOUR - 1000);
  expect(errors).toMatchObject([{ code: "token_failed" }]);
  expect(server.received("auth")).toHaveLength(1);
});

test("does not spin on a callback that keeps giving the same token", async () => {
  const server = new ScriptedServer();
  const token = vi.fn().mockReturnValue(`alice@${server.now() + HOUR}`);
  const { client } = start({ token }, server);
  await pass(HOUR + 60_000);
  expect(client.state).toMatchObject({ status: "reconnecting", error: { code: "token_expired" } });
  expect(token.mock.calls.length).toBeLessThan(20);
});

test("a token that lasts for years is not renewed at once", async () => {
  const server = new ScriptedServer();
  await connected({ token: () => `alice@${server.now() + 50_000 * HOUR}` }, server);
  await pass(HOUR);
  expect(server.received("auth")).toEqual([]);
});

test("recovers from a callback that throws and then hangs", async () => {
  const { states, errors } = start({ token: unreliable(() => "alice") });
  await pass(13_050);
  expect(states.map(({ status }) => status)).toEqual(["reconnecting", "reconnecting", "connected"]);
  expect(errors.map(({ message }) => message)).toEqual([
    "the token callback threw",
    "the token callback did not answer in time",
  ]);
});

test.each([
  ["unauthorized", { token: (): string => "forged" }],
  ["token_expired", { token: "alice@1" }],
  ["user_mismatch", { token: (): string => "bob", user: "alice" }],
])("stops for %s, reports it and fails what was waiting", async (reason, options) => {
  const { client, server, room, errors } = start(options);
  const send = room.send(1);
  await pass(HOUR);
  expect(client.state).toMatchObject({ status: "closed", reason });
  expect(errors).toMatchObject([{ code: reason }]);
  expect(send.outcome).toMatchObject({ status: "failed", error: { code: reason } });
  expect(server.peers).toHaveLength(1);
});

test("reconnect brings back a refused client with its subscriptions", async () => {
  const stage = start({ token: vi.fn().mockReturnValueOnce("forged").mockReturnValue("alice") });
  const heard = listen(stage.room);
  await pass();
  await recover(stage);
  stage.server.publish(1);
  await pass();
  expect(heard.story).toEqual(["live", 1]);
});

test("never sends one user's outbox as another, even without the user option", async () => {
  const { client, server, room } = await connected({
    token: vi.fn().mockReturnValueOnce("alice").mockReturnValue("bob"),
  });
  server.peer.refuse("token_expired", 4401);
  await pass();
  room.send("from alice");
  await pass(5000);
  expect(client.state).toMatchObject({ status: "closed", reason: "user_mismatch" });
  expect(server.stored()).toEqual([]);
});

test("the inbox is the user's own channel, once the user is known", async () => {
  expect(start({ user: "a/b", token: "a/b" }).client.inbox.name).toBe("user:a%2Fb");
  const { client } = start();
  expect(() => client.inbox).toThrow(/pass the user option/);
  await pass();
  expect(client.inbox.name).toBe("user:alice");
});

test.each(["<html>502</html>", "Bad Gateway", "", "\n", null, { token: "alice" }])(
  "backs off from a callback that gives %j, and never shows that to the server",
  async (answer) => {
    const token = vi.fn().mockReturnValueOnce(answer).mockReturnValue("alice\r\n");
    const { client, server, errors } = await connected({ token });
    expect(client.state).toMatchObject({ status: "reconnecting", error: { code: "token_failed" } });
    await pass(1000);
    expect(errors).toMatchObject([{ code: "token_failed", retry: true }]);
    expect(server.received("hello")).toMatchObject([{ token: "alice" }]);
  },
);

test("an error page in place of a renewal leaves the link up", async () => {
  const { server, token, states } = await withHourlyTokens();
  token.mockReturnValueOnce("<html>502 Bad Gateway</html>");
  await pass(HOUR);
  expect(server.received("auth")).toMatchObject([{ token: expect.stringMatching(/^alice@/) }]);
  expect(states).toMatchObject([{ status: "connected" }]);
});

test("a refusal that nobody listens for goes to the console, and close() does not", async () => {
  const log = vi.spyOn(console, "error").mockImplementation(() => {});
  const server = new ScriptedServer();
  const client = new Seqline("http://seqline.test", { token: "alice@1", WebSocket: server.WebSocket });
  await pass();
  client.close();
  expect(log.mock.calls).toMatchObject([[{ code: "token_expired" }]]);
});

test("a refusal pauses a subscription, which goes on from its cursor", async () => {
  const stage = await connected();
  const heard = listen(stage.room);
  await pass();
  stage.server.peer.refuse("token_expired", 4401);
  stage.server.publish(1);
  await pass(HOUR);
  expect(stage.errors).toMatchObject([{ code: "token_expired" }]);
  await recover(stage);
  expect(heard.story).toEqual(["live", 1, "live"]);
});
