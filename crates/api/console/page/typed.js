// What people type and paste: values, ids, vectors and whole queries.

import { badInput } from "./api.js";
import { clipped } from "./format.js";
import { DECIMAL, isNumber, typedValue } from "./json.js";

/** One number as NumPy or PyTorch prints it, such as `np.float32(0.1)`. */
const SCALAR = /\b[a-z][\w.]*\(\s*([^\s,()[\]]+)\s*(?:,\s*\w+=[^()]*)?\)/gi;
/** The start of a list of numbers, with any call that wraps it, such as `array(`. */
const LIST = /(\b[a-z][\w.]*\()?\[[\s[(]*(?:[+-]?\.?\d|[a-z][\w.]*\(|nan\b|-?inf\b)/i;
const LIKE = /(?:^|\s)like:\s*("(?:[^"\\]|\\.)*"|\S+)/i;
const SEPARATOR = /[\s,;]+/;

/** `7` is an integer id; `"7"` and `seven` are strings. @param {string} text @returns {Id} */
export function typedId(text) {
  const bare = text.trim().replace(/^np\.u?int\d+\((\d+)\)$/, "$1");
  const value = typedValue(bare);
  return typeof value === "string" || (isNumber(value) && /^\d+$/.test(bare)) ? value : bare;
}

/** @param {string} word @param {number} at */
function component(word, at) {
  if (word === "..." || word === "…")
    throw badInput("The vector was cut short when it was printed. Paste vector.tolist().");
  if (DECIMAL.test(word) && Number.isFinite(Number(word))) return Number(word);
  throw badInput(`Value ${at + 1} of the vector is not a finite number: ${clipped(word, 40)}`);
}

/** The vectors in JSON, in CSV, or in what NumPy and PyTorch print. @param {string} text */
export function parseRows(text) {
  const plain = text.replace(SCALAR, "$1");
  const start = plain.indexOf("[");
  const inside = start < 0 ? plain.trim() : plain.slice(start, plain.lastIndexOf("]") + 1 || undefined);
  if (/\d,\d/.test(inside) && /\d[ \t;]+-?\d/.test(inside))
    throw badInput("The vector seems to have decimal commas. Write 0.5 rather than 0,5.");
  const words = (/** @type {string} */ row) => row.split(SEPARATOR).filter(Boolean);
  // Within brackets, or after a comma, a new line only wraps a vector. A column of single values is one vector too.
  const isBracketed = /[[(]/.test(inside);
  const rows = inside
    .split(isBracketed ? /[[\]()]/ : /(?<![,\s])\s*\n/)
    .map(words)
    .filter((row) => row.length);
  const isColumn = !isBracketed && rows.every((row) => row.length === 1);
  return (isColumn ? [rows.flat()] : rows).map((row) => row.map(component));
}

/** Takes `{"indices":[7],"values":[0.4]}`, and Python's `{7: 0.4}`. @param {string} text */
export function parseSparse(text) {
  const list = (/** @type {string} */ name) => new RegExp(`${name}\\W+?(\\[[^\\]]*\\])`).exec(text)?.[1];
  const [indices, values] = [list("indices"), list("values")];
  if (indices && values) return { indices: parseRows(indices).flat(), values: parseRows(values).flat() };
  const inside = /^\s*\{(.*)\}\s*$/s.exec(text.replace(SCALAR, "$1"))?.[1];
  const terms = inside?.split(",").map((term) => /^\s*["']?(\d+)["']?\s*:\s*(\S+)\s*$/.exec(term));
  if (!terms?.every((term) => term !== null))
    throw badInput('A sparse vector looks like {7: 0.4, 902: 1.1}, or has "indices" and "values".');
  return {
    indices: terms.map((term) => Number(term[1])),
    values: terms.map((term, at) => component(term[2], at)),
  };
}

/**
 * Divides the search box's text into a vector, a stored point's id and words.
 * @param {string} text @param {number} dimension @param {boolean} hasText Whether there is text to search.
 */
export function splitQuery(text, dimension, hasText) {
  const like = LIKE.exec(text);
  const rest = (like ? text.replace(LIKE, " ") : text).trim();
  const [start, end] = vectorSpan(rest, dimension, Boolean(like));
  const [vector, words] = [
    rest.slice(start, end),
    `${rest.slice(0, start).trim()} ${rest.slice(end).trim()}`.trim(),
  ];
  if (!like && !vector && !hasText) return { like: words, vector, text: "" };
  return { like: like?.[1] ?? "", vector, text: words };
}

/** @param {string} text @param {number} dimension @param {boolean} needsBrackets */
function vectorSpan(text, dimension, needsBrackets) {
  if (text.startsWith("{")) return [0, text.lastIndexOf("}") + 1 || text.length];
  const list = LIST.exec(text);
  if (list) return [list.index, text.lastIndexOf(list[1] ? ")" : "]") + 1 || text.length];
  // A few numbers, such as a year or an id, are words unless they fit the field.
  const words = text
    .replace(SCALAR, "$1")
    .split(/[\s,;()]+/)
    .filter(Boolean);
  const numbers = words.filter((word) => DECIMAL.test(word)).length;
  const others = words.filter((word) => !DECIMAL.test(word) && !/^(nan|-?inf|\.\.\.|…)$/i.test(word)).length;
  const isVector = !needsBrackets && numbers > 8 * others && (words.length > 2 || words.length === dimension);
  return [0, isVector ? text.length : 0];
}

/** The inverse of `splitQuery`. @param {URLSearchParams} params */
export function joinQuery(params) {
  const like = params.get("like")?.trim();
  const id = like && `like:${/^\S+$/.test(like) ? like : JSON.stringify(typedId(like))}`;
  return [id, params.get("vector"), params.get("text")].filter(Boolean).join(" ");
}
