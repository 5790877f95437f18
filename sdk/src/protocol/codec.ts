/** Frames to text and back, leaving the text of each message's data untouched. */

import { quietly } from "../error.js";
import type { ClientFrame, ServerFrame } from "./frames.js";

export function encode(frame: ClientFrame): string {
  if (frame.type !== "publish") return JSON.stringify(frame);
  const { messages, ...envelope } = frame;
  const texts = messages.map(({ raw, ...fields }) => withMember(fields, "data", raw));
  return withMember(envelope, "messages", `[${texts.join()}]`);
}

/** Gives `undefined` for text that isn't a frame. */
export function decode(text: string): ServerFrame | undefined {
  return quietly(() => {
    const frame: ServerFrame = JSON.parse(text);
    if (frame.type === "message") frame.raw = member(text, "data");
    if (frame.type === "page") {
      const texts = split(member(text, "messages"));
      for (const [index, message] of frame.messages.entries()) message.raw = member(texts[index] ?? "", "data");
    }
    return frame;
  });
}

export function byteLength(text: string): number {
  return new TextEncoder().encode(text).length;
}

function withMember(fields: object, key: string, valueText: string): string {
  return `${JSON.stringify(fields).slice(0, -1)},"${key}":${valueText}}`;
}

/** The text of one member of a JSON object. */
function member(objectText: string, key: string): string {
  const parts = split(objectText);
  const at = parts.findIndex((part, index) => index % 2 === 0 && part === `"${key}"`);
  return (at >= 0 && parts[at + 1]) || "null";
}

/** The texts of a valid JSON array's elements, or of an object's keys and values in turn. */
function split(text: string): string[] {
  const parts: string[] = [];
  let depth = 0;
  let start = 0;
  for (let at = 0; at < text.length; at++) {
    const char = text[at];
    if (char === '"') {
      while (++at < text.length && text[at] !== '"') if (text[at] === "\\") at++;
    } else if (char === "{" || char === "[") {
      if (depth++ === 0) start = at + 1;
    } else if (char === "}" || char === "]" ? --depth === 0 : depth === 1 && (char === "," || char === ":")) {
      parts.push(text.slice(start, at).trim());
      start = at + 1;
    }
  }
  return parts;
}
