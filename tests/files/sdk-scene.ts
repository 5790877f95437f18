/** What the tests of `seqline/files` share. */

import { createHash } from "node:crypto";
import type { Attachment } from "seqline/files";
import type { FaultProxy, ProxiedLink } from "../support/proxy.js";
import { ROOM } from "../support/scene.js";
import type { Server } from "../support/server.js";

/** Past what the sockets on the way can buffer, so that an upload which is not read stays unfinished. */
export const LARGE_BYTES = 20 * 1024 * 1024;

/** Calls `fault` as the head of each upload enters the proxy, and lists their links. `goOnline` would undo it. */
export function watchUploads(proxy: FaultProxy, fault?: (link: ProxiedLink, count: number) => void): ProxiedLink[] {
  const links: ProxiedLink[] = [];
  proxy.onLink = (link) =>
    link.clientSide.on("data", (chunk: Buffer) => {
      if (!/^POST \S+\/files\?/.test(chunk.toString("latin1", 0, 200))) return;
      links.push(link);
      fault?.(link, links.length);
    });
  for (const link of proxy.links) proxy.onLink(link);
  return links;
}

/** Each stored message of the room, as its file's name or else its data. */
export async function storedNames(server: Server): Promise<unknown[]> {
  return (await server.stored(ROOM)).map((data) => (data as { file?: Attachment }).file?.name ?? data);
}

/** The same bytes as a page's `attach` makes. */
export function patterned(size: number): Uint8Array<ArrayBuffer> {
  return new Uint8Array(Buffer.alloc(size, Buffer.from(Array.from({ length: 251 }, (_, at) => at))));
}

export function digest(bytes: Uint8Array): string {
  return createHash("sha256").update(bytes).digest("hex");
}

/** Of the file in the room's first message, as the server gives it. */
export async function storedDigest(server: Server): Promise<string> {
  const [{ file }] = (await server.stored(ROOM)).filter((data) => Object(data).file) as [{ file: Attachment }];
  const response = await server.request("GET", file.url.replace("/v1/", ""));
  return digest(new Uint8Array(await response.arrayBuffer()));
}
