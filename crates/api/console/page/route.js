// A view's whole state is in the address's fragment, which no server or log ever sees.

/** @returns {Route | undefined} */
export function currentRoute() {
  if (["", "#", "#/"].includes(location.hash)) return { tab: "", params: new URLSearchParams() };
  if (location.hash === "#/cluster") return { tab: "cluster", params: new URLSearchParams() };
  const [, name, tab = "browse", query] =
    /^#\/collections\/([^/?]+)(?:\/(browse|search|map))?(?:\?(.*))?$/.exec(location.hash) ?? [];
  try {
    const collection = decodeURIComponent(name ?? ".");
    // These two would step through the API's path, and no collection has them for a name.
    return [".", ".."].includes(collection)
      ? undefined
      : { collection, tab, params: new URLSearchParams(query) };
  } catch {
    return undefined;
  }
}

/** @param {string} collection @param {string} tab @param {Record<string, string | null | undefined>} params */
export function link(collection, tab, params = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(params)) if (value) query.set(name, value);
  return `#/collections/${encodeURIComponent(collection)}/${tab}${query.size ? `?${query}` : ""}`;
}

/** The same view, with some parameters changed or emptied. @param {Route} route @param {Record<string, string>} changes */
export function changed(route, changes) {
  return link(route.collection ?? "", route.tab, { ...Object.fromEntries(route.params), ...changes });
}

/** The parameters with which each tab of each collection was last shown. @type {Map<string, URLSearchParams>} */
const lastShown = new Map();
addEventListener("key", () => lastShown.clear());

/** @param {Route} route */
export function noteShown({ collection = "", tab, params }) {
  lastShown.set(link(collection, tab), params);
}

/** Another tab as it was left, but with this one's filter. @param {Route} route @param {string} tab */
export function across({ collection = "", params }, tab) {
  const [last, filter] = [lastShown.get(link(collection, tab)), params.get("filter")];
  if (!last) return link(collection, tab, { filter, field: params.get("field") });
  const cursor = last.get("filter") === filter ? last.get("cursor") : "";
  return link(collection, tab, { ...Object.fromEntries(last), filter, cursor });
}

/** Goes there, or draws the view again if it is already there. @param {string} fragment */
export function go(fragment) {
  if (fragment === location.hash) dispatchEvent(new Event("hashchange"));
  else location.hash = fragment;
}
