import * as Y from "yjs";
import { quietly } from "../error.js";

const FORMAT = 1;
const STORE = "updates";
const BY_CHANNEL = "channel";
/** More records than this are replaced by one. */
const MOST_RECORDS = 300;

interface Stored {
  channel: string;
  update: Uint8Array;
}

/**
 * A document's copy in IndexedDB: a pile of updates, to which every tab adds. Others' edits are kept too, since the
 * user's own build on them and could not be shown without. It is the origin of the updates that it applies.
 */
export class Copy {
  readonly #name: string;
  readonly #channel: string;
  readonly #doc: Y.Doc;
  readonly #onFault: (cause: unknown) => void;
  readonly #listening = new AbortController();
  /** The keys of the records that the document holds. Only these may be replaced by it. */
  readonly #held = new Set<IDBValidKey>();
  #opening: Promise<void> | undefined;
  #database: IDBDatabase | undefined;
  /** Whether the pile may lack something, so that only the whole document can be added to it. */
  #behind = true;
  #paused = false;

  /** `prefix` names the server and the user. */
  constructor(prefix: string, channel: string, doc: Y.Doc, onFault: (cause: unknown) => void) {
    this.#name = `${prefix}docs`;
    this.#channel = channel;
    this.#doc = doc;
    this.#onFault = onFault;
    doc.on("update", this.#add);
    // A frozen page that held the database open would keep a logout from deleting it.
    const { signal } = this.#listening;
    globalThis.document?.addEventListener("freeze", () => this.#setPaused(true), { signal });
    globalThis.document?.addEventListener("resume", () => this.#setPaused(false), { signal });
  }

  /** Applies what earlier pages and other tabs have stored. Never rejects. */
  async load(): Promise<void> {
    try {
      this.#opening ??= this.#open();
      await this.#opening;
      const records = await this.#readNew();
      if (!this.#database) return;
      for (const [key, { update }] of records) {
        // One damaged record must not cost the others.
        quietly(() => Y.applyUpdate(this.#doc, update, this));
        this.#held.add(key);
      }
      if (this.#behind || this.#held.size > MOST_RECORDS) this.#write();
    } catch (cause) {
      this.#onFault(cause);
    }
  }

  close(): void {
    this.#doc.off("update", this.#add);
    this.#listening.abort();
    this.#setPaused(true);
  }

  /** For a tab that opened the database after another's logout had deleted it. */
  erase(): void {
    quietly(() => indexedDB.deleteDatabase(this.#name));
  }

  #open(): Promise<void> {
    return new Promise((resolve, reject) => {
      const request = indexedDB.open(this.#name, FORMAT);
      request.onupgradeneeded = () =>
        request.result.createObjectStore(STORE, { autoIncrement: true }).createIndex(BY_CHANNEL, "channel");
      request.onerror = () => reject(request.error);
      request.onsuccess = () => {
        const database = request.result;
        database.onversionchange = ({ newVersion }) => {
          this.close();
          if (newVersion) this.#onFault(new Error("a newer version of the application has taken the database"));
        };
        if (this.#paused || this.#database) database.close();
        else this.#database = database;
        resolve();
      };
    });
  }

  #setPaused(paused: boolean): void {
    this.#paused = paused;
    this.#database?.close();
    this.#database = undefined;
    if (paused) return;
    this.#opening = undefined;
    void this.load();
  }

  #readNew(): Promise<Map<IDBValidKey, Stored>> {
    return new Promise((resolve, reject) => {
      const records = new Map<IDBValidKey, Stored>();
      const store = this.#database?.transaction(STORE).objectStore(STORE);
      if (!store) return resolve(records);
      const keys = store.index(BY_CHANNEL).getAllKeys(this.#channel);
      keys.onsuccess = () => {
        for (const key of keys.result.filter((key) => !this.#held.has(key))) {
          const record = store.get(key);
          record.onsuccess = () => records.set(key, record.result);
        }
      };
      store.transaction.oncomplete = () => resolve(records);
      store.transaction.onabort = () => reject(store.transaction.error);
    });
  }

  readonly #add = (update: Uint8Array, origin: unknown): void => {
    if (origin !== this) this.#write(this.#behind || this.#held.size > MOST_RECORDS ? undefined : update);
  };

  /** Adds an update, or else the whole document in place of the records that it holds. */
  #write(update?: Uint8Array): void {
    this.#behind = !this.#database;
    if (!this.#database) return;
    const fail = (cause: unknown): void => {
      this.#behind = true;
      this.#onFault(cause);
    };
    try {
      const record: Stored = { channel: this.#channel, update: update ?? Y.encodeStateAsUpdate(this.#doc) };
      const transaction = this.#database.transaction(STORE, "readwrite");
      const store = transaction.objectStore(STORE);
      const added = store.add(record);
      if (!update) {
        for (const key of this.#held) store.delete(key);
        this.#held.clear();
      }
      transaction.oncomplete = () => this.#held.add(added.result);
      transaction.onabort = () => fail(transaction.error);
      // So that it needs no more of a page that may be about to leave.
      transaction.commit();
    } catch (cause) {
      fail(cause);
    }
  }
}
