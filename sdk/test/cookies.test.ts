/** A client with no token, whose credential is whatever cookie the browser has. */

import type { SeqlineOptions } from "seqline";
import { expect, test, vi } from "vitest";
import { Gateway } from "./support/gateway.js";
import { listen } from "./support/recorder.js";
import { type Script, ScriptedServer } from "./support/server.js";
import { connected, HOUR, pass, start } from "./support/stage.js";

function alicesBrowser() {
  const server = Object.assign(new ScriptedServer(), { cookie: "alice" });
  const fetch = vi.fn(new Gateway(server).fetch);
  return { server, fetch, options: { token: undefined, fetch } satisfies SeqlineOptions };
}

test.each([
  ["token_expired", 4401],
  ["disconnected", 4503],
  ["backend_unavailable", 4503],
])("comes back with backoff after %s, and loses nothing", async (code, closeCode) => {
  const { server, options } = alicesBrowser();
  const { client, room, errors } = await connected(options, server);
  const heard = listen(room);
  await pass();
  server.peer.refuse(code, closeCode);
  await pass();
  room.send("meanwhile");
  expect(client.state).toMatchObject({ status: "reconnecting", error: { code } });
  await pass(1000);
  expect([heard.data, errors]).toEqual([["meanwhile"], []]);
});

test("stops when its cookie is refused", async () => {
  const { server, options } = alicesBrowser();
  const { client } = await connected(options, server);
  server.cookie = "forged";
  server.peer.refuse("token_expired", 4401);
  await pass(HOUR);
  expect([client.state, server.peers.length]).toMatchObject([{ status: "closed", reason: "unauthorized" }, 2]);
});

test.each(["sse", "poll"] as const)("on %s nothing is sent under the next user's cookie", async (transport) => {
  const { server, options } = alicesBrowser();
  const { client, room } = await connected({ ...options, transports: [transport] }, server);
  server.cookie = "bob";
  room.send("from alice");
  await pass(HOUR);
  expect([client.state, server.stored()]).toMatchObject([{ status: "closed", reason: "user_mismatch" }, []]);
});

test("a backend that hangs and then fails costs the best transport nothing", async () => {
  const { server, options, fetch } = alicesBrowser();
  const failIn =
    (ms: number): Script =>
    (_, peer) =>
      setTimeout(() => peer.refuse("backend_unavailable", 4503), ms);
  server.onNext("hello", failIn(5000), failIn(1000));
  const { states } = start({ ...options, transports: ["websocket", "sse"] }, server);
  await pass(HOUR);
  expect(states).toMatchObject([{ error: { code: "backend_unavailable" } }, { transport: "websocket" }]);
  expect(fetch).toHaveBeenCalledTimes(1);
});
