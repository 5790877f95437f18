/** Frames are text, so bytes travel in base64. */

/** Few enough to be one call's arguments. */
const STEP = 8192;

export function toBase64(bytes: Uint8Array): string {
  let text = "";
  for (let at = 0; at < bytes.length; at += STEP) text += String.fromCharCode(...bytes.subarray(at, at + STEP));
  return btoa(text);
}

/** Joins what the pieces hold. Throws if one is not base64. */
export function fromBase64(...pieces: string[]): Uint8Array {
  const text = pieces.map((piece) => atob(piece)).join("");
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}
