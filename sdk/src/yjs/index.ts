/** A Yjs provider on a client's connection. `yjs` and `y-protocols` are the application's own. */

export { YjsProvider, type YjsProviderEvents, type YjsProviderOptions } from "./provider.js";
export type { DocumentState } from "./state.js";
