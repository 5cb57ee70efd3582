// What stands in place of data: errors, and views with nothing to show.

import { Failure } from "../api.js";
import { h } from "../dom.js";
import { clipped } from "../format.js";

/** @param {unknown} error */
export function problem(error) {
  const isAbort = error instanceof DOMException && error.name === "AbortError";
  // Anything else is a bug of the console's, so its trace belongs in the browser's log.
  if (!(error instanceof Failure) && !isAbort) reportError(error);
  const code = error instanceof Failure && error.code && h("code", {}, error.code);
  const message = clipped(error instanceof Error ? error.message : `${error}`, 1000);
  return h("p", { class: "problem", role: "alert" }, h("bdi", {}, message), code);
}

/** @param {string} title @param {import("../dom.js").Child[]} children */
export function blank(title, ...children) {
  return h("div", { class: "blank card" }, h("h2", {}, title), children);
}
