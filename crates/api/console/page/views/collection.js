// A collection's heading and tabs, around the view of one of them.

import { Failure, collectionPath, get, send } from "../api.js";
import { h } from "../dom.js";
import { bytes, counted, visible } from "../format.js";
import { mapView } from "../map/view.js";
import { fieldTags, mappableFields } from "../parts/fields.js";
import { blank, problem } from "../parts/notices.js";
import { across, noteShown } from "../route.js";
import { browseView } from "./browse.js";
import { searchView } from "./search.js";
import { emptyCollection } from "./welcome.js";

/** @type {Record<string, {title: string, view: (scene: Scene) => Promise<HTMLElement> | HTMLElement}>} */
const TABS = {
  browse: { title: "Browse", view: browseView },
  search: { title: "Search", view: searchView },
  map: { title: "Map", view: mapView },
};

/** @param {string} name @param {Route} route @param {AbortSignal} signal */
export async function collectionView(name, route, signal) {
  /** @type {Collection} */
  const collection = await send(get(collectionPath(name)), signal);
  noteShown(route);
  const tabs = Object.entries(TABS).map(([tab, { title }]) =>
    h(
      "a",
      { href: across(route, tab), id: `tab-${tab}`, "aria-current": tab === route.tab && "page" },
      title,
    ),
  );
  // A tenant is told no size.
  const size = [
    counted(collection.count, "point"),
    collection.disk_bytes > 0 && `, ${bytes(collection.disk_bytes)}`,
  ];
  const heading = h(
    "header",
    { class: "heading" },
    h(
      "div",
      { class: "title" },
      h("a", { href: "#/" }, "Collections"),
      h("h1", {}, visible(collection.name)),
    ),
    h("div", { class: "row tight" }, h("span", { class: "muted size" }, size), fieldTags(collection)),
    h("nav", { class: "tabs", "aria-label": "Views" }, tabs),
  );
  return h("div", { class: `page ${route.tab}` }, heading, await content({ collection, route, signal }));
}

/** @param {Scene} scene */
function content(scene) {
  const { collection, route } = scene;
  if (collection.error)
    return blank("This collection cannot be served", problem(new Failure(collection.error)));
  if (!collection.count) return emptyCollection(collection);
  if (route.tab === "map" && !mappableFields(collection).length) {
    return blank(
      "This collection cannot be mapped",
      h("p", {}, "A map needs a field with one dense vector for each point."),
    );
  }
  return TABS[route.tab].view(scene);
}
