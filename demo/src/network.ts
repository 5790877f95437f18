/** The switch that cuts the network. The SDK knows nothing of it: it just finds that its links fail. */

import { byId } from "./dom.js";

const cutSwitch = byId<HTMLInputElement>("cut");

export class CuttableSocket extends WebSocket {
  constructor(url: string) {
    if (cutSwitch.checked) throw new Error("the network is cut");
    super(url);
  }
}

export function cuttableFetch(url: string, init: RequestInit): Promise<Response> {
  return cutSwitch.checked ? Promise.reject(new Error("the network is cut")) : fetch(url, init);
}

export function isOffline(): boolean {
  return cutSwitch.checked || !navigator.onLine;
}

/** Calls `handler` when the switch is thrown, or the device's own network comes or goes. */
export function onNetworkChange(handler: () => void): void {
  cutSwitch.addEventListener("change", handler);
  addEventListener("online", handler);
  addEventListener("offline", handler);
}
