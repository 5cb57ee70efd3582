// Searches from one box: by words, by a pasted vector, by a stored point, or by words and either of those.

import { badInput, post, send } from "../api.js";
import { fill, form, h, labelled, select } from "../dom.js";
import { clipped, counted, idText, whole } from "../format.js";
import { curlButton } from "../parts/copy.js";
import { facetPanel } from "../parts/facets.js";
import { chosenField, fieldMenu, fieldName, fieldsOf, scoreName, vectorOf } from "../parts/fields.js";
import { filterBar, filtering } from "../parts/filter.js";
import { likeLink } from "../parts/inspector.js";
import { keysOf, textKeys } from "../parts/keys.js";
import { blank, problem } from "../parts/notices.js";
import { search } from "../parts/searching.js";
import { pointTable } from "../parts/table.js";
import { changed, go } from "../route.js";
import { joinQuery, parseRows, parseSparse, splitQuery, typedId } from "../typed.js";

const HITS_MAX = 1000;
const ID_LENGTH_MAX = 64;

/** What the address asks for. `point` is the one that `like` names, or that the words would. @typedef {{field?: NamedField, textKey?: string, point?: Point}} Target */

/** @param {Scene} scene */
export async function searchView(scene) {
  const { params } = scene.route;
  const [fields, like] = [fieldsOf(scene.collection), params.get("like")];
  const [keys, point] = await Promise.all([
    keysOf(scene).then(textKeys),
    lookUp(scene, like ?? params.get("text")),
  ]);
  const held = like && point ? fields.filter((field) => vectorOf(point, field)) : [];
  const field = chosenField(held.length ? held : fields, params.get("field"));
  const target = { field, textKey: params.get("text_key") ?? keys[0], point };

  const { element, typed } = queryForm(scene, target, keys);
  const filters = filtering(scene, typed);
  const [found, facets] = await Promise.all([
    results(scene, target).catch((error) => ({ hits: problem(error), explained: undefined })),
    facetPanel(scene, filters.filter, filters.apply),
  ]);
  const title = "Where the time went";
  const explained =
    found.explained &&
    h("section", { class: "explained card", "aria-label": title }, h("h2", {}, title), found.explained);
  return h(
    "div",
    { class: "stack" },
    element,
    filterBar(scene, filters),
    h("div", { class: "columns" }, found.hits, h("aside", {}, explained, facets)),
  );
}

/** The point with this id, if there is one. @param {Scene} scene @param {string | null} id @returns {Promise<Point | undefined>} */
async function lookUp({ collection, route, signal }, id) {
  const isWords = !route.params.has("like");
  if (!id?.trim() || (isWords && (id.length > ID_LENGTH_MAX || route.params.has("vector")))) return undefined;
  const call = post(collection, "points/get", { ids: [typedId(id)], with_payload: false });
  // The search itself says what is wrong with an id.
  return (await send(call, signal).catch(() => undefined))?.points[0];
}

/** @param {NamedField | undefined} field */
function vectorHint(field) {
  if (field?.kind === "sparse") return "a sparse vector such as {7: 0.4}";
  return (
    field && `${field.kind === "multi" ? "vectors" : "a vector"} of ${counted(field.dimension, "number")}`
  );
}

/** @param {Scene} scene @param {Target} target @param {string[]} keys */
function queryForm({ collection, route }, { field, textKey }, keys) {
  const fields = fieldsOf(collection);
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    element.requestSubmit();
  };
  const box = h(
    "textarea",
    { id: "query", rows: 1, required: true, spellcheck: "false", onkeydown },
    joinQuery(route.params),
  );
  const { menu, control } = fieldMenu(fields, field);
  const names = textKey ? [...new Set([...keys, textKey])] : [];
  const keyMenu = select(
    { id: "text-key" },
    names.map((key) => [key, clipped(key, 40)]),
    textKey,
  );
  const k = h("input", {
    id: "k",
    type: "number",
    min: 1,
    max: HITS_MAX,
    required: true,
    value: route.params.get("k") ?? 10,
  });
  const typed = () => {
    const query = splitQuery(box.value, chosenField(fields, menu.value)?.dimension ?? 0, names.length > 0);
    return { ...query, k: k.value, field: menu.value, text_key: keyMenu.value };
  };

  const reading = h("p", { id: "reading", class: "whole muted" });
  box.setAttribute("aria-describedby", reading.id);
  const oninput = () => {
    const [vector, { like, text, vector: pasted }] = [vectorHint(chosenField(fields, menu.value)), typed()];
    const ways = [textKey && "words", vector, vector && "like:ID"].filter((way) => typeof way === "string");
    box.placeholder = new Intl.ListFormat("en", { type: "disjunction" })
      .format(ways)
      .replace(/^./, (it) => it.toUpperCase());
    const parts = [
      like && `the vector of point ${clipped(idText(typedId(like)), 60)}`,
      pasted && "this vector",
      text && `the words “${clipped(text, 60)}”`,
    ].filter(Boolean);
    const advice = vector && textKey ? "Words beside a vector or like:ID make a hybrid search." : "\u00a0";
    fill(
      reading,
      parts.length ? `${parts.length > 1 ? "Hybrid search" : "Search"} by ${parts.join(" and ")}.` : advice,
    );
  };
  /** @type {HTMLFormElement} */
  const element = form(
    { class: "controls", oninput },
    () => go(changed(route, typed())),
    labelled("Search for", box, "grow"),
    control,
    names.length > 1 && labelled("Words in", keyMenu),
    labelled("Hits", k),
    h("button", { id: "search", class: "primary" }, "Search"),
    reading,
  );
  oninput();
  return { element, typed };
}

/** The members of a search by a stored point or a pasted vector. @param {URLSearchParams} params @param {Target} target */
function byVector(params, { field, point }) {
  const [like, pasted] = [params.get("like"), params.get("vector")];
  if (!like && !pasted) return {};
  if (like && pasted) throw badInput("Search by a vector or by like:ID, and not by both.");
  if (!field) throw badInput("This collection has no vectors, so search it by words.");
  const name = field.name || undefined;
  if (like) {
    const [id, own] = [typedId(like), point && vectorOf(point, field)];
    if (point && !own) throw badInput(`Point ${idText(id)} has no vector, so it has no neighbours.`);
    if (field.kind === "multi" && own) return { vector: own, exclude: [id], field: name };
    return field.kind === "dense"
      ? { like: { ids: [id] }, field: name }
      : { recommend: { positive: [id] }, field: name };
  }
  if (field.kind === "sparse") return { sparse: parseSparse(pasted ?? ""), sparse_field: name };
  const rows = parseRows(pasted ?? "");
  if (field.kind === "multi") return { vector: rows, field: name };
  if (rows.length > 1)
    throw badInput(`These are ${whole(rows.length)} vectors, and a search of this field takes one.`);
  return { vector: rows[0] ?? [], field: name };
}

/** @param {Scene} scene @param {Target} target */
async function results(scene, target) {
  const [{ params }, { field, textKey, point }] = [scene.route, target];
  const [like, text, k] = [params.get("like"), params.get("text"), Number(params.get("k") ?? 10)];
  const hasVector = Boolean(like || params.get("vector"));
  if (!text && !hasVector) {
    const ways = [
      textKey && "type some words",
      field && "paste a vector, or choose “More like this” on any point",
    ];
    const advice = `To begin, ${ways.filter(Boolean).join(", ") || "load some vectors or text"}.`;
    return { hits: blank("Find the best points", h("p", {}, advice)), explained: undefined };
  }
  if (!(k <= HITS_MAX)) throw badInput(`The console shows from 1 to ${whole(HITS_MAX)} hits.`);
  const ranking = { ...byVector(params, target), ...(text && { text, text_key: textKey }), k };
  const { call, hits, explained } = await search(scene, ranking, scene.signal);

  const subject = like && [" point ", h("bdi", { class: "mono" }, idText(typedId(like)))];
  const where = hasVector && field && fieldsOf(scene.collection).length > 1 && ` in ${fieldName(field.name)}`;
  const words = `the words in “${clipped(textKey ?? "text", 40)}”`;
  const summary = !text
    ? [counted(hits.length, "true neighbour"), subject && [" of", subject], where]
    : [counted(hits.length, "hit"), " by ", hasVector && [subject || "the vector", where, " and "], words];
  const asked = chosenField(fieldsOf(scene.collection), params.get("field"));
  const notes = [
    like &&
      params.has("field") &&
      asked.name !== field?.name &&
      `This point has no vector in ${fieldName(asked.name)}.`,
    !like && point && [`A point has the id ${idText(point.id)}. `, likeLink(scene, point.id)],
  ];
  const score = !text && field ? scoreName(field) : hasVector ? "Fused score" : "BM25";
  const nothing = `No point was found${params.has("filter") ? " among those that pass the filter" : ""}.`;
  const element = h(
    "section",
    { class: "card", "aria-label": "Hits" },
    h(
      "header",
      { class: "row apart" },
      h("span", { class: "muted", role: "status" }, summary),
      curlButton(call),
    ),
    notes.map((note) => note && h("p", { class: "aside-note" }, note)),
    hits.length ? pointTable(scene, hits, score) : h("p", { class: "none" }, nothing),
  );
  return { hits: element, explained };
}
