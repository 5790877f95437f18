/** One line of the conversation: a stored message, or one of the user's own that is still on its way. */

import type { Message, Send } from "seqline";
import { element, hueOf } from "./dom.js";

export interface Chat {
  text: string;
}

const DRAFT_LABELS: Record<Send["status"], string> = {
  pending: "Waiting to send",
  sending: "Sending…",
  sent: "Sent",
  failed: "Not sent",
  expired: "Not sent",
  cancelled: "Cancelled",
  unknown: "May not have been sent",
};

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

/** Anyone with a token or the API key can publish any JSON here. */
export function textOf({ data, raw }: Message<Chat>): string {
  return typeof data?.text === "string" ? data.text : raw;
}

export function messageBubble(message: Message<Chat>, user: string): HTMLElement {
  const [author, text] = [authorOf(message), textOf(message)];
  const meta = element("span", "meta", timeOf(message), element("span", "seq", `#${message.seq}`));
  const bubble = element("div", "bubble", element("bdi", "author", author), element("bdi", "text", text), meta);
  return element("li", message.from === user ? "line mine" : "line", avatar(author), bubble);
}

export function draftBubble(send: Send<Chat>): HTMLElement {
  const meta = element("span", "meta", DRAFT_LABELS[send.status]);
  const line = element("li", "line mine draft", element("div", "bubble", element("bdi", "text", send.data.text), meta));
  if (send.status === "pending") meta.append(action("Cancel", () => send.cancel()));
  if (send.outcome && send.outcome.status !== "sent") {
    line.classList.add("troubled");
    meta.append(
      `: ${send.outcome.error.message}`,
      action("Retry", () => send.retry()),
      action("Dismiss", () => send.dismiss()),
    );
  }
  return line;
}

function timeOf({ time }: Message): HTMLElement {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  const made = element("time", "", (today ? TIME : DATE_AND_TIME).format(date));
  made.dateTime = date.toISOString();
  return made;
}

function action(label: string, onClick: () => void): HTMLElement {
  const button = element("button", "link", label);
  button.addEventListener("click", onClick);
  return button;
}
