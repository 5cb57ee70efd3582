// Draws the view that the address names, and the bar above it.

import { button, fill, h } from "./dom.js";
import { visible } from "./format.js";
import { currentKey, seesServer, setKey } from "./key.js";
import { blank, problem } from "./parts/notices.js";
import { showRequests } from "./parts/requests.js";
import { currentRoute } from "./route.js";
import { restoreScroll } from "./scroll.js";
import { isDark, toggleTheme } from "./theme.js";
import { clusterView } from "./views/cluster.js";
import { collectionView } from "./views/collection.js";
import { keyView, tokenNote } from "./views/key.js";
import { overview } from "./views/overview.js";

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const tools = /** @type {HTMLElement} */ (document.getElementById("tools"));

let visit = new AbortController();

/** Stops all that the last view was doing. */
function leave() {
  visit.abort();
  visit = new AbortController();
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  return visit.signal;
}

/** @param {import("./dom.js").Child[]} view */
function show(...view) {
  main.ariaBusy = "false";
  fill(main, view);
  drawTools();
  restoreScroll();
}

/** The last view stays until the next has its data, so that nothing flashes. */
async function draw() {
  const [signal, route] = [leave(), currentRoute()];
  const home = h("a", { href: "#/", class: "button" }, "All collections");
  document.title = route?.collection ? `${visible(route.collection)} · Truenear` : "Truenear";
  main.ariaBusy = "true";
  let view;
  try {
    if (!route) view = blank("There is no such page", home);
    else if (route.collection) view = await collectionView(route.collection, route, signal);
    else view = await (route.tab === "cluster" ? clusterView : overview)(signal);
  } catch (error) {
    const actions = h("div", { class: "row" }, button("Try again", draw), home);
    view = blank("This page could not be loaded", problem(error), actions);
  }
  if (!signal.aborted) show(tokenNote(), view);
}

/** @param {Event} event */
function askForKey(event) {
  const refusal = currentKey() ? /** @type {CustomEvent} */ (event).detail : undefined;
  leave();
  setKey("");
  show(keyView(refusal, draw));
  main.querySelector("input")?.focus();
}

function drawTools() {
  // Loading the page again also forgets what was read with the key.
  const forget = () => {
    setKey("");
    location.reload();
  };
  fill(
    tools,
    seesServer() &&
      !main.querySelector(".gate") &&
      h("a", { href: "#/cluster", id: "cluster", class: "button quiet" }, "Cluster"),
    button("Requests", showRequests, { id: "requests", class: "quiet" }),
    button(isDark() ? "Light" : "Dark", toggleTheme, {
      id: "theme",
      class: "quiet",
      title: "Switch the theme",
    }),
    currentKey() && button("Sign out", forget, { id: "forget", class: "quiet" }),
  );
}

if (typeof JSON.rawJSON === "function") {
  addEventListener("hashchange", draw);
  addEventListener("unauthenticated", askForKey);
  addEventListener("theme", drawTools);
  drawTools();
  draw();
} else {
  const reason = "It lacks JSON.rawJSON, without which large ids would lose digits.";
  fill(main, blank("This browser is too old for the console", h("p", {}, reason)));
}
