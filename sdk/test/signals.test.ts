/** When typing and latest values are sent. */

import { Latest, Typing } from "seqline/presence";
import { expect, test } from "vitest";
import { connected, HOUR, pass } from "./support/stage.js";

async function stage() {
  const { client, server } = await connected();
  return { client, sent: () => server.received("signal").map((frame) => Object(frame).data) };
}

test("typing is said once in half a pause, and stopped once", async () => {
  const { client, sent } = await stage();
  const typing = new Typing(client, "room");
  for (let key = 0; key < 40; key++) {
    typing.typed();
    await pass(100);
  }
  expect(sent()).toEqual(Array(3).fill({ typing: true }));
  await pass(3000);
  expect(sent().slice(3)).toEqual([{ typing: false }]);
  typing.stopped();
  typing.typed();
  typing.close();
  typing.typed();
  await pass(HOUR);
  expect(sent().slice(4)).toEqual([{ typing: true }, { typing: false }]);
});

test("a latest value goes at once, then once an interval, and the last one twice", async () => {
  const { client, sent } = await stage();
  const pointer = new Latest<number>(client, "room", "pointer", { everyMs: 45 });
  for (let value = 0; value < 7; value++) {
    pointer.set(value);
    await pass(10);
  }
  await pass(HOUR);
  expect(sent()).toMatchObject([0, 4, 6, 6].map((value) => ({ value })));
});
