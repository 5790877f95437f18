/**
 * Who is signed in, in a form that a service worker can read and that `logout()` erases: an empty IndexedDB database
 * whose name is the user's prefix and `push`.
 */

import { quietly } from "../error.js";

const FORMAT = 1;
const NAME = /^(seqline:(\[.*\]))push$/s;

export interface Mark {
  prefix: string;
  server: string;
  user: string;
}

export async function readMarks(): Promise<Mark[]> {
  return (await indexedDB.databases()).flatMap(({ name = "" }) => {
    const [, prefix = "", owner = ""] = NAME.exec(name) ?? [];
    const [server, user] = quietly(() => JSON.parse(owner)) ?? [];
    return typeof user === "string" ? [{ prefix, server, user }] : [];
  });
}

export async function setMark(prefix: string): Promise<void> {
  (await settled(indexedDB.open(`${prefix}push`, FORMAT))).close();
}

export async function eraseMark(prefix: string): Promise<void> {
  await settled(indexedDB.deleteDatabase(`${prefix}push`));
}

function settled(request: IDBOpenDBRequest): Promise<IDBDatabase> {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** The `data` of a notification that `seqline/service-worker` has shown. */
export interface NotificationData {
  seqline: 1;
  /** Absent from a notification that says nothing of its push. */
  user?: string;
  id?: string;
  channel?: string;
  cursor?: string;
  url: string;
}
