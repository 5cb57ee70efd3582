// Requests to the server that gave this page, with its key and a record of the latest.

import { sleep } from "./dom.js";
import { parseIntegers, parseVerbatim } from "./json.js";
import { currentKey } from "./key.js";

const RECENT_MAX = 50;
const CHECK_AFTER_MS = 1500;
const CHECK_LIMIT_MS = 3000;

/** The newest first, and each only once. @type {Call[]} */
export const recent = [];
addEventListener("key", () => recent.splice(0));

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

/** The server could not be reached, or has stopped answering. */
export class Silence extends Failure {
  constructor() {
    super({ code: "", message: "The server does not answer. Is it still running?" });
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
  return { method: "POST", path, body: JSON.stringify(body), parse: parseVerbatim };
}

/**
 * Gives the reply, or throws a `Failure`. A missing or wrong key also fires `unauthenticated` on the window.
 * @param {Call} call @param {AbortSignal} [signal] Without one, the request outlives the page.
 * @returns {Promise<any>}
 */
export async function send(call, signal) {
  remember(call);
  const [{ method, body }, key, waiting] = [call, currentKey(), new AbortController()];
  let response, text;
  try {
    watch(waiting);
    response = await fetch(address(call.path), {
      method,
      body,
      headers: key ? { "api-key": key } : {},
      signal: AbortSignal.any(signal ? [signal, waiting.signal] : [waiting.signal]),
      keepalive: !signal && !body,
      cache: "no-store",
    });
    text = await response.text();
  } catch {
    signal?.throwIfAborted();
    throw new Silence();
  } finally {
    waiting.abort();
  }
  if (response.ok) return call.parse ? call.parse(text) : parseIntegers(text);
  const failure = new Failure(
    faultIn(text) ?? { code: "", message: `The server answered with HTTP ${response.status}.` },
  );
  if (response.status === 401 && key === currentKey())
    dispatchEvent(new CustomEvent("unauthenticated", { detail: failure }));
  throw failure;
}

/** The health check that is under way, which all slow requests share. @type {Promise<unknown> | undefined} */
let checking;

/** A request may take any time, but is given up once the server fails a health check. @param {AbortController} waiting */
async function watch(waiting) {
  try {
    for (;;) {
      await sleep(CHECK_AFTER_MS, waiting.signal);
      checking ??= fetch(address("healthz"), {
        signal: AbortSignal.timeout(CHECK_LIMIT_MS),
        cache: "no-store",
      }).finally(() => (checking = undefined));
      await checking;
    }
  } catch {
    waiting.abort();
  }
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
