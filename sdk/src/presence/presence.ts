import type { Seqline } from "../client.js";
import type { SeqlineError } from "../error.js";
import type { Member, PresenceFrame } from "../protocol/frames.js";
import { attend } from "./attend.js";
import { OwnState } from "./own-state.js";

const RETRY_MS = 1000;

/** Who is in a channel. It is replaced at each change, and never changed in place. */
export interface Roster<Info = unknown, State = unknown> {
  /** By user id, this user included. */
  members: readonly Member<Info, State>[];
  /** How many are present, which in a crowd is more than `members` holds. */
  count: number;
  /** Whether it is up to date. During a disconnect the last list stays. */
  live: boolean;
  /** Why the subscription has ended. */
  error: SeqlineError | undefined;
}

export interface PresenceOptions<Info = unknown, State = unknown> {
  /** This user's state to begin with. */
  state?: State;
  onChange?(roster: Roster<Info, State>): void;
}

export const NOBODY: Roster<never, never> = { members: [], count: 0, live: false, error: undefined };

/** Keeps the member list of a channel whose rule has `presence = true`. `Info` and `State` are not checked at run time. */
export class Presence<Info = unknown, State = unknown> {
  readonly #client: Seqline;
  readonly #options: PresenceOptions<Info, State>;
  readonly #own: OwnState;
  readonly #stops: (() => void)[];
  #roster: Roster<Info, State> = NOBODY;
  #closed = false;

  /** Throws `bad_channel` for a name that no channel can have. */
  constructor(client: Seqline, channel: string, options: PresenceOptions<Info, State> = {}) {
    this.#client = client;
    this.#options = options;
    this.#own = new OwnState((state) => client._hook.send({ type: "presence", channel, state }));
    const handle = client.channel(channel);
    if (options.state !== undefined) this.#own.set(options.state);
    this.#stops = [
      attend(handle, {
        _hear: (frame) => {
          if (frame.type === "presence") this.#take(frame);
          if (frame.type === "error" && frame.retry) this.#own.sendAgainIn(frame.retry_after_ms ?? RETRY_MS);
        },
        onEnd: (error) => {
          this.close();
          this.#show({ ...NOBODY, error });
        },
      }),
      client.on("state", ({ status }) => {
        if (status === "connected") this.#own.send();
        if (status === "closed") this.#show(NOBODY);
        else if (this.#roster.live) this.#show({ ...this.#roster, live: false });
      }),
    ];
  }

  get roster(): Roster<Info, State> {
    return this.#roster;
  }

  /** Sets this user's state, or with `null` removes it. It is sent again after each reconnect. */
  setState(state: State | null): void {
    if (!this.#closed) this.#own.set(state);
  }

  /** The user stays present for as long as anything else of theirs is subscribed to the channel. */
  close(): void {
    this.#closed = true;
    this.#own.stop();
    for (const stop of this.#stops) stop();
  }

  #take({ members = [...this.#roster.members], joined = [], updated = [], left = [], count }: PresenceFrame): void {
    const byUser = new Map([...members, ...joined, ...updated].map((member) => [member.user, member]));
    for (const user of left) byUser.delete(user);
    const { user } = this.#client._hook;
    const own = user && byUser.get(user);
    if (own) this.#own.see(own);
    const sorted = [...byUser.values()].sort((a, b) => (a.user < b.user ? -1 : 1));
    this.#show({ members: sorted as Member<Info, State>[], count, live: true, error: undefined });
  }

  #show(roster: Roster<Info, State>): void {
    if (roster === this.#roster) return;
    this.#roster = roster;
    this.#options.onChange?.(roster);
  }
}
