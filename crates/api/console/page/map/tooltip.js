// The payload of the point under the pointer, fetched when the pointer rests.

import { post, send } from "../api.js";
import { fill, h, sleep } from "../dom.js";
import { clipped, idText, valueText } from "../format.js";
import { problem } from "../parts/notices.js";

const REST_MS = 50;
const KEYS_MAX = 8;
/** Pixels between the point and its tooltip. */
const GAP = 16;

/** @param {Scene} scene @param {Id[]} ids @param {import("./plot.js").Plot} plot */
export function tooltip(scene, ids, plot) {
  const element = h("div", { class: "tooltip", role: "tooltip", "aria-live": "polite", hidden: true });
  /** @type {number | undefined} */
  let shown;
  let asking = new AbortController();

  /** Keeps it on the side of the point that has more room. @param {number} at */
  const position = (at) => {
    const [left, top] = plot.place(at);
    const x = left > plot.width / 2 ? left - GAP - element.offsetWidth : left + GAP;
    const y = top > plot.height / 2 ? top - GAP - element.offsetHeight : top + GAP;
    element.style.translate = `${Math.max(0, Math.min(x, plot.width - element.offsetWidth))}px ${Math.max(0, y)}px`;
  };

  /** @param {number} [at] */
  const show = async (at) => {
    if (at === shown) return at === undefined || position(at);
    shown = at;
    plot.mark({ hovered: at });
    asking.abort();
    element.hidden = true;
    if (at === undefined) return;
    asking = new AbortController();
    const signal = AbortSignal.any([asking.signal, scene.signal]);
    const call = post(scene.collection, "points/get", { ids: [ids[at]], with_vector: false });
    const fetched = sleep(REST_MS, signal).then(() => send(call, signal));
    const body = await fetched.then(({ points }) => describe(points[0]), problem);
    if (signal.aborted) return;
    fill(element, h("p", { class: "mono" }, idText(ids[at])), body);
    element.hidden = false;
    position(at);
  };
  addEventListener("resize", () => show(), { signal: scene.signal });
  return { element, show };
}

/** @param {Point | undefined} point */
function describe(point) {
  const entries = Object.entries(point?.payload ?? {});
  if (!entries.length)
    return h("p", { class: "muted" }, point ? "No payload" : "Deleted since the map was drawn");
  const rows = entries
    .slice(0, KEYS_MAX)
    .map(([key, value]) => [h("dt", {}, clipped(key, 24)), h("dd", {}, valueText(value))]);
  return [
    h("dl", {}, rows),
    entries.length > KEYS_MAX && h("p", { class: "muted" }, `and ${entries.length - KEYS_MAX} more`),
  ];
}
