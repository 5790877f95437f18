import type { Seqline } from "../client.js";
import { guard, quietly, SeqlineError } from "../error.js";
import { checkChannel, newId } from "../protocol/names.js";
import { noContent } from "../routes/reply.js";
import { endOf, Routes } from "../routes/routes.js";
import { positive } from "../server/policy.js";
import { Depot } from "./depot.js";
import { Links, routeOf } from "./links.js";
import type { Attachment, Upload, UploadOptions } from "./upload.js";

export interface FilesOptions {
  /** A file past this many waiting ones fails with `outbox_full`. Default 100. */
  maxUploads?: number;
  /** The same for their size in all. Default 256 MiB. */
  maxBytes?: number;
}

export interface FilesEvents {
  /** Every upload that is new to this page, and every change of one. */
  upload: Upload;
}

/** Sends files beside a client's messages, and gets the URLs of those that arrive. */
export class Files {
  readonly #client: Seqline;
  readonly #routes: Routes;
  readonly #links: Links;
  readonly #depot: Depot;
  readonly #handlers = new Set<(upload: Upload) => void>();
  #lastMadeAt = 0;

  /** In a page it goes on at once with the uploads that earlier pages have left. */
  constructor(client: Seqline, options?: FilesOptions) {
    const bounds = {
      maxUploads: positive("maxUploads", options?.maxUploads ?? 100),
      maxBytes: positive("maxBytes", options?.maxBytes ?? 256 * 1024 * 1024),
    };
    this.#client = client;
    this.#routes = Routes.of(client);
    this.#links = new Links(this.#routes);
    this.#depot = new Depot(client, bounds, (upload) => {
      for (const handler of [...this.#handlers]) guard(client._hook.error, () => handler(upload));
    });
  }

  /**
   * Queues a file and returns at once. After its upload, `{ ...data, file }` is sent to the channel, once.
   * Throws `bad_channel` for a name that no channel can have. Any other fault is the upload's outcome.
   */
  send<Data extends object = object>(channel: string, blob: Blob, options?: UploadOptions<Data>): Upload<Data> {
    checkChannel(channel);
    const isBlob = typeof blob?.size === "number" && typeof blob.slice === "function";
    const data = options?.data ?? undefined;
    const raw = quietly(() => JSON.stringify(data));
    const fault = isBlob
      ? data !== undefined && raw?.[0] !== "{" && "data must be a JSON object"
      : "pass a Blob or a File";
    const name = String(options?.name || (blob as File | undefined)?.name || "file");
    const id = newId(this.#routes.clock.serverMs());
    // Later pages sort by this, so files chosen together must differ in it.
    this.#lastMadeAt = Math.abs(Date.now() - this.#lastMadeAt) < 1 ? this.#lastMadeAt + 0.001 : Date.now();
    const slip = { key: id, id, scope: this.#routes.settings.scope, channel, name, raw, madeAt: this.#lastMadeAt };
    const refusal = fault ? new SeqlineError("bad_request", fault) : undefined;
    return this.#depot.admit(slip, isBlob ? blob : new Blob(), refusal) as Upload<Data>;
  }

  /**
   * The uploads that are not dismissed and whose message is not yet in `channel.pending()`, oldest first. Those of
   * other tabs and earlier pages are included once they are loaded, each with an `upload` event.
   */
  pending<Data extends object = object>(channel: string): Upload<Data>[] {
    return this.#depot.pending(channel) as Upload<Data>[];
  }

  /** Calls `handler` for each such event, until the returned function is called. */
  on<Name extends keyof FilesEvents>(name: Name, handler: (event: FilesEvents[Name]) => void): () => void {
    if (name === "upload") this.#handlers.add(handler);
    return () => void this.#handlers.delete(handler);
  }

  /** An absolute URL for `<img>`, `<audio>` or a link, which needs no credential and expires. Ask at each use. */
  async url(file: Pick<Attachment, "url">): Promise<string> {
    if (endOf(this.#client)) this.#links.clear();
    return this.#links.get(routeOf(file));
  }

  /** Deletes a file that this user uploaded, and leaves its message. One that is already gone is no fault. */
  async delete(file: Pick<Attachment, "url">): Promise<void> {
    const path = routeOf(file);
    try {
      await this.#routes.call({ method: "DELETE", path, checksUser: true, read: noContent });
    } catch (error) {
      // An attempt whose answer was lost may have done it.
      if ((error as SeqlineError).code !== "not_found") throw error;
    }
    this.#links.forget(path);
  }

  /** Ends its uploads as `client.close()` ends sends. Closing the client does this too. */
  close(): void {
    this.#depot.close(new SeqlineError("closed", "files.close() was called"));
    this.#handlers.clear();
  }
}
