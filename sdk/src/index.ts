/** The public surface of the SDK. Whatever is not exported here may change. */

export type { Channel } from "./channel/channel.js";
export type { HistoryOptions } from "./channel/history.js";
export type { Reset, SubscribeOptions } from "./channel/listener.js";
export { Seqline, type SeqlineEvents } from "./client.js";
export type { ConnectionState } from "./connection/state.js";
export { SeqlineError } from "./error.js";
export type { SeqlineOptions } from "./options.js";
export type { Outcome, Send, SendOptions } from "./outbox/send.js";
export type { Message, Page, Signal } from "./protocol/message.js";
export type { TransportName } from "./transport/transport.js";
