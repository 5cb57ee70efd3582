// The key or token that requests carry, and what a token says of itself.

import { parseIntegers } from "./json.js";

const KEY = "truenear.key";

/** A browser may forbid storage, and the key then lasts until the page is loaded again. */
let key = "";
try {
  key = sessionStorage.getItem(KEY) ?? "";
} catch {
  // No key is known yet.
}

/** Empty if there is none. */
export function currentKey() {
  return key;
}

/** First fires `key` on the window, at which all that was begun or read with the last one must end. @param {string} given */
export function setKey(given) {
  dispatchEvent(new Event("key"));
  key = given;
  try {
    if (key) sessionStorage.setItem(KEY, key);
    else sessionStorage.removeItem(KEY);
  } catch {
    // It is still held in memory.
  }
}

/** Only the server checks them, so they decide no more than what is shown. @returns {Claims | undefined} */
export function tokenClaims() {
  const [, encoded] = /^[\w-]+\.([\w-]+)\.[\w-]+$/.exec(key) ?? [];
  try {
    const text = atob(encoded.replaceAll("-", "+").replaceAll("_", "/"));
    return parseIntegers(new TextDecoder().decode(Uint8Array.from(text, (byte) => byte.charCodeAt(0))));
  } catch {
    return undefined;
  }
}

/** Whether the key may read what concerns the whole server, such as its devices. */
export function seesServer() {
  return !Array.isArray(tokenClaims()?.access);
}
