// A new view starts at its top, and one that the user comes back to is where they left it.

/** By the number that each entry of the history is given. @type {Map<number, number>} */
const heights = new Map();
let shown = 0;

history.scrollRestoration = "manual";
addEventListener("hashchange", () => heights.set(shown, scrollY));

/** Call it once a view has been drawn. */
export function restoreScroll() {
  if (history.state === null) history.replaceState(Math.random(), "");
  if (history.state !== shown) scrollTo(0, heights.get(history.state) ?? 0);
  shown = history.state;
}
