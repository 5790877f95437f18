/** The site's service worker. */

import { handlePushes } from "../../sdk/src/service-worker/index.js";

// Pages are told when to look, since Chromium forgets a notification that is being shown while they list them.
const { showNotification } = ServiceWorkerRegistration.prototype;
const shown = new BroadcastChannel("shown");
ServiceWorkerRegistration.prototype.showNotification = async function (...given) {
  await showNotification.apply(this, given);
  shown.postMessage(0);
};

handlePushes(self, {
  fallbackTitle: "Something new",
  customize({ channel, title }) {
    if (channel === "room:faulty") throw new Error("the application's own fault");
    return channel === "room:loud" ? { title: title.toUpperCase() } : undefined;
  },
});
