/** Mentions, by the rule that the chat's backend notifies by: a word that starts with `@`, less its punctuation. */

import { element } from "./dom.js";

const MENTION = /(?<!\S)(@\S{0,31}[^\s.,:;!?)])(?=[.,:;!?)]*(?!\S))/u;

/** How others mention this user. */
export function mentionOf(user: string): string {
  return `@${user.replaceAll(" ", "_")}`;
}

/** The text in pieces, with each mention marked, and those of `user` more strongly. */
export function withMentions(text: string, user: string): (Node | string)[] {
  return text.split(MENTION).map((piece, index) => {
    if (index % 2 === 0) return piece;
    return element("mark", piece === mentionOf(user) || piece === `@${user}` ? "mention of-me" : "mention", piece);
  });
}
