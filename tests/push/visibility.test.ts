/** A user who is looking gets no push. */

import { Backend } from "seqline/server";
import { expect, test } from "vitest";
import { call } from "../support/http.js";
import type { Device } from "../support/push.js";
import { ROOM } from "../support/scene.js";
import { API_KEY, mintToken, type Server } from "../support/server.js";
import { Wire } from "../support/wire.js";
import { BOB, expectOnly, notify, pushScene, SHORT_LEASE, visiblePage } from "./scene.js";

/** The server counts in whole milliseconds, and only a report from a later one than the message's covers it. */
async function notifyBeforeNow(server: Server): Promise<void> {
  const { time } = await notify(server, "seen");
  await expect.poll(Date.now).toBeGreaterThan(time);
}

/** A push that waits is judged again when its lease ends, which is far off, or when a node starts. */
async function expectDropped(server: Server, phone: Device): Promise<void> {
  await server.kill();
  await server.run();
  await expectOnly(server, phone, []);
}

test("an active user gets no push, though others do, and gets the next once the page is hidden", async () => {
  const { server, service, phone } = await pushScene({ SEQLINE_PUSH_VISIBLE_FOR: "3s" });
  const alices = await service.enrol(server, mintToken("alice"));
  const page = await visiblePage(server);
  expect(page.answer).toMatchObject({ lease_ms: 3000 });
  await notify(server, "seen", { users: ["bob", "alice"] });
  await page.stayUntilSeen([server]);
  await expectOnly(server, alices, ["seen"], "alice");
  await page.report(false);

  await notify(server, "unseen", { channel: "room:other" });
  await expectOnly(server, phone, ["unseen"]);
});

test("a page that is hidden just after a message has shown it", async () => {
  const { server, phone } = await pushScene(SHORT_LEASE);
  const page = await visiblePage(server);
  await notifyBeforeNow(server);
  await page.report(false);
  await expectDropped(server, phone);
});

test("one visible page is enough", async () => {
  const { server, phone } = await pushScene(SHORT_LEASE);
  const [laptop, desktop] = [await visiblePage(server, "laptop"), await visiblePage(server, "desktop")];
  await laptop.report(false);
  await notifyBeforeNow(server);
  await desktop.report(false);
  await expectDropped(server, phone);
});

test("when a visible page falls silent, the push waits for its lease and is then sent", async () => {
  const { server, phone } = await pushScene({ SEQLINE_PUSH_VISIBLE_FOR: "1s" });
  const before = performance.now();
  await visiblePage(server);
  await notify(server, "missed");
  await expect.poll(() => phone.titles).toEqual(["missed"]);
  // The server counts in whole milliseconds.
  expect((phone.pushes[0]?.atMs ?? 0) - before).toBeGreaterThan(995);
});

test("being connected is not being visible, and a report counts only for its own user", async () => {
  const { server, phone } = await pushScene();
  await (await Wire.open(server, BOB)).ask({ type: "subscribe", channel: ROOM });
  await (await Wire.open(server, mintToken("alice"))).ask({ type: "visibility", page: "laptop", visible: true });
  await notify(server, "hello");
  await expect.poll(() => phone.titles).toEqual(["hello"]);
});

test("a report by poll counts, and its lease outlasts the request and kill -9", async () => {
  const { server, phone } = await pushScene(SHORT_LEASE);
  const report = async (visible: boolean) => {
    const frames = [
      { type: "hello", token: BOB },
      { type: "visibility", page: "laptop", visible },
    ];
    const answer = await call(server, "POST", "/v1/poll", {
      body: frames.map((frame) => JSON.stringify(frame)).join("\n"),
    });
    expect(await answer.text()).toContain('"lease_ms"');
  };
  await report(true);
  await server.kill();
  await server.run();
  await notifyBeforeNow(server);
  await report(false);
  await expectDropped(server, phone);
});

test("a guest's report and a malformed one are refused, and the connection goes on", async () => {
  const { server } = await pushScene();
  const sound = { type: "visibility", page: "laptop", visible: true };
  expect(await (await Wire.open(server)).ask(sound)).toMatchObject({ type: "error", retry: false });
  const wire = await Wire.open(server, BOB);
  for (const change of [{ page: "" }, { page: "x".repeat(129) }, { page: "é" }, { visible: "yes" }]) {
    expect(await wire.ask({ ...sound, ...change })).toMatchObject({ type: "error", retry: false });
  }
  expect(await wire.ask(sound)).toMatchObject({ type: "visibility" });
});

test("of the pushes that wait, a channel's newest is sent, and none whose message has gone", async () => {
  const { server, phone } = await pushScene({ SEQLINE_PUSH_VISIBLE_FOR: "6s" });
  const backend = new Backend(server.url, API_KEY);
  await visiblePage(server);
  for (const title of ["first", "second", "newest"]) await notify(server, title);
  await notify(server, "elsewhere", { channel: "room:other" });
  await backend.erase("room:erased", (await notify(server, "erased", { channel: "room:erased" })).cursor);
  await notify(server, "deleted", { channel: "room:deleted" });
  await backend.delete("room:deleted");
  await expectOnly(server, phone, ["elsewhere", "newest"]);
});
