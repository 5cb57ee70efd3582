// The commonest values of some payload keys, with their counts. Choosing one filters by it.

import { post, send } from "../api.js";
import { button, codeInput, fill, form, h } from "../dom.js";
import { clipped, valueText, whole } from "../format.js";
import { choiceOf, withChoice } from "./conditions.js";
import { facetKeys, keysOf } from "./keys.js";
import { problem } from "./notices.js";

const KEYS_MAX = 8;
const OPEN_KEYS_MAX = 3;
const VALUES = 8;
const VALUES_MAX = 200;
/** A key's first facet reads every payload, so that of a larger collection waits to be opened. */
const UNASKED_POINTS_MAX = 200_000;

/** By collection, the keys that the user has opened, closed or named. @type {Map<string, Map<string, boolean>>} */
const choices = new Map();
addEventListener("key", () => choices.clear());

/** @param {Scene} scene @param {JsonObject} filter @param {(filter: JsonObject) => void} apply */
export async function facetPanel(scene, filter, apply) {
  const { name, count } = scene.collection;
  const opened = choices.get(name) ?? new Map();
  choices.set(name, opened);
  const opensUnasked = count <= UNASKED_POINTS_MAX && matchMedia("(width >= 900px)").matches;
  const keys = new Set([...facetKeys(await keysOf(scene)).slice(0, KEYS_MAX), ...opened.keys()]);

  /** @param {string} key @param {boolean} open */
  const facet = (key, open) => {
    const list = h("div", {}, h("p", { class: "muted" }, "Counting…"));
    /** @type {(limit: number) => Promise<void>} */
    const load = (limit) =>
      values(scene, key, limit, filter, apply, () => load(VALUES_MAX)).then(
        (rows) => fill(list, rows),
        (error) => (scene.signal.aborted ? undefined : fill(list, problem(error))),
      );
    const onclick = () => opened.set(key, !element.open);
    const ontoggle = () => element.open && load(VALUES);
    /** @type {HTMLDetailsElement} */
    const element = h(
      "details",
      { open, ontoggle },
      h("summary", { onclick }, h("bdi", {}, clipped(key, 60))),
      list,
    );
    return element;
  };
  const facets = h(
    "div",
    {},
    [...keys].map((key, at) => facet(key, opened.get(key) ?? (opensUnasked && at < OPEN_KEYS_MAX))),
  );
  const input = codeInput({ required: true, placeholder: "Another key", "aria-label": "Another facet" });
  const add = () => {
    const key = input.value.trim();
    if (key && !keys.has(key)) facets.append(facet(key, true));
    if (key) opened.set(key, true);
    keys.add(key);
    input.value = "";
  };
  return h(
    "section",
    { class: "facets card", "aria-label": "Facets" },
    h("h2", {}, "Facets"),
    scene.route.tab === "search" &&
      h("p", { class: "muted" }, "These count all points that pass the filter."),
    facets,
    form({ class: "typed" }, add, input, h("button", { class: "small" }, "Count")),
  );
}

/**
 * A key's own choice does not narrow its counts, so that more values can be chosen.
 * @param {Scene} scene @param {string} key @param {number} limit @param {JsonObject} filter
 * @param {(filter: JsonObject) => void} apply @param {() => unknown} more
 */
async function values({ collection, signal }, key, limit, filter, apply, more) {
  const { chosen, rest } = choiceOf(filter, key);
  const within = Object.keys(rest).length ? rest : undefined;
  /** @type {{values: {value: Scalar, count: number}[]}} */
  const { values } = await send(
    post(collection, "points/facet", { key, filter: within, limit: limit + 1 }),
    signal,
  );
  const rows = values.slice(0, limit).map(({ value, count }) => {
    const json = JSON.stringify(value);
    const others = chosen.filter((it) => JSON.stringify(it) !== json);
    const isChosen = others.length < chosen.length;
    // A list of values holds those of one kind, and no boolean.
    const alike = others.filter(
      (it) => typeof it !== "boolean" && (typeof it === "string") === (typeof value === "string"),
    );
    const next = isChosen ? others : typeof value === "boolean" ? [value] : [...alike, value];
    const attributes = {
      type: "button",
      title: valueText(value),
      "aria-pressed": `${isChosen}`,
      onclick: () => apply(withChoice(rest, key, next)),
    };
    const parts = [
      h("span", { class: "clip" }, valueText(value)),
      h("span", { class: "muted number" }, whole(count)),
    ];
    return h("li", {}, h("button", attributes, parts));
  });
  if (!rows.length) return h("p", { class: "muted" }, "No string, integer or boolean is under this key.");
  return [
    h("ul", { class: "choices", "aria-label": `Values of ${clipped(key, 60)}` }, rows),
    values.length > limit &&
      (limit < VALUES_MAX
        ? button("More values", more, { class: "small quiet" })
        : h("p", { class: "muted" }, `These are the ${limit} commonest.`)),
  ];
}
