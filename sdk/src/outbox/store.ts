/** Where the outbox keeps its sends. */

/** All that is needed to go on with a send after a reload. */
export interface Entry {
  id: string;
  channel: string;
  /** The JSON text of the data, fixed when the send was made, so that every attempt carries the same. */
  raw: string;
  /** When it was made, on the device's clock. */
  madeAt: number;
  /** The server's time at the first attempt. Once set it is never cleared. */
  firstSent?: number;
}

/** Calls take effect in the order they were made. None rejects: a store that breaks goes on in memory. */
export interface OutboxStore {
  /** The entries that earlier clients left, in the order they were first saved. */
  load(): Promise<Entry[]>;
  /** Adds or updates entries, and resolves once they would survive whatever this store survives. */
  save(entries: Entry[]): Promise<void>;
  remove(id: string): Promise<void>;
}

/** A store that lasts as long as the page. */
export class MemoryStore implements OutboxStore {
  readonly #entries = new Map<string, Entry>();

  async load(): Promise<Entry[]> {
    return [...this.#entries.values()];
  }

  async save(entries: Entry[]): Promise<void> {
    for (const entry of entries) this.#entries.set(entry.id, { ...entry });
  }

  async remove(id: string): Promise<void> {
    this.#entries.delete(id);
  }
}
