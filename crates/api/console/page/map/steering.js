// Mouse, touch and keys on the plot.

/** @import { Plot } from "./plot.js" */

/** In pixels. */
const REACH = 12;
const DRAG_MIN = 4;
const KEY_STEP = 40;

/** @type {Record<string, [number, number]>} */
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

/** @typedef {{hover: (at?: number) => void, pick: (at?: number) => void}} Listener */

/** @param {Plot} plot @param {Listener} listener */
export function steer(plot, listener) {
  byPointer(plot, listener);
  byKeys(plot, listener);
}

/** @param {Plot} plot @param {Listener} listener */
function byPointer(plot, { hover, pick }) {
  const { element } = plot;
  /** @type {Map<number, [number, number]>} */
  const pressed = new Map();
  let travelled = 0;
  /** @param {MouseEvent} event @returns {[number, number]} */
  const placeOf = ({ clientX, clientY }) => {
    const { left, top } = element.getBoundingClientRect();
    return [clientX - left, clientY - top];
  };
  element.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    element.setPointerCapture(event.pointerId);
    travelled = pressed.size ? Infinity : 0;
    pressed.set(event.pointerId, placeOf(event));
  });
  element.addEventListener("pointermove", (event) => {
    const [from, to] = [pressed.get(event.pointerId), placeOf(event)];
    if (!from) return hover(plot.nearest(...to, REACH));
    pressed.set(event.pointerId, to);
    travelled += Math.hypot(to[0] - from[0], to[1] - from[1]);
    if (travelled >= DRAG_MIN) hover();
    const other = [...pressed].find(([id]) => id !== event.pointerId)?.[1];
    if (!other) return plot.pan(to[0] - from[0], to[1] - from[1]);
    const [before, after] = [from, to].map(([x, y]) => Math.hypot(x - other[0], y - other[1]) || 1);
    plot.zoom(after / before, ...other);
  });
  element.addEventListener("pointerup", (event) => {
    if (!pressed.delete(event.pointerId) || travelled >= DRAG_MIN) return;
    pick(plot.nearest(...placeOf(event), REACH));
    // The tooltip would cover the neighbours.
    hover();
  });
  element.addEventListener("pointercancel", (event) => pressed.delete(event.pointerId));
  element.addEventListener("pointerleave", () => hover());
  const wheel = (/** @type {WheelEvent} */ event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 32);
    // A trackpad's pinch comes as small turns of the wheel, with Ctrl.
    plot.zoom(2 ** (-pixels / (event.ctrlKey ? 100 : 300)), ...placeOf(event));
    hover();
  };
  element.addEventListener("wheel", wheel, { passive: false });
}

/** The keys act on the point nearest to the middle. @param {Plot} plot @param {Listener} listener */
function byKeys(plot, { hover, pick }) {
  const { element } = plot;
  const central = () => plot.nearest(plot.width / 2, plot.height / 2, Math.min(plot.width, plot.height) / 2);
  element.addEventListener("keydown", (event) => {
    const { key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const step = event.shiftKey ? KEY_STEP / 8 : KEY_STEP;
    if (key in ARROWS) plot.pan(step * ARROWS[key][0], step * ARROWS[key][1]);
    else if (key === "+" || key === "=") plot.zoom(1.5);
    else if (key === "-") plot.zoom(1 / 1.5);
    else if (key === "0") plot.fit();
    else if (key === "Enter" || key === " ") pick(central());
    else if (key === "Escape") pick();
    else return;
    event.preventDefault();
    hover(key === "Escape" ? undefined : central());
  });
  element.addEventListener("focus", () => element.matches(":focus-visible") && hover(central()));
  element.addEventListener("blur", () => hover());
}
