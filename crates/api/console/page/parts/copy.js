// Buttons that copy text.

import { curl } from "../curl.js";
import { button, h } from "../dom.js";
import { clipped } from "../format.js";

const CONFIRMATION_MS = 1500;

/** @param {string} text */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page served over plain HTTP from another machine has only the older way.
    const supply = (/** @type {ClipboardEvent} */ event) => {
      event.clipboardData?.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", supply);
    const copied = document.execCommand("copy");
    document.removeEventListener("copy", supply);
    return copied;
  }
}

/** @param {string} label @param {() => string} text */
export function copyButton(label, text) {
  const press = async () => {
    element.textContent = (await copy(text())) ? "Copied" : "Could not copy";
    setTimeout(() => (element.textContent = label), CONFIRMATION_MS);
  };
  const element = button(label, press, { class: "small copy", "aria-live": "polite" });
  return element;
}

/** @param {Call} call */
export function curlButton(call) {
  return copyButton("Copy as curl", () => curl(call));
}

/** A command to read and to copy. A long one is shown in part and copied whole. @param {string} command */
export function snippet(command) {
  return h(
    "div",
    { class: "snippet" },
    h("pre", {}, clipped(command, 700)),
    copyButton("Copy", () => command),
  );
}
