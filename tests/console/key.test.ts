/** How the console gets, keeps and gives up the API key. */

import { expect, test } from "vitest";
import { call, verdict } from "../support/http.js";
import { startServer } from "../support/scene.js";
import { API_KEY, mintToken } from "../support/server.js";
import { consoleBrowser } from "./window.js";

const { open, visit } = consoleBrowser();

test("a wrong key and a user's token open nothing, and the right key does", async () => {
  const window = await open(await startServer());
  for (const [key, answer] of [
    ["not-the-key", /not this server's API key/],
    [mintToken("alice", { rooms: "*" }), /a user's token/],
    ["ключ", /not this server's API key/],
  ] as const) {
    await window.signIn(key);
    await window.shows("#sign-in-note", answer);
    expect(await window.texts("h1")).toEqual(["Seqline console"]);
    expect(await window.page.evaluate(() => sessionStorage.length)).toBe(0);
  }
  await window.signIn(` ${API_KEY} `);
  await window.shows("h1", "Overview");
});

test("the key outlives a reload, is in no URL and no lasting storage, and goes with signing out", async () => {
  const server = await startServer();
  await server.publish("room:a", ["private"]);
  const window = await visit(server, "#channels=room:a");
  await window.page.reload();
  await window.shows("#messages code", '"private"');
  expect([window.page.url(), ...window.requested].join()).not.toContain(API_KEY);
  expect(await window.page.evaluate(() => JSON.stringify(localStorage) + document.cookie)).not.toContain(API_KEY);

  await Promise.all([window.page.waitForNavigation(), window.page.click("#sign-out")]);
  await window.shows("h1", "Seqline console");
  expect(await window.page.evaluate(() => JSON.stringify(sessionStorage))).not.toContain(API_KEY);
  expect(await window.page.content()).not.toContain("private");
});

test("a key that the server no longer takes is asked for anew", async () => {
  const server = await startServer();
  const window = await visit(server);
  await server.kill();
  const key = `another-${API_KEY}`;
  await Promise.all([window.page.waitForNavigation(), server.run({ SEQLINE_API_KEY: key })]);
  await window.shows("#sign-in-note", "The server no longer takes that key.");
  await window.signIn(key);
  await window.shows("h1", "Overview");
});

test("under a path prefix, and with no other origin allowed, it calls only routes under that prefix", async () => {
  const server = await startServer({ config: 'path_prefix = "/real/time"\nallowed_origins = []' });
  const site = { url: `${server.url}/real/time` };
  const window = await visit(site, "#channels=room:a");
  await window.shows("#tail-state", "Live");
  const sent = call(site, "POST", "/v1/channels/room:a/messages", { as: API_KEY, body: '{"data": 1}' });
  expect(await verdict(sent)).toBe("201");
  await window.fill("#data", "2");
  await window.press("#publish button");
  await window.shows("#messages code", "2", "1");
  await window.shows("#channel-list a", "room:a2");
  expect(window.requested.filter((url) => !url.startsWith(site.url) && !url.startsWith("data:"))).toEqual([]);
});
