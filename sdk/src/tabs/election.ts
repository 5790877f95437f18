import { Timer } from "../timer.js";

/** How many probes may go unanswered. They are counted, not timed, so that a tab which slept must ask first. */
const PROBES = 2;
/** A hidden tab lets a lease run this many times as long, since nobody is waiting. */
const HIDDEN_PATIENCE = 10;
/** The longest random delay, as a part of `probeMs`. */
const LOTTERY = 0.3;

interface ElectionEvents {
  /** Asks the leader for a sign of life. */
  probe(): void;
  /** This tab has begun or ceased to lead. */
  onChange(): void;
}

/**
 * One tab's part in choosing the leader. A Web Lock picks it where there are any. Each word from the leader renews
 * its lease; when that runs out, whichever follower drew the shortest delay takes over. Should two tabs lead,
 * the higher term wins as soon as they hear each other, and until then each is only one more client.
 */
export class Election {
  term = 0;
  /** The id of the tab that leads, as far as this one knows. */
  leaderId: string | undefined;
  readonly #name: string;
  readonly #me: string;
  readonly #probeMs: number;
  readonly #events: ElectionEvents;
  readonly #timer = new Timer();
  #locks: LockManager | undefined = navigator.locks;
  /** Aborting it gives up the lock, or the place in its queue. */
  #claim: AbortController | undefined;

  constructor(name: string, me: string, probeMs: number, events: ElectionEvents) {
    this.#name = name;
    this.#me = me;
    this.#probeMs = probeMs;
    this.#events = events;
    this.#queue();
    this.vacate();
  }

  get leading(): boolean {
    return this.leaderId === this.#me;
  }

  /** Takes a tab's word that it leads, and says whether that holds. */
  hear(from: string, term: number): boolean {
    if (term < this.term || (term === this.term && from < (this.leaderId ?? ""))) return false;
    if (this.leading) this.#queue();
    this.term = term;
    this.leaderId = from;
    this.#wait(document.hidden ? HIDDEN_PATIENCE : 1, PROBES);
    return true;
  }

  /** There is no leader that this tab knows of. A lock will soon name one; a lottery has to be held. */
  vacate(): void {
    this.leaderId = undefined;
    if (this.#locks) this.#wait(0, PROBES + 1);
    else this.#wait(0, 1, LOTTERY);
  }

  /** Cuts a long lease short, having just called on the leader. */
  hurry(): void {
    if (this.leaderId && !this.leading) this.#wait(1, PROBES);
  }

  stop(): void {
    this.#timer.stop();
    this.#claim?.abort();
  }

  /** Waits, and then probes or takes over. Both delays are in parts of `probeMs`. */
  #wait(delay: number, probesLeft: number, nextDelay = 1): void {
    const lottery = probesLeft ? 0 : Math.random() * LOTTERY;
    const due = (): void => {
      if (probesLeft) {
        this.#wait(nextDelay, probesLeft - 1);
        this.#events.probe();
      } else if (this.#locks) this.#queue(true);
      else this.#lead();
    };
    if (delay) this.#timer.start((delay + lottery) * this.#probeMs, due);
    else due();
  }

  #queue(steal?: boolean): void {
    this.#claim?.abort();
    this.#claim = new AbortController();
    const { signal } = this.#claim;
    const hold = () =>
      signal.aborted ||
      new Promise((release) => {
        signal.onabort = release;
        this.#lead();
      });
    this.#locks?.request(this.#name, steal ? { steal } : { signal }, hold).catch(({ name }) => {
      if (signal.aborted) return;
      // Anything but a theft means that this page may not use locks.
      if (name !== "AbortError") this.#locks = undefined;
      const deposed = this.leading;
      this.#queue();
      this.vacate();
      if (deposed) this.#events.onChange();
    });
  }

  #lead(): void {
    this.#timer.stop();
    // The clock outranks terms that this tab never heard of. If it is wrong, one more takeover puts that right.
    this.term = Math.max(this.term + 1, Date.now());
    this.leaderId = this.#me;
    this.#events.onChange();
  }
}
