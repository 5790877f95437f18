/** Notify, then fetch. */

import { getEventListeners } from "node:events";
import type { Message } from "seqline";
import { expect, onTestFinished, test, vi } from "vitest";
import { slowCallback } from "./support/calls.js";
import { range } from "./support/recorder.js";
import { connected, pass, recover } from "./support/stage.js";

/** A watch whose first call is under way, in a page that the test can hide. */
async function watching() {
  const stage = await connected();
  const page = Object.assign(new EventTarget(), { hidden: false });
  vi.stubGlobal("document", page);
  onTestFinished(() => void vi.unstubAllGlobals());
  stage.server.publish("old");
  const { calls, callback } = slowCallback<Message[]>();
  const stop = stage.room.watch(callback);
  await pass();
  return {
    ...stage,
    page,
    stop,
    calls,
    handed: () => calls.map(({ argument }) => argument.map(({ data }) => data)),
    finish() {
      calls.at(-1)?.finish();
      return pass();
    },
    publish(...values: unknown[]) {
      stage.server.publish(...values);
      return pass();
    },
    setHidden(hidden: boolean) {
      page.hidden = hidden;
      page.dispatchEvent(new Event("visibilitychange"));
      return pass();
    },
  };
}

test("calls at the start, then once for all that came during a call", async () => {
  const { handed, finish, publish } = await watching();
  await publish(1);
  await publish(2);
  expect(handed()).toEqual([[]]);
  await finish();
  await finish();
  await publish(3);
  expect(handed()).toEqual([[], [1, 2], [3]]);
});

test("a slow replay makes one call, and a reconnect with no news none", async () => {
  const stage = await watching();
  await stage.finish();
  await recover(stage);
  stage.server.goDown();
  stage.server.publish(1, 2, 3);
  stage.server.onNext("subscribe", (asked, peer) => {
    peer.answer(asked, { type: "subscribed", cursor: asked.after, head: stage.server.log().head });
  });
  await recover(stage);
  for (const message of stage.server.log().messages.slice(1)) {
    stage.server.peer.wire.push({ type: "message", ...message });
    await pass();
  }
  expect(stage.handed()).toEqual([[], [1, 2, 3]]);
});

test("a hidden page fetches when it is shown, if there is news", async () => {
  const { handed, finish, publish, setHidden } = await watching();
  await finish();
  await setHidden(true);
  await setHidden(false);
  await setHidden(true);
  await publish(1, 2);
  expect(handed()).toEqual([[]]);
  await setHidden(false);
  expect(handed()).toEqual([[], [1, 2]]);
});

test("past 200 messages it holds none, which means that anything may have changed", async () => {
  const { handed, finish, publish } = await watching();
  await publish(...range(1, 200));
  await finish();
  await publish(...range(1, 205));
  await finish();
  expect(handed()).toEqual([[], range(1, 200), []]);
});

test("a reset hands over none, even with messages around it", async () => {
  const { server, handed, finish, publish, errors } = await watching();
  await publish(1);
  server.log().rewindBy(1);
  await publish(2);
  await publish(3);
  await finish();
  expect([handed(), errors]).toEqual([[[], []], []]);
});

test("a failed call is reported and made again with backoff, and loses nothing", async () => {
  const { calls, handed, finish, publish, errors } = await watching();
  calls[0]?.fail();
  await publish("covered by the second try");
  await pass(1000);
  await finish();
  await publish(1);
  calls[2]?.fail();
  await publish(2);
  expect(calls).toHaveLength(3);
  await pass(1000);
  expect(handed()).toEqual([[], [], [1], [1, 2]]);
  expect(errors).toMatchObject(Array(2).fill({ code: "handler_failed" }));
});

test("a retry that falls due in a hidden page waits until it is shown", async () => {
  const { calls, setHidden } = await watching();
  calls[0]?.fail();
  await setHidden(true);
  await pass(5000);
  expect(calls).toHaveLength(1);
  await setHidden(false);
  expect(calls).toHaveLength(2);
});

test("stopping during a call makes no other", async () => {
  const { handed, finish, publish, stop } = await watching();
  await publish(1);
  stop();
  await finish();
  expect(handed()).toEqual([[]]);
});

test("closing the client leaves no timer and no handler on the page", async () => {
  const { client, calls, page } = await watching();
  calls[0]?.fail();
  await pass();
  client.close();
  await pass();
  expect([vi.getTimerCount(), getEventListeners(page, "visibilitychange")]).toEqual([0, []]);
});

test("an erasure means that anything may have changed, and its message is not handed over", async () => {
  const { server, handed, finish, publish } = await watching();
  await publish("regretted");
  server.erase(2);
  await pass();
  await finish();
  expect(handed()).toEqual([[], []]);
  await finish();
  server.erase(1);
  await pass();
  expect(handed()).toEqual([[], [], []]);
});
