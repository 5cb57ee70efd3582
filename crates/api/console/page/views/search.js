// Searches by a pasted vector, or for the neighbours of a stored point.

import { badInput, post, send } from "../api.js";
import { codeInput, form, h, labelled, select } from "../dom.js";
import { clipped, counted, duration, idText, whole } from "../format.js";
import { typedId } from "../json.js";
import { parseFilter } from "../parts/conditions.js";
import { curlButton } from "../parts/copy.js";
import { chosenField, fieldMenu, scoreName } from "../parts/fields.js";
import { filterBar } from "../parts/filter.js";
import { blank, problem } from "../parts/notices.js";
import { pointTable } from "../parts/table.js";
import { changed, go } from "../route.js";

const HITS_MAX = 1000;
const DECIMAL = /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i;

/** @param {Scene} scene */
export async function searchView(scene) {
  const { params } = scene.route;
  const placeholder = `${whole(chosenField(scene).dimension)} numbers, as JSON or as NumPy prints them`;
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Enter" || event.shiftKey) return;
    event.preventDefault();
    element.requestSubmit();
  };
  const vector = h(
    "textarea",
    { id: "vector", rows: 1, required: true, spellcheck: "false", placeholder, onkeydown },
    params.get("vector"),
  );
  const like = codeInput({
    id: "like",
    required: true,
    value: params.get("like") ?? "",
    placeholder: '7, or "7" for a string',
  });
  const inputs = [labelled("Vector", vector, "grow"), labelled("Point id", like, "grow")];
  const showInput = () => {
    inputs[0].hidden = vector.disabled = by.value === "like";
    inputs[1].hidden = like.disabled = by.value !== "like";
  };
  const by = select(
    { id: "by", onchange: showInput },
    [
      ["vector", "A vector"],
      ["like", "A stored point"],
    ],
    params.has("like") ? "like" : "vector",
  );
  showInput();
  const k = h("input", {
    id: "k",
    type: "number",
    min: 1,
    max: HITS_MAX,
    required: true,
    value: params.get("k") ?? 10,
  });
  const field = fieldMenu(scene);
  const typed = () => ({
    vector: vector.disabled ? "" : vector.value,
    like: like.disabled ? "" : like.value,
    k: k.value,
    field: field.menu.value,
  });
  const element = form(
    { class: "controls" },
    () => go(changed(scene.route, typed())),
    labelled("Search by", by),
    inputs,
    field.control,
    labelled("Hits", k),
    h("button", { id: "search", class: "primary" }, "Search"),
  );
  return h("div", { class: "stack" }, element, filterBar(scene, typed), await results(scene).catch(problem));
}

/** Takes JSON, CSV, and what NumPy and PyTorch print. @param {string} text */
function parseVector(text) {
  const inside = text.includes("[")
    ? text.slice(text.indexOf("["), text.lastIndexOf("]") + 1 || undefined)
    : text;
  const words = inside.split(/[\s,;[\]()]+/).filter(Boolean);
  return words.map((word, at) => {
    if (word === "..." || word === "…")
      throw badInput("The vector was cut short when it was printed. Paste vector.tolist().");
    if (DECIMAL.test(word) && Number.isFinite(Number(word))) return Number(word);
    throw badInput(`Value ${at + 1} of the vector is not a finite number: ${clipped(word, 40)}`);
  });
}

/** @param {Scene} scene */
async function results(scene) {
  const { params } = scene.route;
  const [like, vector, field] = [params.get("like"), params.get("vector"), chosenField(scene)];
  if (!like && !vector) {
    return blank(
      "Find the true nearest neighbours",
      h("p", {}, "Paste a vector, or choose “More like this” on any point."),
    );
  }
  const k = Number(params.get("k") ?? 10);
  if (!(k <= HITS_MAX)) throw badInput(`The console shows from 1 to ${whole(HITS_MAX)} hits.`);
  const target = like ? { like: { ids: [typedId(like)] } } : { vector: parseVector(vector ?? "") };
  const call = post(scene.collection, "search", {
    ...target,
    k,
    field: field.name || undefined,
    filter: parseFilter(params.get("filter")),
  });
  const started = performance.now();
  /** @type {{hits: Point[]}} */
  const { hits } = await send(call, scene.signal);
  const took = duration((performance.now() - started) / 1000);
  const subject = like && [" of point ", h("bdi", { class: "mono" }, idText(typedId(like)))];
  const summary = h(
    "span",
    { class: "muted", role: "status" },
    counted(hits.length, "true neighbour"),
    subject,
    `, ${took} round trip`,
  );
  return h(
    "section",
    { class: "card", "aria-label": "Hits" },
    h("header", { class: "row apart" }, summary, curlButton(call)),
    hits.length
      ? pointTable(scene, hits, scoreName(field))
      : h("p", { class: "none" }, "No point was found."),
  );
}
