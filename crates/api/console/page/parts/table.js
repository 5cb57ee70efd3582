// Points or hits as a table, with a column for each of the commonest payload keys.

import { button, h } from "../dom.js";
import { clipped, idText, valueText } from "../format.js";
import { isNumber } from "../json.js";
import { inspect, likeLink } from "./inspector.js";

const COLUMNS_MAX = 8;

/** @param {Scene} scene @param {Point[]} points @param {string} [scoreName] */
export function pointTable(scene, points, scoreName) {
  const payloads = points.map((point) => new Map(Object.entries(point.payload ?? {})));
  /** @type {Map<string, number>} */
  const uses = new Map();
  for (const key of payloads.flatMap((payload) => [...payload.keys()]))
    uses.set(key, (uses.get(key) ?? 0) + 1);
  const keys = [...uses].sort((a, b) => b[1] - a[1]).map(([key]) => key);
  const shown = keys.slice(0, COLUMNS_MAX);
  const isNumeric = shown.map((key) => payloads.every((payload) => isNumber(payload.get(key) ?? 0)));

  const head = h(
    "tr",
    {},
    h("th", {}, "Id"),
    scoreName && h("th", {}, scoreName),
    shown.map((key, at) => h("th", { class: isNumeric[at] ? "key number" : "key" }, clipped(key, 40))),
    h(
      "th",
      { class: "action" },
      keys.length > shown.length ? `and ${keys.length - shown.length} more` : unseen("Actions"),
    ),
  );
  const rows = points.map((point, at) => {
    const cells = shown.map((key, column) => {
      const value = payloads[at].get(key);
      const text = value !== undefined && h("div", { class: "clip" }, valueText(value));
      return h("td", { class: isNumeric[column] && "number" }, text);
    });
    const open = button(idText(point.id), () => inspect(scene, point.id), { class: "id" });
    const onclick = (/** @type {Event} */ { target }) => {
      const isControl = target instanceof Element && target.closest("a, button");
      if (!isControl && getSelection()?.isCollapsed) open.click();
    };
    const score = scoreName && h("td", { class: "score" }, JSON.stringify(point.score));
    return h(
      "tr",
      { onclick },
      h("td", {}, open),
      score,
      cells,
      h("td", { class: "action" }, likeLink(scene, point.id)),
    );
  });
  return h(
    "div",
    { class: "scroller" },
    h("table", { class: "points" }, h("thead", {}, head), h("tbody", {}, rows)),
  );
}

/** @param {string} text */
function unseen(text) {
  return h("span", { class: "unseen" }, text);
}
