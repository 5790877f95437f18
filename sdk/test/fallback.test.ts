import { type ConnectionState, Seqline, type SeqlineOptions } from "seqline";
import { expect, test, vi } from "vitest";
import { Gateway } from "./support/gateway.js";
import { listen, range } from "./support/recorder.js";
import { ScriptedServer } from "./support/server.js";
import { HOUR, pass, start } from "./support/stage.js";
import type { Wire } from "./support/wire.js";

/** What a network may do to a WebSocket. */
const FAULTS = {
  none: () => {},
  "is refused": (wire: Wire) => wire.hangUp(1006),
  hangs: (wire: Wire) => wire.silence(),
  throws() {
    throw new Error("not from this page");
  },
  "passes a welcome and no more": (wire: Wire) => setTimeout(() => wire.silence(), 4),
};

/** A client with the default transports, and the network that it is on. */
function behind(fault: keyof typeof FAULTS, options?: SeqlineOptions) {
  const server = new ScriptedServer();
  const gateway = new Gateway(server);
  const network = { fault, sockets: [] as Wire[] };
  class WebSocket extends server.WebSocket {
    constructor(url: string) {
      super(url);
      network.sockets.push(this);
      if (network.fault === "is refused") this.serverEnd.onText = () => {};
      FAULTS[network.fault](this);
    }
  }
  const stage = start({ transports: undefined, WebSocket, fetch: gateway.fetch, ...options }, server);
  return { network, gateway, ...stage };
}

const story = (states: ConnectionState[]) => states.map((it) => ("transport" in it ? it.transport : it.status));

test("a working WebSocket is all that is tried", async () => {
  const { states, gateway } = behind("none");
  await pass(HOUR);
  expect([story(states), gateway.requests]).toEqual([["websocket"], []]);
});

test.each([
  ["is refused", 50],
  ["throws", 50],
  ["hangs", 2050],
] as const)("when the WebSocket %s, SSE is up within %d ms", async (fault, ms) => {
  const { states } = behind(fault);
  await pass(ms);
  expect(story(states)).toEqual(["sse"]);
});

test("when the WebSocket and the stream both hang, long-poll is up in 4 s, and at once the next time", async () => {
  const { states, gateway, client } = behind("hangs");
  gateway.intercept = ({ route }) => (route === "stream" ? new Promise(() => {}) : undefined);
  await pass(4050);
  client.reconnect();
  await pass();
  expect(story(states)).toEqual(["poll", "connecting", "poll"]);
});

test("a WebSocket that passes a welcome and no more is given up once, and not gone back to", async () => {
  const { states, room, server } = behind("passes a welcome and no more");
  const heard = listen(room, { after: "0" });
  server.publish(1);
  await pass(HOUR);
  expect([story(states), heard.data]).toEqual([["websocket", "reconnecting", "sse"], [1]]);
});

test("an outage counts against no transport, and its error names each", async () => {
  const { states, server, client } = behind("none");
  await pass();
  server.goDown();
  await pass(60_000);
  const message = expect.stringMatching(/^websocket: closed with code 1006; sse: .*; poll: .*/);
  expect(client.state).toMatchObject({ error: { code: "disconnected", message } });
  server.reachable = true;
  await pass(31_000);
  expect(story(states).filter((word) => word !== "reconnecting")).toEqual(["websocket", "websocket"]);
});

test("a server's refusal is not asked for again over the next transport", async () => {
  const { client, gateway } = behind("none", { token: "forged" });
  await pass(HOUR);
  expect([client.state, gateway.requests]).toMatchObject([{ status: "closed", reason: "unauthorized" }, []]);
});

test("the better transport is tried ever more rarely, without a trace, and leaves nothing open", async () => {
  const { states, network, gateway, client } = behind("hangs");
  await pass(HOUR);
  expect([story(states), gateway.requests.length]).toEqual([["sse"], 1]);
  expect(network.sockets.length).toSatisfy((tries: number) => tries > 12 && tries < 32);
  client.close();
  await pass();
  expect([network.sockets.filter((wire) => !wire.closedByClient), gateway.open]).toEqual([[], []]);
  expect(vi.getTimerCount()).toBe(0);
});

test("a better transport takes over under load, with nothing lost or repeated", async () => {
  const { states, network, gateway, server, room } = behind("is refused", { timeouts: { upgradeMs: 200 } });
  const heard = listen(room, { after: "0" });
  await pass();
  network.fault = "none";
  for (const data of range(1, 300)) {
    room.send(data);
    await pass(1);
  }
  await pass();
  expect([heard.data, server.stored()]).toEqual([range(1, 300), range(1, 300)]);
  expect(states).toEqual([expect.objectContaining({ transport: "sse" }), { ...states[0], transport: "websocket" }]);
  expect(gateway.open).toEqual([]);
});

test("a better transport is tried with the latest token", async () => {
  const { states, network, server } = behind("is refused", { token: () => `alice@${server.now() + 120_000}` });
  await pass(HOUR);
  network.fault = "none";
  await pass(HOUR);
  expect(story(states)).toEqual(["sse", "websocket"]);
});

test("a transport that the runtime lacks is skipped", async () => {
  const { states } = behind("none", { transports: ["webtransport", "poll"] });
  await pass();
  expect(story(states)).toEqual(["poll"]);
});

test.each([
  [["sse", "pigeon"], /pigeon is none of websocket, sse, poll, webtransport/],
  [["webtransport"], /this runtime has none of \[webtransport\]/],
  [[], /this runtime has none of \[\]/],
])("the transports %j are refused", (transports, message) => {
  expect(() => new Seqline("http://seqline.test", { transports } as SeqlineOptions)).toThrow(
    expect.objectContaining({ code: "no_transport", message: expect.stringMatching(message) }),
  );
});
