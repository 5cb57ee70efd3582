// Asks for the API key.

import { badInput, setKey } from "../api.js";
import { fill, form, h, labelled } from "../dom.js";
import { problem } from "../parts/notices.js";

/** @param {boolean} wasRefused @param {() => unknown} proceed */
export function keyView(wasRefused, proceed) {
  const input = h("input", { id: "key", type: "password", required: true, autocomplete: "current-password" });
  const fault = h("div", {}, wasRefused && problem(badInput("The server did not accept that key.")));
  const submit = () => {
    const key = input.value.trim();
    if (!/^[!-~]+$/.test(key))
      return fill(fault, problem(badInput("A key is printable ASCII, with no space.")));
    setKey(key);
    proceed();
  };
  return form(
    { class: "gate card stack" },
    submit,
    h("h1", {}, "This server needs a key"),
    h("p", { class: "muted" }, "A read-only key is enough. It is kept in this tab, until you close it."),
    labelled("API key", input),
    fault,
    h("button", { class: "primary" }, "Continue"),
  );
}
