/** Sign-in by nickname. A real application would ask its own backend for the token in the same way. */

import { byId, onSubmit } from "./dom.js";
import { ifAllowed } from "./saved.js";

/** In sessionStorage, so that two windows of one browser can be two people. */
const NICKNAME_KEY = "seqline-nickname";

export async function requestToken(nickname: string): Promise<{ user: string; token: string }> {
  const response = await fetch("demo/token", {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ nickname }),
  }).catch(() => {
    throw new Error("The server can't be reached. Is it running?");
  });
  if (response.ok) return response.json();
  // A proxy's error page is not JSON.
  const body = await response.json().catch(() => undefined);
  throw new Error(body?.error?.message ?? `The server answered ${response.status}. Try again.`);
}

/** Resolves with the user, asking for a nickname unless this window has one. */
export async function signIn(): Promise<string> {
  const user = ifAllowed(() => sessionStorage.getItem(NICKNAME_KEY)) ?? (await askForNickname());
  ifAllowed(() => sessionStorage.setItem(NICKNAME_KEY, user));
  return user;
}

export function forgetNickname(): void {
  ifAllowed(() => sessionStorage.removeItem(NICKNAME_KEY));
}

function askForNickname(): Promise<string> {
  const nickname = byId<HTMLInputElement>("nickname");
  byId("welcome").hidden = false;
  nickname.focus();
  return new Promise((resolve) => {
    onSubmit(byId("sign-in"), async () => {
      try {
        resolve((await requestToken(nickname.value)).user);
        byId("welcome").hidden = true;
      } catch (error) {
        byId("sign-in-error").textContent = (error as Error).message;
      }
    });
  });
}
