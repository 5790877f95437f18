/** The size limit, quotas, and repeated uploads. */

import { expect, test } from "vitest";
import { range } from "../../sdk/test/support/recorder.js";
import { call, verdict } from "../support/http.js";
import { join, listenLive, ROOM, startServer } from "../support/scene.js";
import { API_KEY } from "../support/server.js";
import { Wire } from "../support/wire.js";
import { ALICE, BOB, beginUpload, contents, kept, spooled, store, upload } from "./files.js";

const bytes = (count: number) => Buffer.alloc(count, "x");

test("the limit is 25 MiB, which a client is told, and a larger file is refused before it is sent", async () => {
  const server = await startServer();
  const limit = 25 * 2 ** 20;
  expect((await Wire.open(server, ALICE)).frames).toMatchObject([{ limits: { file_bytes: limit } }]);
  expect(await verdict(beginUpload(server, "x", { length: limit + 1 }).answer)).toBe("413 too_large");
});

test("a file of unknown length is refused at the byte that passes the limit, the backend's too", async () => {
  const server = await startServer({ env: { SEQLINE_FILES_MAX_SIZE: "1000" } });
  for (const as of [ALICE, API_KEY]) {
    expect(await verdict(beginUpload(server, bytes(1001), { as }).answer)).toBe("413 too_large");
  }
  await expect.poll(() => spooled(server)).toEqual([]);
  expect(kept(server)).toEqual([]);
  expect(await verdict(beginUpload(server, bytes(600)).finish(bytes(400)))).toBe("201");
});

test("a quota spans a user's channels, outlasts a restart, and is given back with what is deleted", async () => {
  const server = await startServer({ env: { SEQLINE_FILES_QUOTA: "1000" } });
  const first = await store(server, bytes(600));
  await store(server, bytes(400), { channel: "room:other" });
  await server.kill();
  await server.run();
  expect(await verdict(upload(server, "x"))).toBe("413 quota_exceeded");
  await store(server, bytes(1000), { as: BOB });
  await store(server, bytes(5000), { as: API_KEY });

  await call(server, "DELETE", first.url, { as: API_KEY });
  expect(await verdict(upload(server, bytes(601)))).toBe("413 quota_exceeded");
  await store(server, bytes(600));
  await server.request("DELETE", "channels/room:other");
  await expect.poll(() => verdict(upload(server, bytes(400)))).toBe("201");
});

test("empty files count against the number of a user's files, also when they come at once", async () => {
  const server = await startServer({ env: { SEQLINE_FILES_QUOTA_COUNT: "3" } });
  const answers = await Promise.all(range(1, 10).map(() => verdict(upload(server, ""))));
  expect(answers.sort()).toEqual([...Array(3).fill("201"), ...Array(7).fill("413 quota_exceeded")]);
});

test.each([
  ["known", 300],
  ["unknown", undefined],
])("uploads of %s length that run at once don't pass the quota together", async (_, length) => {
  const server = await startServer({ env: { SEQLINE_FILES_QUOTA: "1000" } });
  const running = range(1, 10).map(() => beginUpload(server, bytes(299), { length }));
  let refused = 0;
  for (const { answer } of running) answer.then(() => refused++);
  await expect.poll(() => refused).toBe(7);
  const answers = await Promise.all(running.map(({ finish }) => verdict(finish("x"))));
  expect(answers.sort()).toEqual([...Array(3).fill("201"), ...Array(7).fill("413 quota_exceeded")]);
  expect(kept(server)).toHaveLength(3);
  await store(server, bytes(100));
});

test("a user has 64 uploads running at most, and that holds up nobody else", async () => {
  const server = await startServer();
  const running = range(1, 64).map(() => beginUpload(server, "x"));
  await expect.poll(() => spooled(server)).toHaveLength(64);
  expect(await verdict(upload(server, "x"))).toBe("429 rate_limited");
  await store(server, "x", { as: BOB });
  await running[0]?.finish();
  await store(server, "x");
});

test("a cut upload gives its share of the quota back", async () => {
  const server = await startServer({ env: { SEQLINE_FILES_QUOTA: "1000" } });
  const running = beginUpload(server, bytes(900), { length: 1000 });
  await expect.poll(() => spooled(server)).toHaveLength(1);
  running.cut();
  await expect.poll(() => verdict(upload(server, bytes(1000)))).toBe("201");
});

test("an upload that stalls holds up no message, and is ended", async () => {
  const server = await startServer({ env: { SEQLINE_LIMITS_HEADER_TIMEOUT: "1s" } });
  const stalled = beginUpload(server, bytes(100), { length: 1000 });
  const { room } = join(server, "alice");
  const heard = await listenLive(room);
  room.send("meanwhile");
  await expect.poll(() => heard.data).toEqual(["meanwhile"]);
  expect(await verdict(stalled.answer)).toBe("408 timeout");
  await expect.poll(() => spooled(server)).toEqual([]);
});

test("a repeat under its key gets the first answer, after a restart and with the quota full too", async () => {
  const server = await startServer({ env: { SEQLINE_FILES_QUOTA: "5" } });
  const photo = { key: "photo-1", name: "a.png", type: "image/png" };
  const first = await store(server, "12345", photo);
  await server.kill();
  await server.run();
  for (const key of ["photo-1", '"photo-1"']) {
    const again = await upload(server, "12345", { ...photo, key });
    expect([again.status, await again.json()]).toEqual([200, first]);
  }
  expect(kept(server)).toHaveLength(1);
});

test("a key with other bytes, name or type is refused, and the first file stays", async () => {
  const server = await startServer();
  const photo = { key: "photo-1", name: "a.png", type: "image/png" };
  const first = await store(server, "12345", photo);
  for (const [text, change] of [
    ["54321"],
    ["123"],
    ["12345", { name: "b.png" }],
    ["12345", { type: "image/gif" }],
  ] as const) {
    expect(await verdict(upload(server, text, { ...photo, ...change }))).toBe("422 id_reused");
  }
  expect(await contents(server, first)).toBe("12345");
  expect([kept(server).length, spooled(server).length]).toEqual([1, 0]);
});

test("a key belongs to one sender in one channel, and is free again when its file has gone", async () => {
  const server = await startServer();
  const key = "same";
  const files = [
    await store(server, "1", { key }),
    await store(server, "2", { key, as: BOB }),
    await store(server, "3", { key, as: API_KEY }),
    await store(server, "4", { key, channel: "room:other" }),
  ];
  expect(await Promise.all(files.map((file) => contents(server, file)))).toEqual(["1", "2", "3", "4"]);
  await call(server, "DELETE", files[0]?.url ?? "", { as: ALICE });
  expect(await contents(server, await store(server, "5", { key, channel: ROOM }))).toBe("5");
});
