// Numbers and users' text, as people read them.

import { typedValue } from "./json.js";

/** Controls, and the marks that would hide or reorder the text around them. */
const INVISIBLE = /(?![\n\t])[\p{Cc}\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff]/gu;
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const ROUGH = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });

/** Spells invisible characters as JSON escapes, so JSON stays the same JSON. @param {string} text */
export function visible(text) {
  return text.replace(INVISIBLE, (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** @param {string} text @param {number} lengthMax */
export function clipped(text, lengthMax = 200) {
  return visible(text.length > lengthMax ? `${text.slice(0, lengthMax).toWellFormed()}…` : text);
}

/** A string keeps its quotes, since `1` and `"1"` are different points. @param {Id} id */
export function idText(id) {
  return visible(JSON.stringify(id));
}

/** A string is bare, unless typing it so would give another value. @param {Json} value @param {number} [lengthMax] */
export function valueText(value, lengthMax) {
  const isPlain = typeof value === "string" && value !== "" && typedValue(value) === value;
  return clipped(isPlain ? value : JSON.stringify(value), lengthMax);
}

/** @param {number} number */
export function whole(number) {
  return WHOLE.format(number);
}

/** @param {number} number */
export function rough(number) {
  return number >= 1000 ? whole(number) : ROUGH.format(number);
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} count */
export function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  return `${rough(count / 1024 ** power)} ${units[power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 0.001) return `${rough(seconds * 1e6)} µs`;
  return seconds < 1 ? `${rough(seconds * 1000)} ms` : `${rough(seconds)} s`;
}

/** As in "3 minutes", by its largest unit. @param {number} seconds */
export function span(seconds) {
  const units = Object.entries({ day: 86_400, hour: 3600, minute: 60 });
  const [unit, length] = units.find(([, length]) => seconds >= length) ?? ["second", 1];
  return counted(Math.max(0, Math.floor(seconds / length)), unit);
}

/** @param {number} seconds A Unix time. */
export function moment(seconds) {
  return new Date(1000 * seconds).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

/** With the fewest digits that tell float32 scores apart, and from a perfect 1. @param {number[]} scores */
export function distinctScores(scores) {
  const distinct = (/** @type {unknown[]} */ values) => new Set(values).size;
  const all = [1, ...scores];
  let digits = 3;
  while (digits < 9 && distinct(all.map((score) => score.toPrecision(digits))) < distinct(all)) digits++;
  return scores.map((score) => (Math.abs(score) >= 10 ** digits ? whole(score) : score.toPrecision(digits)));
}
