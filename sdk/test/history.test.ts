import { expect, test } from "vitest";
import { range } from "./support/recorder.js";
import { ignore } from "./support/server.js";
import { connected, pass, recover, start } from "./support/stage.js";

test("waits for a link, and asks again when that one breaks", async () => {
  const stage = start();
  stage.server.publish(...range(1, 5));
  stage.server.onNext("history", ignore);
  const page = stage.room.history({ before: "5-mark4", limit: 2 });
  await pass();
  await recover(stage);
  expect(await page).toMatchObject({ messages: [{ raw: "3" }, { raw: "4" }], cursor: "3-mark2", more: true });
});

test("rejects with the reset reason when the cursor no longer holds", async () => {
  const { room } = await connected();
  await Promise.all([expect(room.history({ after: "1-other" })).rejects.toMatchObject({ code: "rewound" }), pass()]);
});

test("rejects when no link comes in time", async () => {
  const { room, server } = await connected({ timeouts: { requestMs: 500 } });
  server.goDown();
  await Promise.all([expect(room.history()).rejects.toMatchObject({ code: "timeout", retry: true }), pass(500)]);
});

test("rejects at once on a closed client", async () => {
  const { room, client } = await connected();
  client.close();
  await expect(room.history()).rejects.toMatchObject({ code: "closed" });
});
