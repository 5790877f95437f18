/** The frames of wire protocol 1, as docs/protocol.md defines them. */

import { SeqlineError } from "../error.js";
import type { Message } from "./message.js";

export interface WireError {
  code: string;
  message: string;
  retry: boolean;
  retry_after_ms?: number;
}

export interface Limits {
  message_bytes: number;
  frame_bytes: number;
  batch_messages: number;
  subscriptions: number;
}

export interface WireMessage extends Message {
  kind?: string;
  /** For the kind `erase`, the cursor of the message that is gone. */
  target?: string;
}

export interface Hello {
  type: "hello";
  token?: string;
  user?: string;
  client?: string;
}

export interface Welcome {
  type: "welcome";
  user: string | null;
  time: number;
  heartbeat_ms: number;
  expires_in_ms?: number;
  limits: Limits;
}

export interface Subscribed {
  type: "subscribed";
  channel: string;
  cursor: string;
  head: string;
  reset?: string;
}

export type Result = { seq: number; cursor: string; time: number } | { error: WireError };

export interface Ack {
  type: "ack";
  results: Result[];
}

export interface WirePage {
  type: "page";
  messages: WireMessage[];
  cursor: string;
  head: string;
  more: boolean;
}

export interface ErrorFrame extends WireError {
  type: "error";
  channel?: string;
}

/** What the server says about a subscription without this tab having asked. */
export type Delivery =
  | ({ type: "message" } & WireMessage)
  | Subscribed
  | { type: "reset"; channel: string }
  | { type: "unsubscribed"; channel: string; reason?: string };

export type Answer = Subscribed | Ack | WirePage | ErrorFrame;

export type ServerFrame = (Welcome | Answer | Delivery | { type: "ping" } | { type: "pong" }) & { ref?: number };

export interface Outgoing {
  id: string;
  /** The JSON text of the data. */
  raw: string;
  first_sent?: number;
}

export type Request =
  | { type: "subscribe"; channel: string; after?: string; last?: number; max_behind?: number }
  | { type: "history"; channel: string; after?: string; before?: string; limit?: number }
  | { type: "publish"; channel: string; messages: Outgoing[] };

export type AnswerTo<Asked extends Request> =
  { subscribe: Subscribed; history: WirePage; publish: Ack }[Asked["type"]] | ErrorFrame;

export type ClientFrame = (
  | Request
  | Hello
  | { type: "auth"; token: string }
  | { type: "unsubscribe"; channel: string }
  | { type: "ping" | "pong" }
) & { ref?: number };

export function errorFrom({ code, message, retry }: WireError): SeqlineError {
  return new SeqlineError(code, message, { retry });
}

/** Plain data, since an `Error` loses its `code` on the way to another tab or to IndexedDB. */
export function wireErrorOf({ code, message, retry }: WireError): WireError {
  return { code, message, retry };
}
