/** The chat. It uses only what any application can: the SDK's public surface, and a token from a backend. */

import { Seqline, type TransportName } from "seqline";
import { showConnection } from "./banner.js";
import { avatar } from "./bubble.js";
import { Conversation } from "./conversation.js";
import { byId, onSubmit } from "./dom.js";
import { CuttableSocket, cuttableFetch, onNetworkChange } from "./network.js";
import { showRoomList } from "./room-list.js";
import { requestToken, signIn, signOut } from "./sign-in.js";

const user = await signIn();
const client = new Seqline(".", {
  user,
  token: async () => (await requestToken(user)).token,
  transports: new URLSearchParams(location.search).get("transport")?.split(",") as TransportName[] | undefined,
  WebSocket: CuttableSocket,
  fetch: cuttableFetch,
});
const conversation = new Conversation(client, user);
const text = byId<HTMLInputElement>("text");

byId("chat").hidden = false;
byId("my-avatar").replaceWith(avatar(user));
byId("my-name").textContent = user;
byId("sign-out").addEventListener("click", signOut);

showConnection(client);
onNetworkChange(() => client.reconnect());

showRoomList((name) => {
  conversation.open(name);
  text.placeholder = `Message #${name}`;
  // On a phone, focus would raise the keyboard over the room that was just opened.
  if (matchMedia("(hover: hover)").matches) text.focus();
});

onSubmit(byId("composer"), () => {
  if (text.value.trim()) conversation.say(text.value.trim());
  text.value = "";
  text.focus();
});
