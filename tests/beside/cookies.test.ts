/** Sign-in by cookie in Chromium, from a page on another origin than Seqline. */

import { Backend } from "seqline/server";
import { expect, test } from "vitest";
import { joinIn } from "../networks/tab.js";
import { site } from "../pages/site.js";
import { ROOM } from "../support/scene.js";
import { API_KEY } from "../support/server.js";
import { fullNetwork } from "../support/webtransport.js";
import { Application, PATIENT_WITH_BACKEND } from "./application.js";

const openWindow = site("bare.ts", { quic: true });

const BY_COOKIE = { token: undefined, credentials: "include" } as const;

async function signedIn({ listed = true } = {}) {
  const tab = await (await openWindow()).openTab();
  const application = await Application.start();
  application.sessions.set("first", "alice").set("second", "alice");
  const origin = listed ? new URL(tab.url()).origin : undefined;
  const { server } = await fullNetwork({ env: { ...application.env(origin), ...PATIENT_WITH_BACKEND } });
  const setCookie = (name: string, value: string) =>
    tab.browserContext().setCookie({ name, value, domain: "127.0.0.1", httpOnly: true });
  await setCookie("session", "first");
  await setCookie("other", "none of its business");
  return { tab, application, server, setCookie, backend: new Backend(server.url, API_KEY) };
}

test.each(["websocket", "sse", "poll", "webtransport"] as const)(
  "on %s a cookie signs in, a new one takes over, and a sign-out ends it",
  async (transport) => {
    const { tab, application, server, setCookie, backend } = await signedIn();
    const alice = await joinIn(tab, server.url, "alice", { ...BY_COOKIE, transports: [transport] });
    expect(await alice.send(1)).toBe("sent");
    await expect.poll(alice.heard).toEqual([1]);
    expect((await backend.history(ROOM)).messages).toMatchObject([{ from: "alice" }]);
    expect(application.calls).toMatchObject([{ type: "sign_in", headers: { cookie: "session=first" } }]);

    await setCookie("session", "second");
    application.sessions.delete("first");
    await backend.revoke("alice");
    await server.publish(ROOM, [2]);
    await expect.poll(alice.heard).toEqual([1, 2]);

    application.sessions.clear();
    await backend.revoke("alice");
    await server.publish(ROOM, ["not for her"]);
    await expect.poll(alice.state).toBe("closed");
    expect(await alice.heard()).toEqual([1, 2]);
    expect(new Set(await alice.transports())).toEqual(new Set([transport]));
  },
);

test("a plain EventSource signs in by cookie", async () => {
  const { tab, server } = await signedIn();
  await server.publish("user:alice", ["for you"]);
  const first = await tab.evaluate(
    (url) =>
      new Promise<string>((resolve, reject) => {
        const source = new EventSource(`${url}/v1/events?channel=user:alice&last=1`, { withCredentials: true });
        source.onmessage = ({ data }) => resolve(data);
        source.onerror = () => reject(new Error("the stream failed"));
      }),
    server.url,
  );
  expect(JSON.parse(first)).toMatchObject({ data: "for you" });
});

test("a page that isn't listed gains nothing from the cookie that its socket carries", async () => {
  const { tab, server, application } = await signedIn({ listed: false });
  const alice = await joinIn(tab, server.url, "alice", { ...BY_COOKIE, transports: ["websocket"] });
  await expect.poll(alice.state).toBe("closed");
  expect(application.calls).toEqual([]);
});
