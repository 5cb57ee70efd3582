// How to load data, for a server or a collection that has none.

import { address, collectionPath } from "../api.js";
import { curl, quoted } from "../curl.js";
import { h } from "../dom.js";
import { currentKey } from "../key.js";
import { snippet } from "../parts/copy.js";
import { fieldsOf } from "../parts/fields.js";

/** A longer vector makes an example that nobody reads. */
const SPELT_DIMENSION_MAX = 16;

/** @param {string} path @param {object} body */
function put(path, body) {
  return curl({ method: "PUT", path, body: JSON.stringify(body) });
}

/** @param {string} name @param {string} [field] */
function importStep(name, field) {
  const url = quoted(address(".").replace(/\/$/, ""));
  const key = currentKey() && ' --api-key "$TRUENEAR_API_KEY"';
  const options = `--url ${url}${key}${field ? ` --field=${quoted(field)}` : ""}${name.startsWith("-") ? " --" : ""}`;
  return step("Import a file", `truenear import ${options} ${quoted(name)} vectors.npy`);
}

/** @param {string} title @param {string} command */
function step(title, command) {
  return h("div", {}, h("h3", {}, title), snippet(command));
}

/** @param {string} title @param {string} note @param {import("../dom.js").Child[]} steps */
function guide(title, note, ...steps) {
  return h(
    "div",
    { class: "welcome card stack" },
    h("div", {}, h("h2", {}, title), h("p", { class: "muted" }, note)),
    steps,
    currentKey() &&
      h("p", { class: "muted" }, "First set TRUENEAR_API_KEY to a key or token that may write."),
  );
}

export function emptyServer() {
  const path = collectionPath("docs");
  const points = [
    { id: 1, vector: [1, 0, 0], payload: { lang: "en" } },
    { id: 2, vector: [0, 1, 0], payload: { lang: "fr" } },
  ];
  const commands = [put(path, { dimension: 3, metric: "cosine" }), put(`${path}/points`, { points })];
  return guide(
    "Load your first vectors",
    "This server has no collections yet. They appear here as soon as they are made.",
    importStep("docs"),
    step("Or make a collection and write points to it", commands.join("\n")),
  );
}

/** @param {Collection} collection */
export function emptyCollection(collection) {
  const field = fieldsOf(collection).find(({ kind }) => kind === "dense");
  const vector = field && Array.from({ length: field.dimension }, (_, at) => Number(at === 0));
  const vectors = field?.name ? { vectors: { [field.name]: vector } } : { vector };
  const points = [{ id: 1, ...vectors, payload: { lang: "en" } }];
  return guide(
    "This collection has no points yet",
    "Load some, and then reload this page.",
    field && importStep(collection.name, field.name),
    (field?.dimension ?? 0) <= SPELT_DIMENSION_MAX &&
      step("Write a point", put(`${collectionPath(collection.name)}/points`, { points })),
  );
}
