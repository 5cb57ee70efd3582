// The payload keys that a collection seems to have, from its declared indexes and its first points.

import { collectionPath, get, post, send } from "../api.js";
import { payloadKeys } from "../json.js";

const SAMPLE_POINTS = 100;

/** @typedef {{sampled: Map<string, string[]>, declared: {key: string, kind: string}[]}} Keys */

/** @type {WeakMap<Scene, Promise<Keys>>} */
const known = new WeakMap();

/** They are only suggestions, so a request that fails gives none. @param {Scene} scene */
export function keysOf(scene) {
  const { collection, signal } = scene;
  const ask = (/** @type {Call} */ call) => send(call, signal).catch(() => ({}));
  const keys =
    known.get(scene) ??
    Promise.all([
      ask(post(collection, "points/scroll", { limit: SAMPLE_POINTS })),
      ask(get(`${collectionPath(collection.name)}/payload-indexes`)),
    ]).then(([{ points = [] }, { indexes = [] }]) => ({ sampled: payloadKeys(points), declared: indexes }));
  known.set(scene, keys);
  return keys;
}

/** The keys that hold strings, the likeliest to be searched first. @param {Keys} keys */
export function textKeys({ sampled, declared }) {
  const words = (/** @type {string[]} */ values) => values.join(" ").split(" ").length;
  const found = [...sampled].filter(([, values]) => values.some((json) => json.startsWith('"')));
  found.sort(
    ([a, ours], [b, theirs]) => Number(b === "text") - Number(a === "text") || words(theirs) - words(ours),
  );
  const indexed = declared.filter(({ kind }) => kind === "text").map(({ key }) => key);
  return [...new Set([...indexed, ...found.map(([key]) => key)])];
}

/** The keys with short values that repeat, which a facet can count. @param {Keys} keys */
export function facetKeys({ sampled, declared }) {
  const isTerm = (/** @type {string} */ json) => json.length <= 80 && /^("|true|false|-?\d+$)/.test(json);
  const found = [...sampled].filter(
    ([, values]) => values.every(isTerm) && 2 * new Set(values).size <= values.length,
  );
  const indexed = declared.filter(({ kind }) => ["keyword", "bool"].includes(kind)).map(({ key }) => key);
  return [...new Set([...indexed, ...found.map(([key]) => key)])];
}
