// The front page: devices and collections, kept current.

import { get } from "../api.js";
import { codeInput, fill, h } from "../dom.js";
import { bytes, clipped, counted, visible, whole } from "../format.js";
import { seesServer } from "../key.js";
import { fieldTags, placementLines } from "../parts/fields.js";
import { liveSection } from "../parts/live.js";
import { blank } from "../parts/notices.js";
import { link } from "../route.js";
import { devicePanel } from "./devices.js";
import { emptyServer } from "./welcome.js";

const DEVICES = get("v1/devices");
const COLLECTIONS = get("v1/collections");
const DEVICES_EVERY_MS = 1000;
const COLLECTIONS_EVERY_MS = 2000;
const ROWS_MAX = 200;
/** Fewer collections need no search box. */
const FINDER_FROM = 10;

/** @param {AbortSignal} signal */
export async function overview(signal) {
  const sections = await Promise.all([
    seesServer() && liveSection("Devices", DEVICES, DEVICES_EVERY_MS, devicePanel(), signal),
    liveSection("Collections", COLLECTIONS, COLLECTIONS_EVERY_MS, collectionPanel(), signal),
  ]);
  return h("div", { class: "page" }, h("h1", { class: "unseen" }, "Overview"), sections);
}

function collectionPanel() {
  /** @type {Collection[]} */
  let all = [];
  let shown = "";
  const [body, summary] = [h("tbody"), h("span", { class: "muted" })];
  const drawRows = () => {
    const found = all.filter(({ name }) => name.toLowerCase().includes(finder.value.trim().toLowerCase()));
    /** @param {(collection: Collection) => number} of */
    const sum = (of) => found.reduce((total, collection) => total + of(collection), 0);
    const totals = [
      counted(found.length, "collection"),
      counted(
        sum((it) => it.count),
        "point",
      ),
      found.some((it) => it.disk_bytes) && `${bytes(sum((it) => it.disk_bytes))} on disk`,
    ].filter(Boolean);
    summary.textContent = `${totals.join(", ")}${found.length > ROWS_MAX ? `. The first ${ROWS_MAX} are listed.` : ""}`;
    fill(body, found.slice(0, ROWS_MAX).map(collectionRow));
  };
  const finder = codeInput({
    type: "search",
    placeholder: "Find by name",
    "aria-label": "Find by name",
    oninput: drawRows,
  });
  const titles = ["Name", "Points", "On disk", "Vectors", "Placement"];
  const head = titles.map((title, at) => h("th", { class: [1, 2].includes(at) && "number" }, title));
  const table = h(
    "div",
    { class: "card" },
    h("header", { class: "row apart" }, summary, finder),
    h(
      "div",
      { class: "scroller" },
      h("table", { class: "collections listing" }, h("thead", {}, h("tr", {}, head)), body),
    ),
  );
  const element = h("div");
  /** @param {{collections: Collection[]}} reply */
  const show = ({ collections }) => {
    const json = JSON.stringify(collections);
    if (json === shown) return;
    [all, shown] = [collections, json];
    finder.hidden = all.length < FINDER_FROM && !finder.value;
    const isBare = !seesServer() && !all.some((it) => it.disk_bytes || it.error);
    body.parentElement?.classList.toggle("bare", isBare);
    drawRows();
    if (!all.length)
      fill(element, seesServer() ? emptyServer() : blank("This token reaches no collection yet"));
    else if (!element.contains(table)) fill(element, table);
  };
  return { element, show };
}

/** @param {Collection} collection */
function collectionRow(collection) {
  const { name, count, disk_bytes, error } = collection;
  const href = link(name, "browse");
  return h(
    "tr",
    {},
    h("td", {}, h("a", { href, id: href, class: "name" }, visible(name))),
    h("td", { class: "number", "data-unit": count === 1 ? "point" : "points" }, whole(count)),
    h("td", { class: "number", "data-unit": "on disk" }, disk_bytes > 0 && bytes(disk_bytes)),
    h("td", {}, h("div", { class: "row tight" }, fieldTags(collection))),
    h(
      "td",
      {},
      error ? h("span", { class: "bad" }, clipped(error.message, 400)) : placementLines(collection),
    ),
  );
}
