// The front page: devices and collections, kept current.

import { get, send } from "../api.js";
import { codeInput, fill, h, sleep } from "../dom.js";
import { bytes, clipped, counted, visible, whole } from "../format.js";
import { curlButton } from "../parts/copy.js";
import { fieldTags, placementLines } from "../parts/fields.js";
import { problem } from "../parts/notices.js";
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
  /** @param {string} title @param {Call} call @param {number} everyMs @param {{element: HTMLElement, show: (reply: any) => void}} panel */
  const section = async (title, call, everyMs, { element, show }) => {
    const fault = h("div");
    const refresh = async () => {
      try {
        show(await send(call, signal));
        fill(fault);
        element.classList.remove("stale");
      } catch (error) {
        const notice = problem(error);
        if (notice.textContent !== fault.textContent) fill(fault, notice);
        element.classList.add("stale");
      }
    };
    await refresh();
    repeat(refresh, everyMs, signal);
    const header = h("header", { class: "row apart" }, h("h2", {}, title), curlButton(call));
    return h("section", { class: "overview", "aria-label": title }, header, fault, element);
  };
  const sections = await Promise.all([
    section("Devices", DEVICES, DEVICES_EVERY_MS, devicePanel()),
    section("Collections", COLLECTIONS, COLLECTIONS_EVERY_MS, collectionPanel()),
  ]);
  return h("div", { class: "page" }, h("h1", { class: "unseen" }, "Overview"), sections);
}

/** A hidden tab asks for nothing. @param {() => Promise<void>} work @param {number} everyMs @param {AbortSignal} signal */
async function repeat(work, everyMs, signal) {
  while (!signal.aborted) {
    await sleep(everyMs, signal).then(
      () => (document.hidden ? undefined : work()),
      () => {},
    );
  }
}

function collectionPanel() {
  /** @type {Collection[]} */
  let all = [];
  let shown = "";
  const [body, summary] = [h("tbody"), h("span", { class: "muted" })];
  const drawRows = () => {
    const found = all.filter(({ name }) => name.toLowerCase().includes(finder.value.toLowerCase()));
    /** @param {(collection: Collection) => number} of */
    const sum = (of) => found.reduce((total, collection) => total + of(collection), 0);
    const totals = [
      counted(found.length, "collection"),
      counted(
        sum((it) => it.count),
        "point",
      ),
      `${bytes(sum((it) => it.disk_bytes))} on disk`,
    ];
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
      h("table", { class: "collections" }, h("thead", {}, h("tr", {}, head)), body),
    ),
  );
  const element = h("div");
  /** @param {{collections: Collection[]}} reply */
  const show = ({ collections }) => {
    const json = JSON.stringify(collections);
    if (json === shown) return;
    [all, shown] = [collections, json];
    finder.hidden = all.length < FINDER_FROM && !finder.value;
    drawRows();
    if (!all.length) fill(element, emptyServer());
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
    h("td", { class: "number", "data-unit": "points" }, whole(count)),
    h("td", { class: "number", "data-unit": "on disk" }, bytes(disk_bytes)),
    h("td", {}, h("div", { class: "row tight" }, fieldTags(collection))),
    h(
      "td",
      {},
      error ? h("span", { class: "bad" }, clipped(error.message, 400)) : placementLines(collection),
    ),
  );
}
