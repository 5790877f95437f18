/** Signing out, which reaches all the user's tabs and leaves nothing of theirs in the browser. */

import type { Send, Seqline } from "seqline";
import { byId } from "./dom.js";
import type { Saved } from "./saved.js";
import { forgetNickname } from "./sign-in.js";

export function showSignOut(client: Seqline, saved: Saved): void {
  const unsent = new Set<Send>();
  client.on("send", (send) => (send.status === "sent" || send.dismissed ? unsent.delete(send) : unsent.add(send)));

  const stopFollowing = client.on("state", (state) => {
    if (state.status !== "closed" || state.reason !== "logged_out") return;
    forgetNickname();
    location.reload();
  });

  byId("sign-out").addEventListener("click", async () => {
    const lost = unsent.size === 1 ? "1 unsent message" : `${unsent.size} unsent messages`;
    if (unsent.size > 0 && !confirm(`Sign out, and discard ${lost}?`)) return;
    // This tab must stay until the erasing is done.
    stopFollowing();
    forgetNickname();
    await client.logout();
    // Only now: it ends a cut, and another tab would send what is being discarded.
    saved.clear();
    location.reload();
  });
}
