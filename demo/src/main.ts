/** The chat. It uses only what any application can: the SDK's public surface, and a token from a backend. */

import { Seqline, type TransportName } from "seqline";
import { showConnection } from "./banner.js";
import { avatar, type Chat } from "./bubble.js";
import { Chime } from "./chime.js";
import { showCompany } from "./company.js";
import { Conversation } from "./conversation.js";
import { byId, onSubmit } from "./dom.js";
import { CuttableSocket, cuttableFetch, showCutSwitch } from "./network.js";
import { NotepadPanel } from "./notepad/panel.js";
import { showPreview } from "./preview.js";
import { showRoomList } from "./room-list.js";
import { Saved } from "./saved.js";
import { requestToken, signIn } from "./sign-in.js";
import { showSignOut } from "./sign-out.js";
import { showRole } from "./tabs.js";
import { toast } from "./toast.js";

const user = await signIn();
const query = new URLSearchParams(location.search);
const client = new Seqline(".", {
  user,
  token: async () => (await requestToken(user)).token,
  transports: query.get("transport")?.split(",") as TransportName[] | undefined,
  share: query.get("share") !== "off",
  WebSocket: CuttableSocket,
  fetch: cuttableFetch,
});
const saved = new Saved(user);
const joinCompany = showCompany(client, user);
const conversation = new Conversation(client, user);
const chime = new Chime(client, user, saved);
const notepad = new NotepadPanel(client, user);
const text = byId<HTMLInputElement>("text");
const roomCalled = (name: string) => client.channel<Chat>(`room:${name}`);

byId("chat").hidden = false;
byId("my-avatar").replaceWith(avatar(user));
byId("my-name").textContent = user;

showCutSwitch(client, saved);
showConnection(client);
showRole(client);
showSignOut(client, saved);

client.on("error", (error) => {
  if (error.code === "not_durable") toast("This browser can't store unsent messages, so a reload would lose them");
  else console.error(error);
});

showRoomList(saved, {
  onOpen(name) {
    joinCompany(roomCalled(name).name);
    conversation.open(name, roomCalled(name));
    notepad.turnTo(roomCalled(name).name);
    text.placeholder = `Message #${name}`;
    // On a phone, focus would raise the keyboard over the room that was just opened.
    if (matchMedia("(hover: hover)").matches) text.focus();
  },
  onListed(name, preview) {
    const stops = [showPreview(roomCalled(name), preview), chime.listen(roomCalled(name))];
    return () => {
      for (const stop of stops) stop();
    };
  },
});

onSubmit(byId("composer"), () => {
  if (text.value.trim()) conversation.say(text.value.trim());
  text.value = "";
  text.focus();
});
