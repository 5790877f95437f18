/** Uploading and downloading over plain HTTP, and a look at what that leaves in storage. */

import { createHash } from "node:crypto";
import { readdirSync, statSync } from "node:fs";
import { request } from "node:http";
import { join, sep } from "node:path";
import { buffer } from "node:stream/consumers";
import { expect, onTestFinished } from "vitest";
import { type Call, call, verdict } from "../support/http.js";
import { ROOM } from "../support/scene.js";
import { API_KEY, mintToken, type Server } from "../support/server.js";

export const ALICE = mintToken("alice");
export const BOB = mintToken("bob");

export interface Stored {
  url: string;
  name: string;
  size: number;
  type: string;
}

export interface Upload extends Call {
  channel?: string;
  name?: string;
  type?: string;
  key?: string;
}

type Bytes = NonNullable<Call["body"]>;
type Site = { url: string };

function describeUpload({ as = ALICE, channel = ROOM, name, type, key, headers }: Upload) {
  const query = name === undefined ? "" : `?name=${encodeURIComponent(name)}`;
  const given = { ...(type && { "content-type": type }), ...(key && { "idempotency-key": key }), ...headers };
  return {
    path: `/v1/channels/${encodeURIComponent(channel)}/files${query}`,
    headers: { ...(as && { authorization: `Bearer ${as}` }), ...given },
  };
}

/** Alice's, to the room, unless told otherwise. */
export function upload(site: Site, bytes: Bytes, options: Upload = {}): Promise<Response> {
  const { path, headers } = describeUpload(options);
  // As bytes, so that fetch makes up no type.
  return call(site, "POST", path, { headers, body: Buffer.from(bytes) });
}

export async function store(site: Site, bytes: Bytes, options?: Upload): Promise<Stored> {
  const response = await upload(site, bytes, options);
  const text = await response.text();
  expect(response.status, text).toBe(201);
  return JSON.parse(text);
}

/** An upload that has sent `first` and waits. Without a `length` it is chunked. */
export function beginUpload({ url }: Site, first: Bytes, options: Upload & { length?: number } = {}) {
  const { path, headers } = describeUpload(options);
  const length = options.length === undefined ? undefined : { "content-length": options.length };
  const sending = request(`${url}${path}`, { method: "POST", headers: { ...headers, ...length }, agent: false });
  onTestFinished(() => void sending.destroy());
  const answer = new Promise<Response>((resolve, reject) => {
    sending.on("error", reject);
    sending.on("response", async (response) => {
      resolve(new Response(new Uint8Array(await buffer(response)), { status: response.statusCode }));
    });
  });
  // One that is cut has no answer.
  answer.catch(() => {});
  sending.write(first);
  return {
    answer,
    cut: () => sending.destroy(),
    finish(rest: Bytes = ""): Promise<Response> {
      sending.end(rest);
      return answer;
    },
  };
}

export function download(site: Site, { url }: Site, options: Call = { as: BOB }): Promise<Response> {
  return call(site, "GET", url, options);
}

export async function contents(site: Site, file: Site, options?: Call): Promise<string> {
  return (await download(site, file, options)).text();
}

export function statusOf(site: Site, file: Site): Promise<string> {
  return verdict(download(site, file, { as: API_KEY }));
}

export async function link(site: Site, { url }: Site, as = BOB): Promise<{ url: string; expires_in_ms: number }> {
  const response = await call(site, "POST", `${url}/link`, { as });
  expect(response.status).toBe(200);
  return response.json();
}

/** Large buffers are slow to compare, and to print. */
export function digest(bytes: ArrayBuffer | Uint8Array): string {
  return createHash("sha256").update(new Uint8Array(bytes)).digest("hex");
}

/** The files under a folder, however deep, with their sizes. */
export function filesIn(folder: string): { path: string; size: number }[] {
  let names: string[];
  try {
    names = readdirSync(folder);
  } catch (error) {
    // The server makes and removes folders as it goes.
    if ((error as NodeJS.ErrnoException).code === "ENOENT") return [];
    throw error;
  }
  return names.flatMap((name) => {
    const path = join(folder, name);
    const found = statSync(path, { throwIfNoEntry: false });
    return found?.isDirectory() ? filesIn(path) : found ? [{ path, size: found.size }] : [];
  });
}

/** The uploads that a node is in the middle of. */
export function spooled(server: Server): { path: string; size: number }[] {
  return filesIn(join(server.dataFolder, "files", "incoming"));
}

/** The finished files in a folder. */
export function keptIn(folder: string): string[] {
  return filesIn(folder)
    .map(({ path }) => path)
    .filter((path) => !path.includes(`${sep}incoming${sep}`));
}

export function kept(server: Server): string[] {
  return keptIn(join(server.dataFolder, "files"));
}
