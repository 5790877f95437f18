/** The chat in a real browser, as the real binary serves it. */

import { Backend } from "seqline/server";
import { expect, test } from "vitest";
import { range } from "../sdk/test/support/recorder.js";
import { asChat, chatBrowser, LOBBY, startDemo } from "./support/chat.js";
import { insist } from "./support/presence.js";
import { API_KEY } from "./support/server.js";

const { open, visit } = chatBrowser();

const lines = (first: number, last: number, prefix = "line") => range(first, last).map((n) => `${prefix} ${n}`);

test("two windows type through a kill -9, and both show every message once, in the same order", async () => {
  const server = await startDemo();
  const windows = { alice: await visit(server, "alice"), bob: await visit(server, "bob") };
  const bothType = (first: number, last: number) =>
    Promise.all(
      Object.entries(windows).map(async ([name, window]) => {
        for (const line of lines(first, last, name)) await window.say(line);
      }),
    );

  const typing = bothType(1, 12);
  await expect.poll(async () => (await windows.alice.messages()).length).toBeGreaterThan(3);
  await server.kill("SIGKILL");
  await typing;
  await bothType(13, 15);
  expect(await windows.bob.drafts()).toContain("bob 15");
  await expect.poll(() => windows.alice.text("#banner-text")).toMatch(/^Reconnecting, attempt \d+, in \d+ s$/);
  await Promise.all([server.run(), bothType(16, 20)]);

  // The chat has the SDK's own delays, of which one may last 30 s.
  await expect.poll(() => server.stored(LOBBY), { timeout: 40_000, interval: 100 }).toHaveLength(40);
  const order = ((await server.stored(LOBBY)) as { text: string }[]).map(({ text }) => text);
  for (const [name, window] of Object.entries(windows)) {
    expect(order.filter((line) => line.startsWith(name))).toEqual(lines(1, 20, name));
    await expect.poll(() => window.messages()).toEqual(order);
    expect(await window.texts("#messages .mine .text")).toEqual(lines(1, 20, name));
    expect([await window.drafts(), await window.text("#banner-text")]).toEqual([[], ""]);
  }
});

test("with the network cut a message waits, and then takes its place after what was missed", async () => {
  const server = await startDemo();
  const alice = await visit(server, "alice");
  await expect.poll(() => alice.text("#notice")).toMatch(/Say hello/);
  await alice.cutNetwork();
  expect(await alice.text("#banner-text")).toBe("Offline: your messages will be sent when you're back");
  await alice.say("regretted");
  await alice.say("written offline");
  await alice.page.click("#drafts button");
  await server.publish(LOBBY, asChat(["missed"]));
  await expect.poll(() => alice.drafts()).toEqual(["written offline"]);
  expect(await alice.messages()).toEqual([]);

  await alice.restoreNetwork();
  await expect.poll(() => alice.messages()).toEqual(["missed", "written offline"]);
  expect([await alice.drafts(), await alice.text("#banner-text")]).toEqual([[], ""]);
});

test("shows the last 50 messages, and scrolls back to the first without losing its place", async () => {
  const server = await startDemo();
  await server.publish(LOBBY, asChat(lines(1, 120)));
  const alice = await visit(server, "alice");
  await expect.poll(() => alice.messages()).toEqual(lines(71, 120));
  for (const first of [21, 1]) {
    const top = await alice.page.$("#messages li");
    await alice.page.$eval("#timeline", (timeline) => timeline.scrollTo(0, 0));
    await expect.poll(() => alice.messages()).toEqual(lines(first, 120));
    expect(await top?.isIntersectingViewport()).toBe(true);
  }
  expect(await alice.text("#earlier")).toBe("");
});

test("the newest message stays in view when the window shrinks, as under a phone's keyboard", async () => {
  const server = await startDemo();
  await server.publish(LOBBY, asChat(lines(1, 30)));
  const alice = await visit(server, "alice");
  await expect.poll(() => alice.messages()).toHaveLength(30);
  // A scroll event comes with the next frame, and must not be taken for the reader's.
  await alice.page.evaluate(() => new Promise(requestAnimationFrame));
  await alice.page.setViewport({ width: 375, height: 350 });
  const newest = await alice.page.$("#messages li:last-child");
  await expect.poll(() => newest?.isIntersectingViewport()).toBe(true);
});

test("replays 200 missed messages, and jumps to the latest when there are more", async () => {
  const server = await startDemo();
  const alice = await visit(server, "alice");
  await expect.poll(() => alice.text("#notice")).toMatch(/Say hello/);
  for (const { missed, shown } of [
    { missed: lines(1, 200), shown: lines(1, 200) },
    { missed: lines(201, 401), shown: lines(352, 401) },
  ]) {
    await alice.cutNetwork();
    await server.publish(LOBBY, asChat(missed));
    await alice.restoreNetwork();
    await expect.poll(() => alice.messages()).toEqual(shown);
  }
  expect(await alice.text("#toast")).toMatch(/jumped to the latest/);
});

test("messages and nicknames stay text, whatever they look like", async () => {
  const server = await startDemo();
  const markup = '<img src="x" onerror="alert(1)"><b>bold</b> &amp;';
  const eve = await visit(server, "<b>eve</b>");
  await eve.say(markup);
  await expect.poll(() => eve.messages()).toEqual([markup]);
  await server.publish(LOBBY, [null, { text: ["<b>"] }]);
  const bob = await visit(server, "bob");
  await expect.poll(() => bob.messages()).toEqual([markup, "null", '{"text":["<b>"]}']);
  expect(await bob.texts(".author")).toContain("<b>eve</b>");
  for (const { page } of [eve, bob]) expect(await page.$$("b, #timeline img")).toEqual([]);
});

test("rooms are apart, and a reload keeps the nickname and the room", async () => {
  const alice = await visit(await startDemo(), "alice");
  await alice.say("in the lobby");
  await alice.enter("#join-name", "Tea / Cake");
  await expect.poll(() => alice.text("#notice")).toMatch(/#tea-cake/);
  await alice.say("over tea");
  await expect.poll(() => alice.messages()).toEqual(["over tea"]);
  await alice.page.reload();
  await expect.poll(() => alice.texts(".mine .text")).toEqual(["over tea"]);
  await alice.page.click('a[href="#lobby"]');
  await expect.poll(() => alice.messages()).toEqual(["in the lobby"]);
});

test("a nickname that the server refuses is explained, and another can be tried", async () => {
  const window = await open(await startDemo());
  await window.enter("#nickname", "   ");
  await expect.poll(() => window.text("#sign-in-error")).toMatch(/nickname/i);
  await window.signIn("alice");
  expect(await window.text("#my-name")).toBe("alice");
});

test("an erased message leaves an open chat and its preview, and a window that was offline follows", async () => {
  const server = await startDemo();
  const backend = new Backend(server.url, API_KEY);
  const [alice, bob] = [await visit(server, "alice"), await visit(server, "bob")];
  for (const line of ["first", "kept", "last"]) await alice.say(line);
  for (const window of [alice, bob]) await expect.poll(() => window.messages()).toHaveLength(3);
  await bob.cutNetwork();

  const { messages } = await backend.history<{ text: string }>(LOBBY);
  for (const { cursor, data } of messages) if (data.text !== "kept") await backend.erase(LOBBY, cursor);
  await bob.restoreNetwork();
  for (const window of [alice, bob]) {
    await expect.poll(() => window.messages()).toEqual(["kept"]);
    await expect.poll(() => window.text('[href="#lobby"] .preview')).toBe("alice: kept");
    expect(await window.drafts()).toEqual([]);
  }
  expect(await bob.texts("#messages .author")).toEqual(["alice"]);
});

test("the chat lists who is here, and says who is typing until they have sent it", async () => {
  const server = await startDemo();
  const [ana, bo] = [await visit(server, "<b>Ana"), await visit(server, "Bo")];
  for (const window of [ana, bo]) await expect.poll(() => window.texts("#members bdi")).toEqual(["<b>Ana", "Bo"]);
  await insist(
    () => ana.page.type("#text", "a"),
    () => bo.text("#typing"),
  );
  expect([await bo.text("#typing"), await ana.text("#typing")]).toEqual(["<b>Ana is typing…", ""]);
  await ana.say("!");
  await expect.poll(() => bo.messages()).toHaveLength(1);
  expect(await bo.text("#typing")).toBe("");
  await bo.enter("#join-name", "quiet");
  await expect.poll(() => bo.texts("#members bdi")).toEqual(["Bo"]);
});
