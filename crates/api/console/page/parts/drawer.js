// A panel over the view, which keeps the keyboard until Escape closes it.

import { button, h } from "../dom.js";

/** @param {string} title @param {import("../dom.js").Child[]} children */
export function openDrawer(title, ...children) {
  const close = button("Close", () => dialog.close(), { class: "small" });
  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog",
    {
      "aria-labelledby": "drawer-title",
      onclose: () => dialog.remove(),
      // Only a press on the backdrop has the dialog itself for its target.
      onpointerdown: (/** @type {Event} */ event) => event.target === dialog && dialog.close(),
    },
    h("div", { class: "drawer" }, h("header", {}, h("h2", { id: "drawer-title" }, title), close), children),
  );
  document.body.append(dialog);
  dialog.showModal();
}
