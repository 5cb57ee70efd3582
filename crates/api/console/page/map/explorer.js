// A finished map: the plot, with what colours it and what is selected beside it.

import { button, h } from "../dom.js";
import { counted, whole } from "../format.js";
import { curlButton } from "../parts/copy.js";
import { colourPanel } from "./legend.js";
import { neighbourPanel } from "./neighbours.js";
import { Plot } from "./plot.js";
import { steer } from "./steering.js";
import { tooltip } from "./tooltip.js";

/** @param {Scene} scene @param {Layout} layout @param {Call} call @param {string} [warning] */
export function explorer(scene, { ids, xy, matches }, call, warning) {
  const plot = new Plot(xy, scene.signal);
  const tip = tooltip(scene, ids, plot);
  const colours = colourPanel(scene, ids, plot);
  const neighbours = neighbourPanel(scene, ids, plot, colours.fade);
  steer(plot, { hover: tip.show, pick: neighbours.select });

  /** @param {string} text @param {string} label @param {() => void} act */
  const control = (text, label, act) =>
    button(text, act, { class: "small", "aria-label": label, title: label });
  const zoom = h(
    "div",
    { class: "zoom" },
    control("+", "Zoom in", () => plot.zoom(2)),
    control("−", "Zoom out", () => plot.zoom(1 / 2)),
    control("Fit", "Fit the whole map", () => plot.fit()),
  );
  const hint = h(
    "p",
    { id: "map-hint", class: "hint muted" },
    h(
      "span",
      { class: "by-pointer" },
      "Drag to pan, scroll or pinch to zoom, click a point for its neighbours",
    ),
    h(
      "span",
      { class: "by-keys" },
      "Arrows pan, + and − zoom, 0 fits, Enter selects the ringed point, Esc clears",
    ),
  );
  plot.element.setAttribute("aria-describedby", hint.id);
  const stale = warning && h("p", { class: "outdated" }, warning);
  const size = `${matches > ids.length ? `${whole(ids.length)} of ` : ""}${counted(matches, "point")}`;
  const footer = h("footer", { class: "row apart" }, h("span", { class: "muted" }, size), curlButton(call));
  return h(
    "div",
    { class: "explorer card" },
    h("div", { class: "frame" }, plot.element, zoom, hint, stale, tip.element),
    h("aside", {}, h("div", { class: "panels" }, colours.element, neighbours.element), footer),
  );
}
