import type { Seqline, SeqlineError } from "seqline";
import type { Attachment, Files } from "seqline/files";
import { downloadFor, type Label, labelOf, mediaFor } from "./attachment.js";
import { element } from "./dom.js";
import { toast } from "./toast.js";

const FIRST_WAIT_MS = 500;
const LONGEST_WAIT_MS = 30_000;

/**
 * A file on the server, in a bubble. Its address comes only from `files.url`, never from the message. That address
 * expires and the network may fail, so it asks again for as long as it is in the page.
 */
export class StoredFile {
  readonly element = element("div", "");
  readonly #client: Seqline;
  readonly #files: Files;
  readonly #file: Attachment;
  readonly #label: Label;
  #media: HTMLImageElement | HTMLAudioElement | undefined;
  #link: HTMLAnchorElement | undefined;
  #waitMs = FIRST_WAIT_MS;
  /** Whether the browser has already failed to show it while the server had it. */
  #doubted = false;

  constructor(client: Seqline, files: Files, file: Attachment) {
    this.#client = client;
    this.#files = files;
    this.#file = file;
    this.#label = labelOf(file);
    this.#media = mediaFor(this.#label);
    this.#media?.addEventListener("error", () => this.#mediaFailed());
    if (!this.#media) this.#showLink(downloadFor(this.#label));
    else if (this.#label.kind === "picture") this.#showLink(element("a", "attachment picture", this.#media));
    else this.element.append(element("div", "attachment sound", this.#media));
    void this.#load();
  }

  #showLink(link: HTMLAnchorElement): void {
    // Either way the chat stays where it is, whatever the server answers.
    if (this.#media) link.target = "_blank";
    else link.download = this.#label.name;
    link.addEventListener("click", (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      void this.#follow(link);
    });
    this.#link = link;
    this.element.replaceChildren(link);
  }

  async #follow(link: HTMLAnchorElement): Promise<void> {
    if (this.#client.state.status !== "connected") return toast("Files open once you're back");
    try {
      link.href = await this.#files.url(this.#file);
      // A copy has no listener.
      (link.cloneNode() as HTMLAnchorElement).click();
    } catch (error) {
      toast(`The file didn't open: ${(error as Error).message}`);
    }
  }

  async #load(): Promise<void> {
    try {
      const url = await this.#files.url(this.#file);
      if (this.#link) this.#link.href = url;
      if (this.#media) this.#media.src = url;
    } catch (error) {
      if ((error as SeqlineError).retry) this.#loadLater();
      else this.#showMissing();
    }
  }

  #loadLater(): void {
    const stop = (): void => {
      clearTimeout(timer);
      stopWatching();
    };
    const again = (): void => {
      stop();
      if (!this.element.isConnected) return;
      if (this.#client.state.status === "connected") void this.#load();
      else this.#loadLater();
    };
    const timer = setTimeout(again, this.#waitMs);
    const stopWatching = this.#client.on("state", ({ status }) => status === "connected" && again());
    this.#waitMs = Math.min(2 * this.#waitMs, LONGEST_WAIT_MS);
  }

  /** An element doesn't say whether the network, the address or the bytes were at fault. */
  async #mediaFailed(): Promise<void> {
    const answer = await fetch(this.#media?.src ?? "", { method: "HEAD", cache: "no-store" }).catch(() => undefined);
    if (answer?.status === 404) return this.#showMissing();
    if (answer?.ok && this.#doubted) {
      this.#media = undefined;
      this.#showLink(downloadFor(this.#label));
      return this.#load();
    }
    this.#doubted = !!answer?.ok;
    this.#loadLater();
  }

  #showMissing(): void {
    const shown = downloadFor(this.#label, "Not available");
    shown.classList.add("missing");
    this.element.replaceChildren(shown);
  }
}
