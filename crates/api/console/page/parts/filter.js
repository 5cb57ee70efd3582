// The filter bar, which browsing, searching and the map share.

import { button, codeInput, fill, form, h, labelled, select } from "../dom.js";
import { changed, go } from "../route.js";
import { TESTS, parseFilter, parts, withCondition } from "./conditions.js";
import { keysOf } from "./keys.js";
import { problem } from "./notices.js";

const EXAMPLE = '{"must":[{"key":"lang","match":{"value":"en"}},{"key":"year","range":{"gte":2020}}]}';

/**
 * The view's filter, and the way to go to the same view with another.
 * @param {Scene} scene @param {() => Record<string, string>} typed What the view's own form holds now.
 */
export function filtering(scene, typed = () => ({})) {
  /** @param {JsonObject} filter */
  const apply = (filter) => {
    const json = Object.keys(filter).length ? JSON.stringify(filter) : "";
    go(changed(scene.route, { ...typed(), filter: json, cursor: "" }));
  };
  try {
    return { filter: parseFilter(scene.route.params.get("filter")) ?? {}, apply };
  } catch {
    // The view reports it, and the JSON editor can mend it.
    return { filter: {}, apply };
  }
}

/** @param {Scene} scene @param {ReturnType<typeof filtering>} filtering */
export function filterBar(scene, { filter, apply }) {
  const text = scene.route.params.get("filter") ?? "";
  const editor = h("div", { class: "editor" });
  /** @param {string} id @param {string} label @param {() => HTMLElement} make */
  const opener = (id, label, make) => {
    const toggle = () => {
      const opens = element.ariaExpanded !== "true";
      openers.forEach((other) => (other.ariaExpanded = `${opens && other === element}`));
      editor.replaceChildren(...(opens ? [make()] : []));
      /** @type {HTMLElement | null} */ (editor.querySelector("input, textarea"))?.focus();
    };
    const element = button(label, toggle, { id, class: "small", "aria-expanded": "false" });
    return element;
  };
  const openers = [
    opener("add-condition", "Add condition", () => conditionForm(scene, filter, apply)),
    opener("edit-filter", "Edit as JSON", () => jsonForm(text, apply)),
  ];
  const chips = parts(filter).map(({ text, rest }) =>
    h(
      "span",
      { class: "chip" },
      h("bdi", {}, text),
      button("×", () => apply(rest), { "aria-label": `Remove ${text}` }),
    ),
  );
  const line = h("div", { class: "row" }, h("span", { class: "caption" }, "Filter"), chips, openers);
  return h("section", { class: "filter", "aria-label": "Filter" }, line, editor);
}

/** @param {Scene} scene @param {JsonObject} filter @param {(filter: JsonObject) => void} apply */
function conditionForm(scene, filter, apply) {
  const [keys, fault] = [h("datalist", { id: "keys" }), h("div", { class: "whole" })];
  keysOf(scene).then(({ sampled }) =>
    fill(
      keys,
      [...sampled.keys()].map((value) => h("option", { value })),
    ),
  );
  const key = codeInput({ id: "condition-key", list: keys.id, required: true, placeholder: "lang, or a.b" });
  const value = codeInput({ id: "condition-value", required: true, placeholder: 'en, 9.99 or "2020"' });
  const test = select(
    { id: "condition-test", onchange: () => (value.disabled = test.value === "is empty") },
    Object.keys(TESTS).map((words) => [words, words]),
  );
  const submit = () => {
    try {
      apply(withCondition(filter, test.value, key.value, value.value));
      document.getElementById("add-condition")?.focus();
    } catch (error) {
      fill(fault, problem(error));
    }
  };
  const controls = [labelled("Payload key", key), labelled("Test", test), labelled("Value", value)];
  return form(
    { class: "controls card" },
    submit,
    controls,
    keys,
    h("button", { class: "primary" }, "Add"),
    fault,
  );
}

/** @param {string} text @param {(filter: JsonObject) => void} apply */
function jsonForm(text, apply) {
  const area = h("textarea", { id: "filter-json", rows: 3, spellcheck: "false", placeholder: EXAMPLE }, text);
  const fault = h("div", { class: "whole" });
  const submit = () => {
    try {
      apply(parseFilter(area.value) ?? {});
      document.getElementById("edit-filter")?.focus();
    } catch (error) {
      fill(fault, problem(error));
    }
  };
  const controls = [labelled("Filter as JSON", area, "grow"), h("button", { class: "primary" }, "Apply")];
  return form({ class: "controls card" }, submit, controls, fault);
}
