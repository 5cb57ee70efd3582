// A section that asks the server again and again, and is marked while it gets no answer.

import { send } from "../api.js";
import { fill, h, sleep } from "../dom.js";
import { curlButton } from "./copy.js";
import { problem } from "./notices.js";

/** @param {string} title @param {Call} call @param {number} everyMs @param {Panel} panel @param {AbortSignal} signal */
export async function liveSection(title, call, everyMs, { element, show, lapse }, signal) {
  const fault = h("div");
  const refresh = async () => {
    try {
      show(await send(call, signal));
      fill(fault);
      element.classList.remove("stale");
    } catch (error) {
      if (signal.aborted) return;
      const notice = problem(error);
      if (notice.textContent !== fault.textContent) fill(fault, notice);
      element.classList.add("stale");
      lapse?.();
    }
  };
  await refresh();
  repeat(refresh, everyMs, signal);
  const header = h("header", { class: "row apart" }, h("h2", {}, title), curlButton(call));
  return h("section", { class: "overview", "aria-label": title }, header, fault, element);
}

/** A hidden tab asks for nothing. @param {() => Promise<void>} work @param {number} everyMs @param {AbortSignal} signal */
async function repeat(work, everyMs, signal) {
  while (!signal.aborted) {
    await sleep(everyMs, signal).then(
      () => (document.hidden ? undefined : work()),
      () => {},
    );
  }
}

/** @param {string} title @param {string} value @param {string} note @param {Element} [picture] */
export function figure(title, value, note, picture) {
  const line = h("p", {}, h("strong", {}, value), " ", h("span", { class: "muted" }, note));
  return h(
    "div",
    { class: "figure", role: "group", "aria-label": title },
    h("span", { class: "caption" }, title),
    line,
    picture,
  );
}
