import { quietly } from "../error.js";
import { isEntry, type Trace } from "./entry.js";

const FORMAT = 1;
const STORE = "sends";
const MOST_TRACES = 1000;

/**
 * One user's sends in IndexedDB. A changed record is written anew at the end, so a tab learns all that other
 * tabs have done by reading past the last `rev` it saw.
 */
export class Journal {
  readonly #database: Promise<IDBDatabase>;
  #seenRev = 0;
  readonly #traceRevs: number[] = [];
  /** A transaction that can't finish without this page's help, and holds up every other tab until it has. */
  #undecided: IDBTransaction | undefined;

  constructor(name: string) {
    this.#database = new Promise((resolve, reject) => {
      const request = indexedDB.open(name, FORMAT);
      request.onupgradeneeded = () => request.result.createObjectStore(STORE, { keyPath: "rev", autoIncrement: true });
      request.onerror = () => reject(request.error);
      request.onsuccess = () => {
        // A later format must not wait for this tab to close.
        request.result.onversionchange = () => request.result.close();
        resolve(request.result);
      };
    });
  }

  /**
   * Hands `decide` the new records and the revs that exist from `oldestRev` on, and stores what it gives, all in one
   * transaction. Resolves with the new revs once they are on disk, or with nothing if it was withdrawn.
   */
  async transact(
    writes: boolean,
    oldestRev: number,
    decide: (news: Trace[], revs: IDBValidKey[]) => Trace[],
  ): Promise<number[] | undefined> {
    const store = await this.#begin(writes);
    const revs = store.getAllKeys(IDBKeyRange.lowerBound(Math.min(oldestRev, this.#seenRev)));
    const news = store.getAll(IDBKeyRange.lowerBound(this.#seenRev, true));
    let added: IDBRequest[] = [];
    if (writes) this.#undecided = store.transaction;
    else store.transaction.commit();

    news.onsuccess = () => {
      this.#undecided = undefined;
      for (const record of news.result) {
        this.#seenRev = record.rev;
        if (!isEntry(record)) this.#traceRevs.push(record.rev);
      }
      const records = decide(news.result, revs.result);
      if (!writes) return;
      for (const rev of this.#traceRevs.splice(0, this.#traceRevs.length - MOST_TRACES)) store.delete(rev);
      added = write(store, records);
    };
    return (await finished(store)) ? added.map(({ result }) => result) : undefined;
  }

  /** Stores those of the records whose keys it lacks, and says whether that was done. */
  async adopt(records: Trace[]): Promise<boolean> {
    const store = await this.#begin(true);
    const all = store.getAll();
    this.#undecided = store.transaction;
    all.onsuccess = () => {
      this.#undecided = undefined;
      const keys = new Set(all.result.map(({ key }) => key));
      write(
        store,
        records.filter(({ key }) => !keys.has(key) && keys.add(key)),
      );
    };
    return finished(store);
  }

  async clear(): Promise<boolean> {
    const store = await this.#begin(true);
    store.clear();
    return finished(store);
  }

  /** Takes back a transaction that is still waiting for its turn. */
  withdraw(): void {
    quietly(() => this.#undecided?.abort());
  }

  close(): void {
    this.withdraw();
    this.#database.then((database) => database.close()).catch(() => {});
  }

  async #begin(writes: boolean): Promise<IDBObjectStore> {
    const mode = writes ? "readwrite" : "readonly";
    return (await this.#database).transaction(STORE, mode, { durability: "strict" }).objectStore(STORE);
  }
}

function write(store: IDBObjectStore, records: Trace[]): IDBRequest[] {
  const added = records.map(({ rev, ...record }) => {
    if (rev) store.delete(rev);
    return store.add(record);
  });
  store.transaction.commit();
  return added;
}

/** Resolves with whether the transaction was committed. Only `abort()` ends one without an error. */
function finished({ transaction }: IDBObjectStore): Promise<boolean> {
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(true);
    transaction.onabort = () => (transaction.error ? reject(transaction.error) : resolve(false));
  });
}
