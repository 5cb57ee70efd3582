// One point in full: its payload and its vectors.

import { badInput, post, send } from "../api.js";
import { fill, h, svg } from "../dom.js";
import { counted, idText, visible } from "../format.js";
import { toFloat } from "../json.js";
import { link } from "../route.js";
import { copyButton, curlButton } from "./copy.js";
import { openDrawer } from "./drawer.js";
import { fieldsOf, vectorOf } from "./fields.js";
import { problem } from "./notices.js";

/** A longer payload goes without colours, which take an element for each token. */
const COLOURED_LENGTH_MAX = 50_000;
const BARS_MAX = 128;
const ROWS_MAX = 6;
const TERMS_MAX = 24;
const TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.eE+-]*|true|false|null)/;

/** @param {Scene} scene @param {Id} id @param {string} [kind] */
export function likeLink({ collection, route }, id, kind) {
  const [filter, field] = [route.params.get("filter"), route.params.get("field")];
  const href = link(route.collection ?? "", "search", { filter, field, like: JSON.stringify(id) });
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
    const json = JSON.stringify(points[0].payload ?? {}, null, 2);
    const sections = fieldsOf(scene.collection).flatMap((field) => {
      const vector = vectorOf(points[0], field);
      return vector ? [vectorSection(field, vector)] : [];
    });
    if (!sections.length) actions.querySelector("a")?.remove();
    fill(
      body,
      h("section", {}, heading("Payload", json), h("pre", { class: "json" }, coloured(visible(json)))),
      sections.length ? sections : h("p", { class: "muted" }, "This point has no vector."),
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

/** @param {NamedField} field @param {any} vector */
function vectorSection({ name, kind }, vector) {
  const noun = { dense: "Vector", multi: "Multivector", sparse: "Sparse vector" }[kind];
  const title = heading(`${noun} ${visible(name)}`.trim(), JSON.stringify(vector));
  if (kind === "dense") return h("section", {}, title, bars(vector), listing(vector));
  if (kind === "multi") {
    const shown = vector.length > ROWS_MAX ? `. The first ${ROWS_MAX} are drawn.` : "";
    const note = `${counted(vector.length, "vector")} of ${counted(vector[0].length, "value")}${shown}`;
    const rows = h("div", { class: "rows" }, vector.slice(0, ROWS_MAX).map(bars));
    return h("section", {}, title, rows, h("p", { class: "muted" }, note));
  }
  const { indices, values } = /** @type {SparseVector} */ (vector);
  const terms = values.map((value, at) => ({ index: indices[at], value }));
  terms.sort((a, b) => Math.abs(toFloat(b.value)) - Math.abs(toFloat(a.value)));
  const spelt = terms.slice(0, TERMS_MAX).map(({ index, value }) => `${index}: ${JSON.stringify(value)}`);
  const note = `${counted(terms.length, "term")}${terms.length > 1 ? ", the heaviest first" : ""}`;
  const more = terms.length > spelt.length && h("span", { class: "muted" }, "…");
  const tags = spelt.map((text) => h("span", { class: "tag mono" }, text));
  return h(
    "section",
    {},
    title,
    h("div", { class: "row tight" }, tags, more),
    h("p", { class: "muted" }, note),
  );
}

/** @param {Vector} vector */
function bars(vector) {
  const values = vector.slice(0, BARS_MAX).map(toFloat);
  const reach = Math.max(...values.map(Math.abs)) || 1;
  const width = Math.max(values.length, BARS_MAX / 4);
  const outline = values.map((value, at) => `M${at} 0h.7V${-value / reach}h-.7z`).join("");
  return svg(
    "svg",
    { class: "bars", viewBox: `0 -1 ${width} 2`, preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("path", { d: outline }),
  );
}

/** @param {Vector} vector */
function listing(vector) {
  const first = vector.slice(0, 4).map((value) => JSON.stringify(value));
  const more = vector.length > first.length ? ", …" : "";
  return h("p", { class: "muted" }, `${counted(vector.length, "value")}: ${first.join(", ")}${more}`);
}
