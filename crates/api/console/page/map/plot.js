// Points on a plane, seen through a camera. A painter draws them all, and a canvas above holds the marks.

import { h } from "../dom.js";
import { isDark } from "../theme.js";
import { css, scheme } from "./colours.js";
import { softwarePainter } from "./software.js";
import { webglPainter } from "./webgl.js";

const ZOOM_MIN = 0.5;
const ZOOM_MAX = 5000;
const PIXEL_RATIO_MAX = 2;
/** In CSS pixels, as are all places on the screen here. */
const MARGIN = 36;
const DIAMETER_MAX = 11;

export class Plot {
  element = h("div", { class: "plot", tabindex: 0, role: "application", "aria-label": "Map of the points" });
  width = 1;
  height = 1;
  #overlay = h("canvas");
  /** The place in the middle of the screen, and the magnification over a map that just fits. */
  #camera = { x: 0, y: 0, zoom: 1 };
  /** @type {{hovered?: number, selected?: number, neighbours: number[]}} */
  #marks = { neighbours: [] };
  #positions;
  #extent;
  #painter;
  /** @type {Uint32Array} */
  #colours;
  #pending = { frame: 0, points: false };

  /** @param {[number, number][]} xy @param {AbortSignal} signal */
  constructor(xy, signal) {
    this.count = xy.length;
    [this.#positions, this.#extent] = normalised(xy);
    this.#colours = new Uint32Array(this.count);
    this.#painter = webglPainter(this.#positions, () => this.#fallBack()) ?? softwarePainter(this.#positions);
    this.element.append(this.#painter.canvas, this.#overlay);
    const resizing = new ResizeObserver(() => {
      [this.width, this.height] = [this.element.clientWidth || 1, this.element.clientHeight || 1];
      this.#redraw(true);
    });
    resizing.observe(this.element);
    signal.addEventListener("abort", () => resizing.disconnect());
    // The old view stays on screen until the next is ready, so the painter is freed only after that.
    signal.addEventListener("abort", () => setTimeout(() => this.#painter.close(), 1000));
  }

  #fallBack() {
    const lost = this.#painter.canvas;
    this.#painter = softwarePainter(this.#positions);
    lost.replaceWith(this.#painter.canvas);
    this.setColours(this.#colours);
  }

  /** @param {Uint32Array} colours */
  setColours(colours) {
    this.#painter.setColours((this.#colours = colours));
    this.#redraw(true);
  }

  /** @param {{hovered?: number, selected?: number, neighbours?: number[]}} marks Each is a point's index. */
  mark(marks) {
    Object.assign(this.#marks, marks);
    this.#redraw(false);
  }

  /** Pixels to a unit. */
  get #scale() {
    return this.#scaleToFit(...this.#extent) * this.#camera.zoom;
  }

  /** @param {number} width @param {number} height */
  #scaleToFit(width, height) {
    const room = (/** @type {number} */ pixels) => Math.max(pixels - 2 * MARGIN, pixels / 2);
    return Math.min(room(this.width) / width, room(this.height) / height);
  }

  get #diameter() {
    return Math.min((1.2 + 190 / Math.sqrt(this.count)) * this.#camera.zoom ** 0.4, DIAMETER_MAX);
  }

  /** Where a point is on the screen. @param {number} at @returns {[number, number]} */
  place(at) {
    const [{ x, y }, scale] = [this.#camera, this.#scale];
    return [
      this.width / 2 + (this.#positions[2 * at] - x) * scale,
      this.height / 2 + (this.#positions[2 * at + 1] - y) * scale,
    ];
  }

  /** The point nearest to a place on the screen, within `reach`. @param {number} left @param {number} top @param {number} reach */
  nearest(left, top, reach) {
    const [positions, scale] = [this.#positions, this.#scale];
    const [x, y] = [
      this.#camera.x + (left - this.width / 2) / scale,
      this.#camera.y + (top - this.height / 2) / scale,
    ];
    let [found, least] = [-1, (reach / scale) ** 2];
    for (let at = 0; at < this.count; at++) {
      const across = positions[2 * at] - x;
      const down = positions[2 * at + 1] - y;
      const squared = across * across + down * down;
      if (squared < least) [found, least] = [at, squared];
    }
    return found < 0 ? undefined : found;
  }

  /** Moves the points by so many pixels. @param {number} across @param {number} down */
  pan(across, down) {
    const { x, y, zoom } = this.#camera;
    this.#look(x - across / this.#scale, y - down / this.#scale, zoom);
  }

  /** Keeps what is at `left, top` in its place. @param {number} factor */
  zoom(factor, left = this.width / 2, top = this.height / 2) {
    const { x, y, zoom } = this.#camera;
    const next = clamp(zoom * factor, ZOOM_MIN, ZOOM_MAX);
    const shift = (1 - zoom / next) / this.#scale;
    this.#look(x + (left - this.width / 2) * shift, y + (top - this.height / 2) * shift, next);
  }

  /** Shows these points with some room around them, or else the whole map. @param {number[]} [points] */
  fit(points) {
    if (!points) return this.#look(0, 0, 1);
    const [[left, right], [top, bottom]] = [0, 1].map((axis) =>
      range(points.map((at) => this.#positions[2 * at + axis])),
    );
    const zoom = this.#scaleToFit(right - left, bottom - top) / this.#scaleToFit(...this.#extent);
    this.#look((left + right) / 2, (top + bottom) / 2, clamp(0.7 * zoom, 1, ZOOM_MAX));
  }

  /** The middle of the screen cannot leave the map. @param {number} x @param {number} y @param {number} zoom */
  #look(x, y, zoom) {
    this.#camera = { x: clamp(x, -0.6, 0.6), y: clamp(y, -0.6, 0.6), zoom };
    this.#redraw(true);
  }

  /** However many changes there are, the screen is drawn once a frame. @param {boolean} points */
  #redraw(points) {
    this.#pending.points ||= points;
    this.#pending.frame ||= requestAnimationFrame(() => {
      const ratio = Math.min(devicePixelRatio, PIXEL_RATIO_MAX);
      const [width, height] = [Math.round(this.width * ratio), Math.round(this.height * ratio)];
      for (const canvas of [this.#painter.canvas, this.#overlay]) {
        if (canvas.width === width && canvas.height === height) continue;
        [canvas.width, canvas.height, this.#pending.points] = [width, height, true];
      }
      if (this.#pending.points) this.#paintPoints(ratio);
      this.#paintMarks(ratio);
      this.#pending = { frame: 0, points: false };
    });
  }

  /** @param {number} ratio */
  #paintPoints(ratio) {
    const scale = this.#scale * ratio;
    this.#painter.paint({
      left: (this.width * ratio) / 2 - this.#camera.x * scale,
      top: (this.height * ratio) / 2 - this.#camera.y * scale,
      scale,
      diameter: this.#diameter * ratio,
      background: scheme(isDark()).background,
    });
  }

  /** @param {number} ratio */
  #paintMarks(ratio) {
    const pen = /** @type {CanvasRenderingContext2D} */ (this.#overlay.getContext("2d"));
    const [{ hovered, selected, neighbours }, { ink }] = [this.#marks, scheme(isDark())];
    const radius = Math.max(this.#diameter / 2, 3) + 1;
    /** @param {number} at @param {number} radius @param {boolean} filled */
    const ring = (at, radius, filled) => {
      pen.beginPath();
      pen.arc(...this.place(at), radius, 0, 2 * Math.PI);
      pen.fillStyle = css(this.#colours[at]);
      if (filled) pen.fill();
      pen.stroke();
    };
    pen.reset();
    pen.scale(ratio, ratio);
    pen.strokeStyle = css(ink);
    if (selected !== undefined) {
      pen.globalAlpha = 0.45;
      for (const at of neighbours) {
        pen.moveTo(...this.place(selected));
        pen.lineTo(...this.place(at));
      }
      pen.stroke();
      [pen.globalAlpha, pen.lineWidth] = [1, 1.25];
      neighbours.forEach((at) => ring(at, radius, true));
      pen.lineWidth = 2.5;
      ring(selected, radius + 2.5, true);
    }
    pen.lineWidth = 1.5;
    if (hovered !== undefined) ring(hovered, radius + 5, false);
  }
}

/** @param {number} value @param {number} least @param {number} most */
function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

/** @param {number[]} values */
function range(values) {
  return [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
}

/**
 * The points centred, with y downwards and a longer side of 1; and their width and height.
 * @param {[number, number][]} xy @returns {[Float32Array, [number, number]]}
 */
function normalised(xy) {
  const [[left, right], [bottom, top]] = [0, 1].map((axis) => range(xy.map((point) => point[axis])));
  const side = Math.max(right - left, top - bottom);
  const positions = new Float32Array(2 * xy.length);
  if (side === 0) return [positions, [1, 1]];
  xy.forEach(([x, y], at) => {
    positions[2 * at] = (x - (left + right) / 2) / side;
    positions[2 * at + 1] = ((top + bottom) / 2 - y) / side;
  });
  return [positions, [(right - left) / side, (top - bottom) / side]];
}
