// One search of a collection: exact, timed and explained.

import { post, send } from "../api.js";
import { parseFilter } from "./conditions.js";
import { explanation } from "./explain.js";

/** @param {Scene} scene @param {object} ranking What to rank by, and `k`. @param {AbortSignal} signal */
export async function search({ collection, route }, ranking, signal) {
  const call = post(collection, "search", {
    ...ranking,
    filter: parseFilter(route.params.get("filter")),
    recall: collection.recall && 1,
    explain: true,
  });
  const started = performance.now();
  /** @type {{hits: Point[], explain: Explanation}} */
  const { hits, explain } = await send(call, signal);
  return { call, hits, explained: explanation(explain, (performance.now() - started) / 1000) };
}
