/** A server, a push service, and Bob's phone. */

import { expect } from "vitest";
import { call } from "../support/http.js";
import { metric } from "../support/metrics.js";
import { type Device, PushService } from "../support/push.js";
import { ROOM, startServer } from "../support/scene.js";
import { API_KEY, mintToken } from "../support/server.js";
import { Wire } from "../support/wire.js";

export const BOB = mintToken("bob");

type Site = { url: string };

/** So that a busy machine is not taken for a service that is down, or a node that has gone. */
export const QUICK = { SEQLINE_PUSH_TIMEOUT: "1m", SEQLINE_PUSH_RETRY_INTERVAL: "100ms", SEQLINE_PUSH_LEASE: "1m" };

/** For a node that is killed, so that the next soon has the lease. */
export const SHORT_LEASE = { SEQLINE_PUSH_LEASE: "1s" };

export async function pushScene(env: Record<string, string> = {}, config?: string) {
  const service = await PushService.start();
  const server = await startServer({ env: { ...service.env, ...QUICK, ...env }, config });
  return { service, server, phone: await service.enrol(server, BOB) };
}

interface Notice {
  channel?: string;
  id?: string;
  users?: string[];
  body?: string;
  url?: string;
}

/** Publishes a message that notifies Bob, unless told otherwise. Gives its receipt. */
export async function notify(site: Site, title: string, { channel = ROOM, id, ...rest }: Notice = {}) {
  const body = JSON.stringify({ id, data: "data", notify: { users: ["bob"], title, ...rest } });
  const response = await call(site, "POST", `/v1/channels/${encodeURIComponent(channel)}/messages`, {
    as: API_KEY,
    body,
  });
  const text = await response.text();
  expect(response.ok, text).toBe(true);
  return JSON.parse(text) as { cursor: string; time: number; duplicate: boolean };
}

let markers = 0;

/**
 * Waits for these pushes in any order, and then for one made now, so that a push too many has had its time.
 * That marker has a channel of its own, and displaces nothing.
 */
export async function expectOnly(site: Site, device: Device, titles: string[], user = "bob"): Promise<void> {
  const got = () => device.titles.filter((title) => !title.startsWith("marker:")).sort();
  await expect.poll(got).toEqual([...titles].sort());
  const marker = `marker:${++markers}`;
  await notify(site, marker, { channel: marker, users: [user] });
  await expect.poll(() => device.titles).toContain(marker);
  expect(got()).toEqual([...titles].sort());
}

/** One of Bob's pages, which has said that it is visible. */
export async function visiblePage(site: Site, page = "laptop") {
  const wire = await Wire.open(site, BOB);
  const report = async (visible: boolean) => {
    const answer = await wire.ask({ type: "visibility", page, visible });
    expect(answer).toMatchObject({ type: "visibility" });
    return answer;
  };
  /** Goes on reporting until one of the nodes has dropped a push for it. */
  const stayUntilSeen = async (nodes: Site[]) => {
    const seen = () => Promise.all(nodes.map((node) => metric(node, 'pushes_total{outcome="seen"}')));
    await expect.poll(() => report(true).then(seen), { interval: 100 }).toContain(1);
  };
  return { report, stayUntilSeen, answer: await report(true) };
}
