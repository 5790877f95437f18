/** The list of rooms. The open one is named in the address, so it can be linked to and survives a reload. */

import { byId, element, onSubmit } from "./dom.js";

const HOME = "lobby";
const names = new Set([HOME, "random", "help"]);

/** Whatever was typed, as something that can be part of a channel's name. */
function roomName(typed: string): string {
  const words = typed.toLowerCase().match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];
  return [...words.join("-")].slice(0, 40).join("");
}

function nameInAddress(): string {
  try {
    return roomName(decodeURIComponent(location.hash)) || HOME;
  } catch {
    return HOME;
  }
}

function draw(open: string): void {
  const links = [...names.add(open)].map((name) => {
    const link = element("a", "", name);
    link.href = `#${name}`;
    link.ariaCurrent = name === open ? "page" : null;
    return link;
  });
  byId("rooms").replaceChildren(...links.map((link) => element("li", "", link)));
  links.find((link) => link.ariaCurrent)?.scrollIntoView({ block: "nearest", inline: "nearest" });
  byId("room-name").textContent = open;
  document.title = `#${open} · Seqline chat`;
}

/** Calls `onOpen` with the first room, and with each that the user goes to. */
export function showRoomList(onOpen: (name: string) => void): void {
  const open = (): void => {
    const name = nameInAddress();
    draw(name);
    onOpen(name);
  };
  const typed = byId<HTMLInputElement>("join-name");
  onSubmit(byId("join"), () => {
    location.hash = roomName(typed.value) || location.hash;
    typed.value = "";
  });
  addEventListener("hashchange", open);
  open();
}
