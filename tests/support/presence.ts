import type { Seqline, Signal } from "seqline";
import { Presence, type PresenceOptions } from "seqline/presence";
import { expect } from "vitest";
import { listenLive, ROOM } from "./scene.js";

export const GRACE_MS = 1500;

export const WITH_PRESENCE = {
  config: '[[channels]]\nmatch = "room:*"\npresence = true\n',
  env: { SEQLINE_PRESENCE_GRACE: `${GRACE_MS}ms` },
};

/** A member list that writes down each join and leave that it shows, as `+ana` and `-ana`. */
export function attend(client: Seqline, options?: PresenceOptions) {
  const story: string[] = [];
  let known: string[] = [];
  const presence = new Presence(client, ROOM, {
    ...options,
    onChange({ members }) {
      const users = members.map(({ user }) => user);
      story.push(...known.filter((user) => !users.includes(user)).map((user) => `-${user}`));
      story.push(...users.filter((user) => !known.includes(user)).map((user) => `+${user}`));
      known = users;
    },
  });
  const stateOf = (user: string) => () => presence.roster.members.find((member) => member.user === user)?.state;
  return { presence, story, stateOf, users: () => known, leaves: () => story.filter((event) => event[0] === "-") };
}

export async function hearSignals(client: Seqline): Promise<Signal[]> {
  const signals: Signal[] = [];
  await listenLive(client.channel(ROOM), { onSignal: (signal) => signals.push(signal) });
  return signals;
}

/** Any one signal may be dropped, as between two polls, so this says it until it has had its effect. */
export async function insist(say: () => unknown, heard: () => unknown): Promise<void> {
  const attempt = async (): Promise<unknown> => {
    await say();
    return heard();
  };
  await expect.poll(attempt, { interval: 50 }).toBeTruthy();
}
