/** The switch that cuts the network. The SDK knows nothing of it: it just finds that its sockets fail. */

import { byId } from "./dom.js";

const cutSwitch = byId<HTMLInputElement>("cut");
let newest: WebSocket | undefined;

export class CuttableSocket extends WebSocket {
  constructor(url: string) {
    if (cutSwitch.checked) throw new Error("the network is cut");
    super(url);
    newest = this;
  }
}

export function isOffline(): boolean {
  return cutSwitch.checked || !navigator.onLine;
}

/** Calls `handler` when the switch is thrown, or the device's own network comes or goes. */
export function onNetworkChange(handler: () => void): void {
  cutSwitch.addEventListener("change", () => {
    if (cutSwitch.checked) newest?.close();
    handler();
  });
  addEventListener("online", handler);
  addEventListener("offline", handler);
}
