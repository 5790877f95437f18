/** The public surface of `seqline/presence`. */

export type { Member } from "../protocol/frames.js";
export { Latest, type LatestOptions } from "./latest.js";
export { Presence, type PresenceOptions, type Roster } from "./presence.js";
export { Typing, type TypingOptions } from "./typing.js";
