import { quietly, SeqlineError } from "../error.js";
import { checkChannel } from "../protocol/names.js";
import type { Reply } from "../routes/reply.js";
import type { Routes } from "../routes/routes.js";
import { parse } from "../server/api.js";
import type { Attachment } from "./upload.js";

const MOST_KEPT = 1000;
/** The part of its life for which a link is handed out, so that each has time left to be used. */
const FRESH_PART = 0.8;
const FILE_PATH = /^(?:\/[^/?#\\]+)*\/v1\/channels\/([^/?#]+)\/files\/([0-9a-f]{32})$/;

interface Link {
  url: Promise<string>;
  isFresh(): boolean;
}

/**
 * The route of a file, after `v1/`. Only the channel and the id are taken from the message, whose sender could
 * otherwise have this user's credential sent to any host or route.
 */
export function routeOf(file: Pick<Attachment, "url">): string {
  const [, segment, id] = (typeof file?.url === "string" && file.url.length < 2048 && FILE_PATH.exec(file.url)) || [];
  const route = quietly(() => {
    const channel = decodeURIComponent(segment ?? "");
    checkChannel(channel);
    return `channels/${encodeURIComponent(channel)}/files/${id}`;
  });
  if (!route) throw new SeqlineError("bad_request", "that is not the url of a Seqline file");
  return route;
}

/** Signed URLs, kept so that a redrawn picture comes from the browser's cache. */
export class Links {
  readonly #routes: Routes;
  /** The least recently used first. */
  readonly #kept = new Map<string, Link>();

  constructor(routes: Routes) {
    this.#routes = routes;
  }

  get(route: string): Promise<string> {
    const kept = this.#kept.get(route);
    const link = kept?.isFresh() ? kept : this.#sign(route);
    this.#kept.delete(route);
    this.#kept.set(route, link);
    const [oldest = ""] = this.#kept.keys();
    if (this.#kept.size > MOST_KEPT) this.#kept.delete(oldest);
    return link.url;
  }

  forget(route: string): void {
    this.#kept.delete(route);
  }

  clear(): void {
    this.#kept.clear();
  }

  #sign(route: string): Link {
    const [steadyMs, deviceMs] = [performance.now(), Date.now()];
    let freshMs = Number.POSITIVE_INFINITY;
    const read = ({ text }: Reply): string | undefined => {
      const { url, expires_in_ms = 0 } = parse<{ url: string; expires_in_ms: number }>(text) ?? {};
      if (typeof url !== "string" || !url.includes("?")) return undefined;
      freshMs = FRESH_PART * expires_in_ms;
      // The server doesn't know under which name and prefix this client reaches it.
      return this.#routes.urlOf(route + url.slice(url.indexOf("?")));
    };
    const url = this.#routes.call({ method: "POST", path: `${route}/link`, read });
    url.catch(() => {
      freshMs = 0;
    });
    // The steady clock may stand still during sleep, and the device's may be set back.
    return { url, isFresh: () => Math.max(performance.now() - steadyMs, Date.now() - deviceMs) < freshMs };
  }
}
