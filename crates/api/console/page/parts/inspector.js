// One point in full: its payload and its vectors.

import { badInput, post, send } from "../api.js";
import { fill, h, svg } from "../dom.js";
import { counted, idText, visible } from "../format.js";
import { toFloat } from "../json.js";
import { across } from "../route.js";
import { copyButton, curlButton } from "./copy.js";
import { openDrawer } from "./drawer.js";
import { fieldsOf } from "./fields.js";
import { problem } from "./notices.js";

/** A longer payload goes without colours, which take an element for each token. */
const COLOURED_LENGTH_MAX = 50_000;
const BARS_MAX = 128;
const TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.eE+-]*|true|false|null)/;

/** @param {Scene} scene @param {Id} id @param {string} [kind] */
export function likeLink({ collection, route }, id, kind) {
  const href = across(route, "search", { like: JSON.stringify(id) });
  return fieldsOf(collection).length > 0 && h("a", { href, class: kind }, "More like this");
}

/** @param {Scene} scene @param {Id} id */
export async function inspect(scene, id) {
  const call = post(scene.collection, "points/get", { ids: [id] });
  const body = h("div", { class: "stack" }, h("p", { class: "muted" }, "Loading…"));
  const actions = h("div", { class: "row" }, likeLink(scene, id, "button small primary"), curlButton(call));
  openDrawer(`Point ${idText(id)}`, actions, body);
  try {
    /** @type {{points: Point[]}} */
    const { points } = await send(call, scene.signal);
    if (!points.length) throw badInput("This point has been deleted.");
    const [{ payload = {}, vector, vectors = {} }] = points;
    const json = JSON.stringify(payload, null, 2);
    fill(
      body,
      h("section", {}, heading("Payload", json), h("pre", { class: "json" }, coloured(visible(json)))),
      vector && vectorSection("Vector", vector),
      Object.entries(vectors).map(([name, values]) => vectorSection(`Vector ${visible(name)}`, values)),
    );
  } catch (error) {
    fill(body, problem(error));
  }
}

/** @param {string} title @param {string} copied */
function heading(title, copied) {
  return h(
    "header",
    { class: "row apart" },
    h("h3", {}, title),
    copyButton("Copy", () => copied),
  );
}

/** @param {string} json */
function coloured(json) {
  if (json.length > COLOURED_LENGTH_MAX) return json;
  return json.split(TOKEN).map((text, at) => {
    if (at % 2 === 0) return text;
    return h(
      "span",
      { class: text.endsWith(":") ? "name" : text.startsWith('"') ? "string" : "literal" },
      text,
    );
  });
}

/** @param {string} title @param {(number | RawNumber)[]} vector */
function vectorSection(title, vector) {
  const values = vector.slice(0, BARS_MAX).map(toFloat);
  const reach = Math.max(...values.map(Math.abs)) || 1;
  const width = Math.max(values.length, BARS_MAX / 4);
  const bars = values.map((value, at) => `M${at} 0h.7V${-value / reach}h-.7z`).join("");
  const chart = svg(
    "svg",
    { class: "bars", viewBox: `0 -1 ${width} 2`, preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("path", { d: bars }),
  );
  const first = vector.slice(0, 4).map((value) => JSON.stringify(value));
  const note = `${counted(vector.length, "value")}: ${first.join(", ")}${vector.length > first.length ? ", …" : ""}`;
  return h("section", {}, heading(title, JSON.stringify(vector)), chart, h("p", { class: "muted" }, note));
}
