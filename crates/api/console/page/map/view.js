// The map's tab: its options, the job's progress, and then the map.

import { post } from "../api.js";
import { button, fill, form, h, labelled } from "../dom.js";
import { counted } from "../format.js";
import { typedValue } from "../json.js";
import { parseFilter } from "../parts/conditions.js";
import { curlButton } from "../parts/copy.js";
import { chosenField, fieldMenu } from "../parts/fields.js";
import { filterBar } from "../parts/filter.js";
import { blank, problem } from "../parts/notices.js";
import { changed, go } from "../route.js";
import { explorer } from "./explorer.js";
import { jobFor, startJob } from "./job.js";

const DEFAULT_POINTS = 200_000;
const POINTS_MAX = 1_000_000;
/** A larger map is real work for the server, so it waits to be asked for. */
const UNASKED_POINTS_MAX = 20_000;

/** @param {Scene} scene @param {URLSearchParams} params */
function mapCall(scene, params) {
  const field = chosenField({ ...scene, route: { ...scene.route, params } }).name || undefined;
  const [limit, seed] = [limitOf(params), typedValue(params.get("seed") ?? "0")];
  return post(scene.collection, "map", { field, filter: parseFilter(params.get("filter")), limit, seed });
}

/** @param {URLSearchParams} params */
function limitOf(params) {
  return Math.min(Number(params.get("limit")) || DEFAULT_POINTS, POINTS_MAX);
}

/** @param {Scene} scene */
export function mapView(scene) {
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
  const field = fieldMenu(scene);
  const typed = () => ({ limit: limit.value, seed: seed.value, field: field.menu.value });
  const stage = h("div", { class: "stage" });
  const submit = () => {
    try {
      startJob(
        mapCall(scene, new URLSearchParams({ ...Object.fromEntries(params), ...typed() })),
        scene.collection,
      );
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
    follow(scene, mapCall(scene, params), stage, () => options.requestSubmit());
  } catch (error) {
    fill(stage, problem(error));
  }
  return h(
    "div",
    { class: "stack" },
    h("div", { class: "toolbar" }, filterBar(scene, typed), options),
    stage,
  );
}

/** Keeps `stage` showing the state of the request's job. @param {Scene} scene @param {Call} call @param {HTMLElement} stage @param {() => void} draw */
function follow(scene, call, stage, draw) {
  const size = Math.min(scene.collection.count, limitOf(scene.route.params));
  const job = jobFor(call) ?? (size <= UNASKED_POINTS_MAX ? startJob(call, scene.collection) : undefined);
  /** @param {string} title @param {HTMLElement} note @param {HTMLElement} action */
  const notice = (title, note, action) =>
    blank(title, note, h("div", { class: "row" }, action, curlButton(call)));
  const drawButton = (/** @type {string} */ label) => button(label, draw, { class: "small primary" });
  if (!job) {
    const note = `PaCMAP will lay out up to ${counted(size, "point")}, so that similar ones lie together.`;
    return fill(stage, notice("See this collection as a map", h("p", {}, note), drawButton("Draw it")));
  }
  const bar = h("progress", { max: 1, "aria-label": "Progress" });
  const show = () => {
    if (job.state === "running") {
      bar.value = job.progress;
      const cancel = button("Cancel", () => job.cancel(), { class: "small" });
      if (!stage.contains(bar)) fill(stage, notice("Drawing the map…", bar, cancel));
    } else if (job.state === "failed") {
      fill(stage, notice("The map could not be drawn", problem(job.error), drawButton("Try again")));
    } else if (!job.layout) {
      fill(stage, notice("The map was cancelled", h("div"), drawButton("Start again")));
    } else if (job.layout.ids.length) {
      fill(stage, explorer(scene, job.layout, call, job.predates(scene.collection)));
    } else {
      fill(
        stage,
        blank("There is nothing to map", h("p", {}, "No point both passes the filter and has this vector.")),
      );
    }
  };
  job.addEventListener("change", show, { signal: scene.signal });
  show();
}
