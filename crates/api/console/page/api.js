// Requests to the server that gave this page, with its key and a record of the latest.

import { parseIntegers, parseVerbatim } from "./json.js";

const KEY = "truenear.key";
const RECENT_MAX = 50;

/** The newest first, and each only once. @type {Call[]} */
export const recent = [];

/** A refusal by the server, or a request that could not be made. */
export class Failure extends Error {
  /** @param {Fault} fault */
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** Input that the console itself cannot make a request of. @param {string} message */
export function badInput(message) {
  return new Failure({ code: "", message });
}

/** A browser may forbid storage, and the key then lasts until the page is loaded again. */
let key = "";
try {
  key = sessionStorage.getItem(KEY) ?? "";
} catch {
  // No key is known yet.
}

export function hasKey() {
  return key !== "";
}

/** @param {string} given Empty to forget the key. */
export function setKey(given) {
  key = given;
  try {
    if (key) sessionStorage.setItem(KEY, key);
    else sessionStorage.removeItem(KEY);
  } catch {
    // It is still held in memory.
  }
}

/** @param {string} path */
export function address(path) {
  return new URL(path, document.baseURI).href;
}

/** @param {string} path @returns {Call} */
export function get(path) {
  return { method: "GET", path };
}

/** @param {string} name */
export function collectionPath(name) {
  return `v1/collections/${encodeURIComponent(name)}`;
}

/** @param {Collection} collection @param {string} route @param {object} body @returns {Call} */
export function post(collection, route, body) {
  const path = `${collectionPath(collection.name)}/${route}`;
  return { method: "POST", path, body: JSON.stringify(body), verbatim: true };
}

/**
 * Gives the reply, or throws a `Failure`. A missing or wrong key also fires `unauthenticated` on the window.
 * @param {Call} call @param {AbortSignal} [signal] Without one, the request outlives the page.
 * @returns {Promise<any>}
 */
export async function send(call, signal) {
  remember(call);
  const { method, body } = call;
  const headers = new Headers(key ? { "api-key": key } : {});
  let response, text;
  try {
    const keepalive = !signal && !body;
    response = await fetch(address(call.path), {
      method,
      body,
      headers,
      signal,
      keepalive,
      cache: "no-store",
    });
    text = await response.text();
  } catch {
    signal?.throwIfAborted();
    throw new Failure({ code: "", message: "The server does not answer. Is it still running?" });
  }
  if (response.ok) return call.verbatim ? parseVerbatim(text) : parseIntegers(text);
  if (response.status === 401) dispatchEvent(new Event("unauthenticated"));
  throw new Failure(
    faultIn(text) ?? { code: "", message: `The server answered with HTTP ${response.status}.` },
  );
}

/** A proxy's errors have another shape. @param {string} text @returns {Fault | undefined} */
function faultIn(text) {
  try {
    const { error } = JSON.parse(text);
    return typeof error.message === "string" ? error : undefined;
  } catch {
    return undefined;
  }
}

/** @param {Call} call */
function remember(call) {
  const at = recent.findIndex(
    (it) => it.path === call.path && it.method === call.method && it.body === call.body,
  );
  if (at >= 0) recent.splice(at, 1);
  recent.unshift(call);
  recent.splice(RECENT_MAX);
}
