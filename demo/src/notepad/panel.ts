import type { Seqline } from "seqline";
import { byId } from "../dom.js";

/** The notepad's button and panel. The editor is many times the chat's size, so it is fetched at the first click. */
export class NotepadPanel {
  readonly #client: Seqline;
  readonly #user: string;
  #channel = "";
  #isOpen = false;
  #closeEditor: (() => void) | undefined;

  constructor(client: Seqline, user: string) {
    this.#client = client;
    this.#user = user;
    byId("notepad-toggle").addEventListener("click", () => {
      this.#isOpen = !this.#isOpen;
      byId("notepad").hidden = !this.#isOpen;
      byId("notepad-toggle").ariaExpanded = String(this.#isOpen);
      void this.#draw();
    });
  }

  turnTo(channel: string): void {
    this.#channel = channel;
    void this.#draw();
  }

  async #draw(): Promise<void> {
    const editor = this.#isOpen && (await import("./editor.js").catch(() => undefined));
    this.#closeEditor?.();
    this.#closeEditor = undefined;
    if (!this.#isOpen) return;
    if (editor) this.#closeEditor = editor.openEditor(this.#client, this.#channel, this.#user);
    else byId("notepad-state").textContent = "Couldn't load the editor. Reload the page.";
  }
}
