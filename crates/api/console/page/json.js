// JSON whose numbers keep their digits. `JSON.stringify` writes them back as they came.

const MAY_HOLD_LONG_INTEGER = /(?<![.\d])\d{16}/;
const INTEGER = /^-?\d+$/;
const KEYS_MAX = 200;

export const DECIMAL = /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i;

/** Keeps the text of every number that would print otherwise, such as `1.0`. @param {string} text */
export function parseVerbatim(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && `${value}` !== context.source ? JSON.rawJSON(context.source) : value,
  );
}

/** Keeps only the text of integers past 2^53, and is far quicker where there are none. @param {string} text */
export function parseIntegers(text) {
  if (!MAY_HOLD_LONG_INTEGER.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && !Number.isSafeInteger(value) && INTEGER.test(context.source)
      ? JSON.rawJSON(context.source)
      : value,
  );
}

/** @param {unknown} value @returns {value is number | RawNumber} */
export function isNumber(value) {
  return typeof value === "number" || JSON.isRawJSON(value);
}

/** @param {unknown} value @returns {value is JsonObject} */
export function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON(value);
}

/** The nearest float64. @param {number | RawNumber} value */
export function toFloat(value) {
  return typeof value === "number" ? value : Number(value.rawJSON);
}

/** A form that `<` compares exactly. @param {number | RawNumber} value */
export function comparable(value) {
  return typeof value !== "number" && INTEGER.test(value.rawJSON) ? BigInt(value.rawJSON) : toFloat(value);
}

/**
 * What a person typed: a number, boolean, null or quoted string as in JSON, and else the text, without the spaces
 * around it. A number may leave out the zero beside its point.
 * @param {string} text @returns {Scalar | null}
 */
export function typedValue(text) {
  try {
    const value = parseVerbatim(
      text
        .trim()
        .replace(/^(-?)\.(?=\d)/, (_, sign) => `${sign}0.`)
        .replace(/^(-?\d+)\.$/, "$1.0"),
    );
    if (isNumber(value) || value === null || typeof value !== "object") return value;
  } catch {
    // It is not JSON, so it is plain text.
  }
  return text.trim();
}

/**
 * The keys, as filters write them, that lead to plain values in some payloads, with those values as JSON.
 * @param {Point[]} points
 */
export function payloadKeys(points) {
  /** @type {Map<string, string[]>} */
  const keys = new Map();
  /** @param {string} key @param {Json} value */
  const visit = (key, value) => {
    if (keys.size >= KEYS_MAX && !keys.has(key)) return;
    if (Array.isArray(value)) {
      if (value.length)
        visit(typeof value[0] === "object" && !isNumber(value[0]) ? `${key}[]` : key, value[0]);
    } else if (isObject(value)) {
      // The key language has no way to write a name that holds a quotation mark.
      for (const [name, inner] of Object.entries(value).filter(([name]) => !name.includes('"'))) {
        visit(
          `${key && `${key}.`}${/^[^.[\]]+$/.test(name) && name === name.trim() ? name : `"${name}"`}`,
          inner,
        );
      }
    } else if (value !== null) {
      keys.set(key, [...(keys.get(key) ?? []), JSON.stringify(value)]);
    }
  };
  points.forEach((point) => visit("", point.payload ?? {}));
  return keys;
}
