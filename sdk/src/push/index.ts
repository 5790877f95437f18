/** The public surface of `seqline/push`. */

export { Push, type PushEvents, type PushStatus } from "./push.js";
