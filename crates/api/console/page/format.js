// Numbers and users' text, as people read them.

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

/** A string is bare, unless it could be taken for another kind of value. @param {Json} value @param {number} [lengthMax] */
export function valueText(value, lengthMax) {
  const isPlain = typeof value === "string" && !/^(true|false|null|-?\d[\d.]*|\s*)$/.test(value);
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
  return seconds < 1 ? `${rough(seconds * 1000)} ms` : `${rough(seconds)} s`;
}
