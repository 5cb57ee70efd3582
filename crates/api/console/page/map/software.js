// Draws the points without WebGL, by blending a small disc for each straight into an image's pixels.

import { h } from "../dom.js";

/** Pixels around the image. No disc is wider, so none needs clipping. */
const BORDER = 24;
const BANDS = 256;

/** @param {Float32Array} positions @returns {Painter} */
export function softwarePainter(positions) {
  const canvas = h("canvas", { "data-painter": "software" });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { alpha: false }));
  const order = topToBottom(positions);
  const places = positions.map((_, at) => positions[2 * order[at >> 1] + (at & 1)]);
  const colours = new Int32Array(order.length);
  let image = new ImageData(1, 1);
  return {
    canvas,
    setColours: (given) => order.forEach((point, at) => (colours[at] = given[point])),
    paint(frame) {
      const [width, height] = [canvas.width + 2 * BORDER, canvas.height + 2 * BORDER];
      if (image.width !== width || image.height !== height) image = new ImageData(width, height);
      blend(image, places, colours, frame);
      context.putImageData(image, -BORDER, -BORDER);
    },
    close() {},
  };
}

/** An order that keeps the pixels in the cache. @param {Float32Array} positions Each within ±0.5. */
function topToBottom(positions) {
  /** @type {number[][]} */
  const bands = Array.from({ length: BANDS + 1 }, () => []);
  for (let at = 0; 2 * at < positions.length; at++)
    bands[Math.round((positions[2 * at + 1] + 0.5) * BANDS)].push(at);
  return Uint32Array.from(bands.flat());
}

/** Pairs of a pixel's offset from the middle and its cover, out of 256. @param {number} diameter @param {number} stride */
function disc(diameter, stride) {
  const reach = Math.min(Math.ceil(diameter / 2), BORDER / 2);
  const pairs = [];
  for (let down = -reach; down <= reach; down++) {
    for (let across = -reach; across <= reach; across++) {
      const cover = Math.min(diameter / 2 + 0.5 - Math.hypot(across, down), 1);
      if (cover > 0.15) pairs.push(down * stride + across, 256 * cover);
    }
  }
  return Int32Array.from(pairs);
}

/** @param {ImageData} image @param {Float32Array} positions @param {Int32Array} colours @param {Frame} frame */
function blend({ data, width, height }, positions, colours, { left, top, scale, diameter, background }) {
  const pixels = new Int32Array(data.buffer).fill(background);
  const [stamp, edge] = [disc(diameter, width), BORDER / 2];
  for (let at = 0; at < colours.length; at++) {
    const x = BORDER + left + positions[2 * at] * scale;
    const y = BORDER + top + positions[2 * at + 1] * scale;
    if (x < edge || y < edge || x >= width - edge || y >= height - edge) continue;
    const middle = (y | 0) * width + (x | 0);
    const colour = colours[at];
    for (let pair = 0; pair < stamp.length; pair += 2) {
      const pixel = middle + stamp[pair];
      const share = ((colour >>> 24) * stamp[pair + 1]) >> 8;
      const under = pixels[pixel];
      // Red and blue are mixed in one multiplication.
      const outer = Math.imul(colour & 0xff00ff, share) + Math.imul(under & 0xff00ff, 256 - share);
      const green = (colour & 0xff00) * share + (under & 0xff00) * (256 - share);
      pixels[pixel] = 0xff000000 | ((outer >> 8) & 0xff00ff) | ((green >> 8) & 0xff00);
    }
  }
}
