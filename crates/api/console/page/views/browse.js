// Pages of points in id order.

import { post, send } from "../api.js";
import { button, h } from "../dom.js";
import { counted, whole } from "../format.js";
import { parseFilter } from "../parts/conditions.js";
import { curlButton } from "../parts/copy.js";
import { facetPanel } from "../parts/facets.js";
import { filterBar, filtering } from "../parts/filter.js";
import { problem } from "../parts/notices.js";
import { pointTable } from "../parts/table.js";
import { changed, go } from "../route.js";

const PAGE_POINTS = 25;

/** A cursor leads only forwards, so the way back is kept: each page's address gives the one before. */
const earlier = new Map();
addEventListener("key", () => earlier.clear());

/** @param {Scene} scene */
export async function browseView(scene) {
  const filters = filtering(scene);
  const [points, facets] = await Promise.all([
    page(scene).catch(problem),
    facetPanel(scene, filters.filter, filters.apply),
  ]);
  const columns = h("div", { class: "columns" }, points, h("aside", {}, facets));
  return h("div", { class: "stack" }, filterBar(scene, filters), columns);
}

/** @param {Scene} scene */
async function page(scene) {
  const { collection, route, signal } = scene;
  const [filter, cursor] = [parseFilter(route.params.get("filter")), route.params.get("cursor") || undefined];
  const call = post(collection, "points/scroll", { filter, limit: PAGE_POINTS, cursor });
  const [reply, { count }] = await Promise.all([
    send(call, signal),
    filter ? send(post(collection, "points/count", { filter }), signal) : collection,
  ]);

  const [here, next] = [changed(route, {}), changed(route, { cursor: reply.cursor })];
  if (reply.cursor) earlier.set(next, here);
  const back = earlier.get(here);
  const pager = [
    button(back || !cursor ? "Previous" : "First", () => go(back ?? changed(route, { cursor: "" })), {
      id: "previous",
      class: "small",
      disabled: !cursor,
    }),
    button("Next", () => go(next), { id: "next", class: "small", disabled: !reply.cursor }),
  ];
  const total = counted(collection.count, "point");
  const summary = h(
    "span",
    { class: "muted", role: "status" },
    filter ? `${whole(count)} of ${total}` : total,
    ", in order of id",
  );
  return h(
    "section",
    { class: "card", "aria-label": "Points" },
    h("header", { class: "row apart" }, summary, h("div", { class: "row" }, curlButton(call), pager)),
    reply.points.length
      ? pointTable(scene, reply.points)
      : h(
          "p",
          { class: "none" },
          cursor
            ? "No point comes after the page before."
            : filter
              ? "No point passes this filter."
              : "There are no points.",
        ),
  );
}
