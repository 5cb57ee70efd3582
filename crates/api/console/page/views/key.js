// Asks for a key or a token, and says what a token reaches.

import { badInput } from "../api.js";
import { fill, form, h, labelled } from "../dom.js";
import { clipped, moment } from "../format.js";
import { setKey, tokenClaims } from "../key.js";
import { problem } from "../parts/notices.js";

/** @param {Error | undefined} refusal Of the last key. @param {() => unknown} proceed */
export function keyView(refusal, proceed) {
  const input = h("input", { id: "key", type: "password", required: true, autocomplete: "current-password" });
  const fault = h(
    "div",
    {},
    refusal && problem(badInput(`The server did not accept that: ${refusal.message}`)),
  );
  const submit = () => {
    const key = input.value.trim().replace(/^Bearer\s+/i, "");
    if (!/^[!-~]+$/.test(key))
      return fill(fault, problem(badInput("A key is printable ASCII, with no space.")));
    setKey(key);
    proceed();
  };
  const note =
    "A read-only key is enough. A tenant’s token shows that tenant’s points. It stays in this tab.";
  return form(
    { class: "gate card stack" },
    submit,
    h("h1", {}, "Sign in"),
    h("p", { class: "muted" }, note),
    labelled("API key or token", input),
    fault,
    h("button", { class: "primary" }, "Continue"),
  );
}

/** A token's holder must know that it sees only a part. */
export function tokenNote() {
  const claims = tokenClaims();
  if (!claims) return undefined;
  const { subject, sub, access, exp } = claims;
  const reach = (/** @type {Grant} */ { collection, payload }) => {
    const values = Object.entries(payload ?? {}).map(([key, value]) => `${key} is ${JSON.stringify(value)}`);
    return values.length ? `${collection} where ${values.join(" and ")}` : collection;
  };
  const name = subject ?? sub;
  return h(
    "p",
    { class: "token", role: "note" },
    name ? ["Signed in as ", h("b", {}, h("bdi", {}, clipped(`${name}`, 60)))] : "Signed in with a token",
    typeof exp === "number" && ` until ${moment(exp)}`,
    ".",
    Array.isArray(access) && [
      " You see only ",
      h("bdi", {}, clipped(access.map(reach).join(", "), 300)),
      ".",
    ],
  );
}
