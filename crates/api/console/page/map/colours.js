// From the values under a payload key to a colour for each point. A colour is RGBA, red in the lowest byte.

import { valueText } from "../format.js";
import { comparable, isNumber } from "../json.js";

/** @param {string} list Such as `ff0000 00ff00`. */
const colours = (list) =>
  list.split(" ").map((hex) => pack([0, 2, 4].map((at) => parseInt(hex.slice(at, at + 2), 16))));

/** @param {string} basics @param {string} categories @param {string} ramp */
function makeScheme(basics, categories, ramp) {
  const [background, ink, plain, other, none] = colours(basics);
  return { background, ink, plain, other, none, categories: colours(categories), ramp: colours(ramp) };
}

// Each background is the stylesheet's `--surface`.
const LIGHT = makeScheme(
  "ffffff 171b22 128a84 87909e c9ced6",
  "2a6fdb f08418 1c9e58 d8343f 8a55d6 14b3c7 e560b4 8c5a35 a8b515 22356f e8bf20 8f1d5e",
  "f2b632 5fb765 1b93a0 3556b0 43196e",
);
const DARK = makeScheme(
  "161a21 f2f4f7 4fd1c5 7d8696 414957",
  "5b9bff ffa040 3fcb7f ff6169 b08aff 45d6e8 ff8fd4 bd8a62 bfd63f c9d6ff ffe066 c9458f",
  "7a4fc4 4579dd 25b0b5 7fd46b fde047",
);

export const CATEGORIES_MAX = LIGHT.categories.length;

/** @param {boolean} dark */
export function scheme(dark) {
  return dark ? DARK : LIGHT;
}

/** @param {number[]} rgb */
function pack([red, green, blue]) {
  return (red | (green << 8) | (blue << 16) | (255 << 24)) >>> 0;
}

/** @param {number} colour */
export function channels(colour) {
  return [colour & 255, (colour >> 8) & 255, (colour >> 16) & 255];
}

/** Opaque. @param {number} colour */
export function css(colour) {
  return `rgb(${channels(colour).join(" ")})`;
}

/** @param {number[]} ramp @param {number} share From 0 to 1. */
function along(ramp, share) {
  const at = Math.min(Math.floor(share * (ramp.length - 1)), ramp.length - 2);
  const [from, to, part] = [channels(ramp[at]), channels(ramp[at + 1]), share * (ramp.length - 1) - at];
  return pack(from.map((channel, which) => Math.round(channel + (to[which] - channel) * part)));
}

/**
 * Each point is in a class, and each class has a colour. The first classes are the steps of the ramp, if
 * there is one.
 * @typedef {object} Colouring
 * @property {Uint8Array} classes
 * @property {(scheme: typeof LIGHT) => number[]} palette
 * @property {{text: string, count: number, group: number, isValue: boolean}[]} entries The legend's rows.
 * @property {string[]} [ticks] The least, the median and the greatest value of the ramp.
 */

const RAMP_STEPS = 64;

/** @param {number} count @returns {Colouring} */
export function plainColouring(count) {
  return { classes: new Uint8Array(count), palette: ({ plain }) => [plain], entries: [] };
}

/** Many distinct numbers get a ramp; otherwise the commonest values get a colour each. @param {ValueColumn} column @returns {Colouring} */
export function colouringOf({ values, codes }) {
  const counts = new Uint32Array(values.length);
  for (const code of codes) if (code >= 0) counts[code]++;
  const numbers = [...values.keys()].filter((code) => isNumber(values[code]));
  const numbered = numbers.reduce((sum, code) => sum + counts[code], 0);
  const isRamp = numbers.length > CATEGORIES_MAX && 2 * numbered > codes.filter((code) => code !== -1).length;
  const keys = values.map((value) => (isNumber(value) ? comparable(value) : `${value}`));
  /** Numbers first. @param {number} a @param {number} b */
  const ascending = (a, b) =>
    Number(typeof keys[a] === "string") - Number(typeof keys[b] === "string") ||
    Number(keys[a] > keys[b]) - Number(keys[a] < keys[b]);

  const listed = isRamp ? [] : [...values.keys()].slice(0, CATEGORIES_MAX).sort(ascending);
  const other = isRamp ? RAMP_STEPS : listed.length;
  const groups = new Uint8Array(values.length).fill(other);
  listed.forEach((code, group) => (groups[code] = group));
  let ticks;
  if (isRamp) {
    // By rank, so that a few outliers cannot take the whole ramp.
    let [below, median] = [0, 0];
    for (const code of numbers.sort(ascending)) {
      groups[code] = (RAMP_STEPS * (below + counts[code] / 2)) / numbered;
      if (2 * below < numbered) median = code;
      below += counts[code];
    }
    ticks = [numbers[0], median, numbers[numbers.length - 1]].map((code) => valueText(values[code]));
  }

  const classes = Uint8Array.from(codes, (code) =>
    code >= 0 ? groups[code] : code === -1 ? other + 1 : other,
  );
  const sizes = new Uint32Array(other + 2);
  for (const group of classes) sizes[group]++;
  const rows = [
    ...listed.map((code, group) => ({ text: valueText(values[code], 80), group, isValue: true })),
    { text: "other values", group: other, isValue: false },
    { text: "no value", group: other + 1, isValue: false },
  ];
  return {
    classes,
    ticks,
    entries: rows.map((row) => ({ ...row, count: sizes[row.group] })).filter((row) => row.count),
    palette: (scheme) => [
      ...Array.from({ length: other }, (_, at) =>
        isRamp ? along(scheme.ramp, at / (other - 1)) : scheme.categories[at],
      ),
      scheme.other,
      scheme.none,
    ],
  };
}

/** @param {Uint8Array} classes @param {number[]} palette @param {(group: number) => number} opacity */
export function pointColours(classes, palette, opacity) {
  const tinted = Uint32Array.from(
    palette,
    (colour, group) => (colour & 0xffffff) | ((255 * opacity(group)) << 24),
  );
  const painted = new Uint32Array(classes.length);
  for (let at = 0; at < classes.length; at++) painted[at] = tinted[classes[at]];
  return painted;
}
