// Filters as lists of conditions, which people can read, add to and take from.

import { badInput } from "../api.js";
import { clipped } from "../format.js";
import { isObject, parseVerbatim, typedValue } from "../json.js";

/** @typedef {{clause: string, build: (key: string, text: string) => JsonObject}} Test */

/** @type {(clause: string, kind: string, member: string, read?: (text: string) => Json) => Test} */
const test = (clause, kind, member, read = typedValue) => ({
  clause,
  build: (key, text) => ({ key, [kind]: { [member]: read(text) } }),
});

/** By the words that name them. @type {Record<string, Test>} */
export const TESTS = {
  is: test("must", "match", "value"),
  "is not": test("must_not", "match", "value"),
  "≥": test("must", "range", "gte"),
  "≤": test("must", "range", "lte"),
  "has the words": test("must", "match", "text", String),
  "is empty": { clause: "must", build: (key) => ({ is_empty: { key } }) },
};

/** @param {string | null} text @returns {JsonObject | undefined} */
export function parseFilter(text) {
  if (!text?.trim()) return undefined;
  let filter;
  try {
    filter = parseVerbatim(text);
  } catch (error) {
    throw badInput(`The filter is not valid JSON: ${error instanceof Error ? error.message : error}`);
  }
  if (!isObject(filter)) throw badInput('A filter is a JSON object, such as {"must":[…]}.');
  return filter;
}

/** A clause takes a list, or one condition alone. @param {Json | undefined} clause */
function listed(clause) {
  return Array.isArray(clause) ? clause : clause ? [clause] : [];
}

/** @param {JsonObject} filter @param {string} words @param {string} key @param {string} text */
export function withCondition(filter, words, key, text) {
  const { clause, build } = TESTS[words];
  return { ...filter, [clause]: [...listed(filter[clause]), build(key, text)] };
}

/** Each part of a filter in words, with the filter that is left without it. @param {JsonObject} filter */
export function parts(filter) {
  return Object.entries(filter).flatMap(([clause, held]) => {
    const others = Object.fromEntries(Object.entries(filter).filter(([name]) => name !== clause));
    if (clause !== "must" && clause !== "must_not") {
      return [{ text: `${clipped(clause)} ${clipped(JSON.stringify(held), 80)}`, rest: others }];
    }
    return listed(held).map((condition, at, all) => ({
      text: inWords(clause, condition),
      rest: all.length > 1 ? { ...filter, [clause]: all.toSpliced(at, 1) } : others,
    }));
  });
}

/** A condition gets words only if they would build just that condition. @param {string} clause @param {any} condition */
function inWords(clause, condition) {
  const json = JSON.stringify(condition);
  const key = condition?.key ?? condition?.is_empty?.key;
  const [value] = Object.values(condition?.match ?? condition?.range ?? {});
  const spelt = JSON.stringify(value) ?? "";
  for (const [words, test] of Object.entries(TESTS)) {
    const builds = (/** @type {string} */ text) => JSON.stringify(test.build(key, text)) === json;
    if (typeof key === "string" && test.clause === clause && (builds(spelt) || builds(value))) {
      return `${clipped(key, 80)} ${words} ${clipped(spelt, 80)}`.trimEnd();
    }
  }
  return `${clause === "must" ? "" : "not "}${clipped(json, 80)}`;
}
