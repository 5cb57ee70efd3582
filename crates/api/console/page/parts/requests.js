// The requests that the console has made, each as a curl command.

import { recent } from "../api.js";
import { curl } from "../curl.js";
import { h } from "../dom.js";
import { snippet } from "./copy.js";
import { openDrawer } from "./drawer.js";

export function showRequests() {
  const note = "The console uses only the public API. These are its latest requests, the newest first.";
  openDrawer(
    "Requests",
    h("p", { class: "muted" }, note),
    recent.map((call) => snippet(curl(call))),
  );
}
