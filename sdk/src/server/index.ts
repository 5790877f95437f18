/** The public surface of `seqline/server`, for backends. It holds the API key, so it never belongs in a page. */

export type { HistoryOptions } from "../channel/history.js";
export { SeqlineError } from "../error.js";
export type { Message, Page } from "../protocol/message.js";
export { Backend } from "./backend.js";
export type { BackendOptions } from "./policy.js";
export type { Notify, Publish, PublishResult, Receipt } from "./publish.js";
export { mintToken, type TokenOptions } from "./token.js";
