// The selected point and its true neighbours, which come from an exact search and not from the map.

import { post, send } from "../api.js";
import { button, fill, h } from "../dom.js";
import { distinctScores, idText, valueText } from "../format.js";
import { toFloat } from "../json.js";
import { curlButton } from "../parts/copy.js";
import { chosenField, mappableFields, scoreName } from "../parts/fields.js";
import { inspect } from "../parts/inspector.js";
import { problem } from "../parts/notices.js";
import { search } from "../parts/searching.js";

const NEIGHBOURS = 15;

/** @param {Scene} scene @param {Id[]} ids @param {import("./plot.js").Plot} plot @param {(faded: boolean) => void} fade */
export function neighbourPanel(scene, ids, plot, fade) {
  const element = h("section", { class: "neighbours", "aria-label": "Neighbours" });
  const field = chosenField(mappableFields(scene.collection), scene.route.params.get("field"));
  /** Each id's place on the map, made at the first click. @type {Map<string, number> | undefined} */
  let places;
  let asking = new AbortController();

  /** @param {Point} hit @param {string} score @param {number | undefined} at */
  const row = ({ id, payload }, score, at) => {
    const [point, leave] = [() => plot.mark({ hovered: at }), () => plot.mark({ hovered: undefined })];
    const pointing = { onpointerenter: point, onfocus: point, onpointerleave: leave, onblur: leave };
    const text = [h("bdi", { class: "mono id" }, idText(id)), h("span", { class: "clip" }, summary(payload))];
    const note = at === undefined && h("span", { class: "muted off" }, "not on the map");
    const figure = h("span", { class: "muted number" }, score);
    return h(
      "li",
      {},
      h(
        "button",
        { type: "button", title: `Point ${idText(id)}`, onclick: () => inspect(scene, id), ...pointing },
        text,
        note,
        figure,
      ),
    );
  };

  /** @param {number} [selected] */
  const select = async (selected) => {
    asking.abort();
    plot.mark({ selected, neighbours: [] });
    fade(selected !== undefined);
    if (selected === undefined) {
      const note = "Select a point to light up its true nearest neighbours.";
      return fill(element, h("h2", { class: "caption" }, "Neighbours"), h("p", { class: "muted" }, note));
    }
    asking = new AbortController();
    const [id, signal] = [ids[selected], AbortSignal.any([asking.signal, scene.signal])];
    const ranking = { like: { ids: [id] }, k: NEIGHBOURS, field: field.name || undefined };
    const title = h(
      "h2",
      { class: "caption" },
      "Neighbours of ",
      button(idText(id), () => inspect(scene, id), { class: "id" }),
    );
    const header = h(
      "header",
      { class: "row apart" },
      title,
      button("Clear", () => select(), { class: "small" }),
    );
    try {
      const [{ call, hits, explained }, { points }] = await Promise.all([
        search(scene, ranking, signal),
        send(post(scene.collection, "points/get", { ids: [id], with_vector: false }), signal),
      ]);
      places ??= new Map(ids.map((id, at) => [JSON.stringify(id), at]));
      const found = hits.map((hit) => places?.get(JSON.stringify(hit.id)));
      const neighbours = found.filter((at) => at !== undefined);
      plot.mark({ neighbours });
      const scores = distinctScores(hits.map(({ score = 0 }) => toFloat(score)));
      const zoom = button("Zoom to them", () => plot.fit([selected, ...neighbours]), { class: "small" });
      fill(
        element,
        header,
        h("p", { class: "subject" }, summary(points[0]?.payload)),
        h("div", { class: "row" }, zoom, curlButton(call)),
        h(
          "ol",
          { class: "choices", "aria-label": `By ${scoreName(field).toLowerCase()}` },
          hits.map((hit, rank) => row(hit, scores[rank], found[rank])),
        ),
        h("details", { class: "explained" }, h("summary", {}, "Where the time went"), explained),
      );
    } catch (error) {
      if (!signal.aborted) fill(element, header, problem(error));
    }
  };
  select();
  return { element, select };
}

/** @param {JsonObject} payload */
function summary(payload = {}) {
  return Object.values(payload)
    .slice(0, 4)
    .map((value) => valueText(value, 100))
    .join(" · ");
}
