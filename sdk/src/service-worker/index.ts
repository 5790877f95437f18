/** The public surface of `seqline/service-worker`. */

export { handlePushes, type PushHandlerOptions } from "./handle.js";
export type { PushMessage } from "./message.js";
