/** What the log may hold. */

import { expect, test } from "vitest";
import { Application, down, PATIENT_WITH_BACKEND, SIGNING_KEY } from "../beside/application.js";
import { syncedOurs } from "../documents/editors.js";
import { download, link, store } from "../files/files.js";
import { BOB, notify, pushScene } from "../push/scene.js";
import { call } from "../support/http.js";
import { answer } from "../support/push.js";
import { ROOM } from "../support/scene.js";
import { API_KEY, TOKEN_SECRET } from "../support/server.js";
import { Wire } from "../support/wire.js";

const WORDS = "confidential";

test("at debug level every line is JSON, and none holds a secret, a credential or what users said", async () => {
  const application = await Application.start();
  application.sessions.set(`${WORDS}-cookie`, "alice");
  const origin = "http://127.0.0.1:8000";
  const env = { ...application.env(origin), ...PATIENT_WITH_BACKEND, SEQLINE_LOG: "debug", SEQLINE_LOG_FORMAT: "json" };
  const config = `[[channels]]\nmatch = "room:asked"\npublish = "ask"\n${application.webhook()}`;
  const { server, phone } = await pushScene(env, config);

  const bob = await Wire.open(server, BOB);
  const messages = [{ id: "m1", data: WORDS }];
  await bob.ask({ type: "subscribe", channel: ROOM });
  await bob.ask({ type: "publish", channel: ROOM, messages });
  await bob.ask({ type: "publish", channel: ROOM, messages: WORDS });
  bob.send({ type: "signal", channel: ROOM, data: WORDS });
  await Wire.open(server, `${BOB}x`);
  await call(server, "POST", `/v1/channels/${ROOM}/messages`, { as: API_KEY, body: `{"data": ${WORDS}` });
  await call(server, "GET", `/v1/channels/${ROOM}`, { as: `${API_KEY}x` });
  await call(server, "GET", `/v1/channels/${ROOM}`, { headers: { origin, cookie: `session=${WORDS}-cookie` } });
  await (await call(server, "GET", `/v1/events?channel=${ROOM}&token=${BOB}`)).body?.cancel();
  const editor = await syncedOurs(server, "alice");
  editor.text.insert(0, WORDS);
  await editor.reaches("saved");
  const signed = await link(server, await store(server, WORDS, { name: WORDS }));
  await download(server, signed, {});

  // Faults are what gets logged, and these two repeat what they were sent.
  application.fault = (response) => response.end(JSON.stringify({ results: WORDS }));
  expect(JSON.stringify(await bob.ask({ type: "publish", channel: "room:asked", messages }))).toContain(
    "backend_unavailable",
  );
  application.fault = down;
  phone.fault = (response) => {
    phone.fault = answer(410);
    response.destroy();
  };
  await notify(server, WORDS, { body: WORDS, url: `/${WORDS}` });
  await expect.poll(() => phone.attempts).toHaveLength(2);
  await expect.poll(() => server.log).toContain("it answered 503");
  await server.kill("SIGTERM");
  await expect.poll(() => server.log).toMatch(/stopping.*\n/);

  for (const line of server.log.trimEnd().split("\n")) {
    expect(JSON.parse(line)).toMatchObject({ timestamp: expect.any(String), level: expect.any(String) });
  }
  const { endpoint, keys } = phone.toJSON();
  const credentials = [BOB.split(".")[2], signed.url.split("=")[1], new URL(endpoint).pathname, keys.auth];
  for (const secret of [WORDS, API_KEY, TOKEN_SECRET, SIGNING_KEY, ...credentials]) {
    expect(server.log).not.toContain(secret);
  }
});
