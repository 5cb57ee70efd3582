// Filters as lists of conditions, which people can read, add to and take from.

import { badInput } from "../api.js";
import { clipped } from "../format.js";
import { DECIMAL, isNumber, isObject, parseVerbatim, typedValue } from "../json.js";

/** `match` takes no fraction, and a range finds 10 and 10.0 alike. @param {string} key @param {string} text */
function equal(key, text) {
  const value = typedValue(text);
  if (value === null) return { is_null: { key } };
  return isNumber(value) ? { key, range: { gte: value, lte: value } } : { key, match: { value } };
}

/** A number or a date. @param {string} text */
function bound(text) {
  const value = typedValue(text);
  if (isNumber(value)) return value;
  if (typeof value === "string" && DECIMAL.test(value)) return Number(value);
  if (typeof value === "string" && /^\d{4}(-|\d{4}T)/i.test(value)) return value;
  throw badInput(
    `This test needs a number such as 9.99, or a date such as 2024-05-01, not ${clipped(text, 40)}`,
  );
}

/** By the words that name them. @type {Record<string, [clause: string, (key: string, text: string) => any]>} */
export const TESTS = {
  is: ["must", equal],
  "is not": ["must_not", equal],
  "≥": ["must", (key, text) => ({ key, range: { gte: bound(text) } })],
  "≤": ["must", (key, text) => ({ key, range: { lte: bound(text) } })],
  "has the words": ["must", (key, text) => ({ key, match: { text: text.trim() } })],
  "is empty": ["must", (key) => ({ is_empty: { key } })],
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
  const [clause, build] = TESTS[words];
  return { ...filter, [clause]: [...listed(filter[clause]), build(key.trim(), text)] };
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

/** The values of a condition that asks only for one of them under `key`. @param {any} condition @param {string} key */
function matched(condition, key) {
  const { value, any } = condition?.match ?? {};
  const spelt = JSON.stringify({ key, match: any ? { any } : { value } });
  /** @type {Scalar[]} */
  const values = Array.isArray(any) ? any : [value];
  return JSON.stringify(condition) === spelt && (any || value !== undefined) ? values : undefined;
}

/** The values that a facet has chosen, and the filter without that choice. @param {JsonObject} filter @param {string} key */
export function choiceOf(filter, key) {
  const { must, ...others } = filter;
  const at = listed(must).findIndex((condition) => matched(condition, key));
  if (at < 0) return { chosen: [], rest: filter };
  const left = listed(must).toSpliced(at, 1);
  return {
    chosen: matched(listed(must)[at], key) ?? [],
    rest: left.length ? { ...others, must: left } : others,
  };
}

/** @param {JsonObject} filter @param {string} key @param {Scalar[]} values @returns {JsonObject} */
export function withChoice(filter, key, values) {
  /** @type {JsonObject} */
  const match = values.length > 1 ? { any: values } : { value: values[0] };
  return values.length ? { ...filter, must: [...listed(filter.must), { key, match }] } : filter;
}

/** A condition gets words only if they would build just that condition. @param {string} clause @param {any} condition */
function inWords(clause, condition) {
  const json = JSON.stringify(condition);
  const key = condition?.key ?? condition?.is_empty?.key ?? condition?.is_null?.key;
  const [value] = condition?.is_null ? [null] : Object.values(condition?.match ?? condition?.range ?? {});
  const spelt = JSON.stringify(value) ?? "";
  const builds = (/** @type {(key: string, text: string) => any} */ build) =>
    [spelt, typeof value === "string" ? value : spelt].some((text) => {
      try {
        return JSON.stringify(build(key, text)) === json;
      } catch {
        return false;
      }
    });
  if (typeof key === "string") {
    const any = matched(condition, key)?.map((it) => JSON.stringify(it));
    const named = (/** @type {string} */ words, text = spelt) =>
      `${clipped(key, 80)} ${words} ${clipped(text, 80)}`.trimEnd();
    if (any?.length) return named(clause === "must" ? "is" : "is not", any.join(" or "));
    const test = Object.entries(TESTS).find(([, [own, build]]) => own === clause && builds(build));
    if (test) return named(test[0]);
  }
  return `${clause === "must" ? "" : "not "}${clipped(json, 80)}`;
}
