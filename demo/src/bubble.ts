/** One line of the conversation: a stored message. */

import type { Message } from "seqline";
import type { Attachment } from "seqline/files";
import { labelOf } from "./attachment.js";
import { element, hueOf } from "./dom.js";
import { withMentions } from "./mentions.js";

/** What the chat sends. Anyone with a token or the API key can publish any JSON in its place. */
export interface Chat {
  text?: string;
  file?: Attachment;
}

/** Whom the bubbles are drawn for. */
export interface Reader {
  user: string;
  show(file: Attachment): HTMLElement;
}

const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const DATE_AND_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function avatar(name: string): HTMLElement {
  const made = element("span", "avatar", [...name][0]?.toUpperCase() ?? "");
  made.style.setProperty("--hue", String(hueOf(name)));
  made.ariaHidden = "true";
  return made;
}

export function authorOf({ from }: Message): string {
  return from ?? "Server";
}

/** A message in a line of plain text. */
export function summaryOf({ data, raw }: Message<Chat>): string {
  const { text, file } = partsOf(data, raw);
  return text || (file ? labelOf(file).name : "");
}

export function contentOf(data: Chat, raw: string, reader: Reader): HTMLElement[] {
  const { text, file } = partsOf(data, raw);
  const words = element("bdi", "text", ...withMentions(text, reader.user));
  return file ? [reader.show(file), ...(text ? [words] : [])] : [words];
}

export function messageBubble(message: Message<Chat>, reader: Reader): HTMLElement {
  const author = authorOf(message);
  const meta = element("span", "meta", timeOf(message), element("span", "seq", `#${message.seq}`));
  const content = contentOf(message.data, message.raw, reader);
  const bubble = element("div", "bubble", element("bdi", "author", author), ...content, meta);
  return element("li", message.from === reader.user ? "line mine" : "line", avatar(author), bubble);
}

/** Data that has neither part is shown as it is. */
function partsOf(data: Chat | null, raw: string): { text: string; file: Attachment | undefined } {
  const file = typeof data?.file?.url === "string" ? data.file : undefined;
  return { text: typeof data?.text === "string" ? data.text : file ? "" : raw, file };
}

function timeOf({ time }: Message): HTMLElement {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  const made = element("time", "", (today ? TIME : DATE_AND_TIME).format(date));
  made.dateTime = date.toISOString();
  return made;
}
