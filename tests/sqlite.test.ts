/** What is about SQLite's files, and so doesn't run on Redis. */

import { cpSync, rmSync } from "node:fs";
import { expect, test } from "vitest";
import { goOffline, ROOM, scene } from "./support/scene.js";

test("a restored backup is a reset, even when the same numbers are handed out again", async () => {
  const { server, proxy, client, heard } = await scene();
  const backup = `${server.dataFolder}-backup`;
  await server.kill();
  cpSync(server.dataFolder, backup, { recursive: true });
  await server.run();
  await server.publish(ROOM, ["lost"]);
  await expect.poll(() => heard.data).toEqual(["lost"]);

  await goOffline(proxy, client);
  await server.kill();
  rmSync(server.dataFolder, { recursive: true });
  cpSync(backup, server.dataFolder, { recursive: true });
  await server.run();
  await server.publish(ROOM, ["other", "more"]);
  proxy.goOnline();
  await expect.poll(() => heard.story.slice(-2)).toEqual(["reset:rewound", "live"]);
  expect(heard.data).toEqual(["lost"]);
});
