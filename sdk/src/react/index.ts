"use client";

/** The public surface of `seqline/react`. */

export type { Entry } from "./entries.js";
export { type Messages, useConnectionState, useMessages } from "./hooks.js";
export { type Typists, usePresence, useTyping } from "./presence.js";
export { SeqlineProvider, type SeqlineProviderProps, useSeqline } from "./provider.js";
export type { MessagesOptions } from "./timeline.js";
