// The map's tab: its options, the job's progress, and then the map.

import { Silence, post } from "../api.js";
import { button, fill, form, h, labelled } from "../dom.js";
import { counted } from "../format.js";
import { typedValue } from "../json.js";
import { parseFilter } from "../parts/conditions.js";
import { curlButton } from "../parts/copy.js";
import { chosenField, fieldMenu, mappableFields } from "../parts/fields.js";
import { filterBar, filtering } from "../parts/filter.js";
import { blank, problem } from "../parts/notices.js";
import { changed, go } from "../route.js";
import { explorer } from "./explorer.js";
import { jobFor, startJob } from "./job.js";

const DEFAULT_POINTS = 200_000;
const POINTS_MAX = 1_000_000;
/** A larger map is real work for the server, so it waits to be asked for. */
const UNASKED_POINTS_MAX = 20_000;
/** @type {Record<string, string | undefined>} */
const WARNINGS = {
  changed: "The collection has changed since this map was drawn.",
  unknown: "The server no longer knows this map, so the collection may have changed.",
};

/** @param {Scene} scene @param {URLSearchParams} params */
function mapCall(scene, params) {
  const field = chosenField(mappableFields(scene.collection), params.get("field")).name || undefined;
  const [limit, seed] = [limitOf(params), typedValue(params.get("seed") ?? "0")];
  return post(scene.collection, "map", { field, filter: parseFilter(params.get("filter")), limit, seed });
}

/** @param {URLSearchParams} params */
function limitOf(params) {
  return Math.min(Number(params.get("limit")) || DEFAULT_POINTS, POINTS_MAX);
}

/** @param {Scene} scene */
export async function mapView(scene) {
  const { params } = scene.route;
  const limit = h("input", {
    id: "limit",
    type: "number",
    min: 1,
    max: POINTS_MAX,
    required: true,
    value: limitOf(params),
  });
  const seed = h("input", {
    id: "seed",
    type: "number",
    min: 0,
    required: true,
    value: params.get("seed") ?? 0,
  });
  const fields = mappableFields(scene.collection);
  const field = fieldMenu(fields, chosenField(fields, params.get("field")));
  const typed = () => ({ limit: limit.value, seed: seed.value, field: field.menu.value });
  const stage = h("div", { class: "stage" });
  const submit = () => {
    try {
      const call = mapCall(scene, new URLSearchParams({ ...Object.fromEntries(params), ...typed() }));
      startJob(call, scene.collection).isAwaited = true;
      go(changed(scene.route, typed()));
    } catch (error) {
      fill(stage, problem(error));
    }
  };
  const options = form(
    { class: "controls inline" },
    submit,
    field.control,
    labelled("Points at most", limit),
    labelled("Seed", seed),
    h("button", { id: "draw", class: "small primary" }, "Draw map"),
  );
  try {
    await follow(scene, mapCall(scene, params), stage, () => options.requestSubmit());
  } catch (error) {
    fill(stage, problem(error));
  }
  return h(
    "div",
    { class: "stack" },
    h("div", { class: "toolbar" }, filterBar(scene, filtering(scene, typed)), options),
    stage,
  );
}

/** Keeps `stage` showing the state of the request's job. @param {Scene} scene @param {Call} call @param {HTMLElement} stage @param {() => void} draw */
async function follow(scene, call, stage, draw) {
  const size = Math.min(scene.collection.count, limitOf(scene.route.params));
  const last = jobFor(call);
  const standing = !last || last.isAwaited ? "current" : await last.standing(scene.collection, scene.signal);
  const startsAnew = last ? standing === "void" : size <= UNASKED_POINTS_MAX;
  const job = startsAnew ? startJob(call, scene.collection) : last;
  /** @param {string} title @param {import("../dom.js").Child} note @param {HTMLElement} action */
  const notice = (title, note, action) =>
    blank(title, note, h("div", { class: "row" }, action, curlButton(call)));
  const drawButton = (/** @type {string} */ label) => button(label, draw, { class: "small primary" });
  if (!job) {
    const note = `PaCMAP will lay out up to ${counted(size, "point")}, so that similar ones lie together.`;
    return fill(stage, notice("See this collection as a map", h("p", {}, note), drawButton("Draw it")));
  }
  job.isAwaited = false;
  const [bar, silence] = [h("progress", { max: 1, "aria-label": "Progress" }), problem(new Silence())];
  const show = () => {
    if (job.state === "running") {
      [bar.value, silence.hidden] = [job.progress, !job.isUnreachable];
      const cancel = button("Cancel", () => job.cancel(), { class: "small" });
      if (!stage.contains(bar)) fill(stage, notice("Drawing the map…", [bar, silence], cancel));
    } else if (job.state === "failed") {
      fill(stage, notice("The map could not be drawn", problem(job.error), drawButton("Try again")));
    } else if (!job.layout) {
      fill(stage, notice("The map was cancelled", h("div"), drawButton("Start again")));
    } else if (job.layout.ids.length) {
      fill(stage, explorer(scene, job.layout, call, WARNINGS[standing]));
    } else {
      const cause = scene.route.params.has("filter") ? "No point that passes the filter" : "No point";
      fill(stage, blank("There is nothing to map", h("p", {}, `${cause} has a vector in this field.`)));
    }
  };
  job.addEventListener("change", show, { signal: scene.signal });
  show();
}
