// The one way in which elements are made. Strings only ever become text nodes and attribute values.

/** @typedef {Node | string | false | null | undefined | Child[]} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes Functions listen for the event of their name, less `on`.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return dress(document.createElement(tag), attributes, children);
}

/** @param {keyof SVGElementTagNameMap} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== undefined && value !== false)
      element.setAttribute(name, value === true ? "" : `${value}`);
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child} child @returns {(Node | string)[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  return child ? [child] : [];
}

/**
 * Replaces an element's children. Focus that was on one of them passes to the new one with the same id, or
 * else to the element, so that the keyboard keeps its place.
 * @param {HTMLElement} element @param {Child[]} children
 */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  element.replaceChildren(...nodes(children));
  if (!focused || focused === document.activeElement) return;
  if (focused.id) document.getElementById(focused.id)?.focus({ preventScroll: true });
  if (element.contains(document.activeElement)) return;
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

/** @param {string} text @param {() => unknown} onclick @param {Attributes} attributes */
export function button(text, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, text);
}

/** @param {Attributes} attributes @param {() => unknown} submit @param {Child[]} children */
export function form(attributes, submit, ...children) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submit();
  };
  return h("form", { ...attributes, onsubmit }, children);
}

/** @param {string} text @param {HTMLElement} control With an id. @param {string} [kind] */
export function labelled(text, control, kind = "") {
  return h("div", { class: `control ${kind}` }, h("label", { for: control.id }, text), control);
}

/** @param {Attributes} attributes @param {[value: string, text: string][]} options @param {string} [chosen] */
export function select(attributes, options, chosen) {
  const option = (/** @type {[string, string]} */ [value, text]) =>
    h("option", { value, selected: value === chosen }, text);
  return h("select", attributes, options.map(option));
}

/** An input for text that must not be corrected. @param {Attributes} attributes */
export function codeInput(attributes) {
  return h("input", { spellcheck: "false", autocomplete: "off", autocapitalize: "off", ...attributes });
}

/** Resolves after a time, or rejects as soon as `signal` fires. @param {number} ms @param {AbortSignal} signal */
export function sleep(ms, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const stop = () => reject(signal.reason);
    signal.addEventListener("abort", stop, { once: true });
    setTimeout(() => resolve(signal.removeEventListener("abort", stop)), ms);
  });
}
