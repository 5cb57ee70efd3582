// Where a search's time went, and how many rows each pass kept.

import { h } from "../dom.js";
import { counted, duration, visible, whole } from "../format.js";
import { toFloat } from "../json.js";

/** @type {Record<string, string>} */
const STEPS = {
  plan: "Plan",
  dense: "Vector search",
  sparse: "Sparse search",
  text: "Text search",
  fusion: "Fusion",
  fetch: "Read the hits",
};

/** @type {Record<string, string>} */
const PASSES = {
  filter: "Pass the filter",
  cells: "In the cells read",
  first_pass: "Kept by the first pass",
  scan: "Kept by the int8 scan",
  fallback: "Scored in full precision",
  rescore: "Best by exact score",
};

/** @param {Explanation} explanation @param {number} roundTrip In seconds. */
export function explanation({ seconds, steps }, roundTrip) {
  const total = toFloat(seconds);
  const rows = steps.map((step) => {
    const time = toFloat(step.seconds);
    const field = step.search?.field && ` in ${visible(step.search.field)}`;
    const kept = step.kept !== null && !step.search?.passes.some(({ name }) => name === "rescore");
    return h(
      "li",
      {},
      line([STEPS[step.name] ?? step.name, field], duration(time), "step"),
      h("progress", { max: total || 1, value: time, "aria-hidden": "true" }),
      step.search && details(step.search),
      kept && step.name !== "fetch" && line("Hits", whole(step.kept ?? 0)),
    );
  });
  const note = `${duration(total)} in the engine, of a round trip of ${duration(roundTrip)}.`;
  return [h("p", { class: "muted" }, note), h("ol", { class: "steps" }, rows)];
}

/** @param {ExplainedSearch} search */
function details({ rows, passes, queue_seconds, device_seconds }) {
  const time = (/** @type {string} */ label, /** @type {Seconds | null} */ seconds) =>
    seconds !== null && line(label, duration(toFloat(seconds)));
  return [
    time("In the queue", queue_seconds),
    time("On the device", device_seconds),
    line("To search", counted(rows, "row")),
    passes.map(({ name, kept, estimated }) =>
      line(
        PASSES[name] ?? name,
        kept === null ? "not counted" : `${estimated ? "about " : ""}${whole(kept)}`,
      ),
    ),
  ];
}

/** @param {import("../dom.js").Child} label @param {string} value @param {string} [kind] */
function line(label, value, kind = "muted") {
  return h(
    "p",
    { class: kind },
    h("span", { class: "clip" }, label),
    " ",
    h("span", { class: "number" }, value),
  );
}
