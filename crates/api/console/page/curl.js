// A request as a command for a POSIX shell.

import { address } from "./api.js";
import { visible } from "./format.js";
import { currentKey } from "./key.js";

/** In UTF-16 units. Linux takes 128 KiB in one argument. */
const ARGUMENT_LENGTH_MAX = 16_000;

/** @param {string} text */
export function quoted(text) {
  return /^[\w./:-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/** The key is named by its variable, so that the command is safe to show. */
function keyOption() {
  return currentKey() ? ' \\\n  -H "api-key: $TRUENEAR_API_KEY"' : "";
}

/** @param {Call} call */
export function curl({ method, path, body }) {
  const implied = body === undefined ? "GET" : "POST";
  const command = `curl${method === implied ? "" : ` -X ${method}`} ${quoted(address(path))}${keyOption()}`;
  if (body === undefined) return command;
  // A body is one line of JSON, so it can neither end the here-document nor begin with `@`.
  const json = visible(body);
  if (json.length > ARGUMENT_LENGTH_MAX) return `${command} --data-binary @- <<'JSON'\n${json}\nJSON\n`;
  return `${command} \\\n  -d ${quoted(json)}`;
}
