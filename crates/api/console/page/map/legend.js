// The choice of a payload key to colour by, and its legend.

import { post, send } from "../api.js";
import { codeInput, fill, form, h, labelled, select } from "../dom.js";
import { clipped, whole } from "../format.js";
import { payloadKeys } from "../json.js";
import { problem } from "../parts/notices.js";
import { changed } from "../route.js";
import { isDark } from "../theme.js";
import { CATEGORIES_MAX, colouringOf, css, plainColouring, pointColours, scheme } from "./colours.js";

/** Payloads that are read to learn which keys there are. */
const SAMPLE_POINTS = 64;
/** Neither is a valid key, so each can stand among them. */
const [NO_KEY, TYPED_KEY] = [".", ".."];

/** @param {Scene} scene @param {Id[]} ids @param {import("./plot.js").Plot} plot */
export function colourPanel({ collection, route, signal }, ids, plot) {
  const [chooser, legend] = [h("div"), h("div", { class: "legend" })];
  let [colouring, faded, asking] = [plainColouring(ids.length), false, new AbortController()];
  /** The one class that the legend has singled out. @type {number | undefined} */
  let singled;

  const paint = () => {
    const opacity = (ids.length > 50_000 ? 0.7 : 0.85) * (faded ? 0.5 : 1);
    const opacityOf = (/** @type {number} */ group) => ((singled ?? group) === group ? opacity : 0.03);
    plot.setColours(pointColours(colouring.classes, colouring.palette(scheme(isDark())), opacityOf));
  };
  const show = () => {
    const single = (/** @type {number} */ group) => {
      singled = singled === group ? undefined : group;
      show();
    };
    fill(legend, legendRows(colouring, singled, single));
    paint();
  };

  /** @param {string} key */
  const colourBy = async (key) => {
    asking.abort();
    asking = new AbortController();
    const wanted = AbortSignal.any([asking.signal, signal]);
    route.params.set("colour", key);
    history.replaceState(history.state, "", changed(route, {}));
    let [next, fault] = [plainColouring(ids.length), h("span")];
    if (key !== NO_KEY) {
      fill(legend, h("p", { class: "muted" }, "Reading the payloads…"));
      const call = post(collection, "points/values", { key, strings_max: CATEGORIES_MAX, ids });
      await send(call, wanted).then(
        (column) => (next = colouringOf(column)),
        (error) => (fault = problem(error)),
      );
    }
    if (wanted.aborted) return;
    [colouring, singled] = [next, undefined];
    show();
    legend.append(fault);
  };

  const start = async () => {
    const step = Math.ceil(ids.length / SAMPLE_POINTS);
    const sample = ids.filter((_, at) => at % step === 0);
    const { points } = await send(
      post(collection, "points/get", { ids: sample, with_vector: false }),
      signal,
    );
    const keys = payloadKeys(points);
    const chosen = route.params.get("colour") ?? likeliestLabel(keys) ?? NO_KEY;
    fill(chooser, keyMenu([...keys.keys()], chosen, colourBy));
    await colourBy(chosen);
  };
  start().catch((error) => signal.aborted || fill(legend, problem(error)));
  addEventListener("theme", () => (colouring.entries.length || colouring.ticks ? show() : paint()), {
    signal,
  });
  return {
    element: h("section", { "aria-label": "Colours" }, chooser, legend),
    /** Dims every point, so that the marks stand out. @param {boolean} dim */
    fade(dim) {
      faded = dim;
      paint();
    },
  };
}

/** The first key whose values repeat, and are few. @param {Map<string, string[]>} keys */
function likeliestLabel(keys) {
  return [...keys].find(([, values]) => {
    const distinct = new Set(values).size;
    return distinct > 1 && distinct <= Math.min(CATEGORIES_MAX, values.length / 2);
  })?.[0];
}

/** @param {string[]} keys @param {string} chosen @param {(key: string) => void} choose */
function keyMenu(keys, chosen, choose) {
  const input = codeInput({ required: true, placeholder: "a.b", "aria-label": "Payload key" });
  const typed = form(
    { class: "typed", hidden: true },
    () => choose(input.value.trim()),
    input,
    h("button", { class: "small" }, "Apply"),
  );
  const onchange = () => {
    typed.hidden = menu.value !== TYPED_KEY;
    if (typed.hidden) choose(menu.value);
  };
  const names = new Map([[NO_KEY, "Nothing"]]);
  for (const key of [...keys, chosen]) if (!names.has(key)) names.set(key, clipped(key, 60));
  const menu = select({ id: "colour", onchange }, [...names, [TYPED_KEY, "Another key…"]], chosen);
  return [labelled("Colour by", menu), typed];
}

/** @param {import("./colours.js").Colouring} colouring @param {number | undefined} singled @param {(group: number) => void} single */
function legendRows({ entries, ticks, palette }, singled, single) {
  const colours = scheme(isDark());
  /** @param {string} kind @param {string} background */
  const swatch = (kind, background) => {
    const element = h("span", { class: kind });
    element.style.background = background;
    return element;
  };
  const ramp = ticks && [
    swatch("ramp", `linear-gradient(to right, ${colours.ramp.map(css).join(", ")})`),
    h(
      "div",
      { class: "ticks" },
      ticks.map((tick, at) => h("span", {}, h("small", {}, ["least", "median", "greatest"][at]), tick)),
    ),
  ];
  const rows = entries.map(({ text, count, group, isValue }) => {
    const attributes = {
      type: "button",
      id: `legend-${group}`,
      title: text,
      "aria-pressed": `${singled === group}`,
      onclick: () => single(group),
    };
    const name = h("span", { class: isValue ? "clip" : "clip aside" }, text);
    return h(
      "li",
      {},
      h(
        "button",
        attributes,
        swatch("swatch", css(palette(colours)[group])),
        name,
        h("span", { class: "muted number" }, whole(count)),
      ),
    );
  });
  return [
    ramp,
    h(
      "ul",
      {
        "aria-label": "Legend",
        class: entries.every(({ text }) => text.length < 15) ? "choices paired" : "choices",
      },
      rows,
    ),
  ];
}
