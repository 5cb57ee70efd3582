// The map's job. It goes on while other views are looked at, and the last map is kept.

import { Failure, get, send } from "../api.js";
import { sleep } from "../dom.js";
import { fieldsOf } from "../parts/fields.js";

const POLL_MS = 200;

/** Fires `change` as it advances, and as it ends. */
export class MapJob extends EventTarget {
  /** @type {Job["state"]} */
  state = "running";
  progress = 0;
  /** @type {Layout | undefined} */
  layout;
  /** @type {unknown} */
  error;
  #version;
  #path = "";
  #polling = new AbortController();

  /** @param {Call} call @param {Collection} collection */
  constructor(call, collection) {
    super();
    this.#version = versionOf(collection);
    this.call = call;
    this.#follow().catch((error) => {
      if (this.state !== "running") return;
      this.error = error;
      this.#end("failed");
      if (this.#path) this.#stopServer();
    });
  }

  async #follow() {
    const { signal } = this.#polling;
    // This request is never abandoned, since only its reply tells which job to cancel.
    /** @type {Job} */
    let job = await send({ ...this.call, verbatim: false });
    this.#path = `v1/jobs/${encodeURIComponent(job.id)}`;
    if (signal.aborted) return this.#stopServer();
    while (job.state === "running" || (job.state === "done" && !job.result)) {
      this.progress = job.progress;
      this.dispatchEvent(new Event("change"));
      await sleep(POLL_MS, signal);
      job = await send(get(this.#path), signal);
    }
    if (job.error) throw new Failure(job.error);
    this.layout = job.result;
    this.#end(job.state);
  }

  /** Whether the collection has changed since the job began. @param {Collection} collection */
  predates(collection) {
    return this.#version !== versionOf(collection);
  }

  cancel() {
    if (this.state !== "running") return;
    this.#end("cancelled");
    this.#polling.abort();
    if (this.#path) this.#stopServer();
  }

  #stopServer() {
    // A job that cannot be reached ends by itself.
    send({ method: "DELETE", path: this.#path }).catch(() => {});
  }

  /** @param {Job["state"]} state */
  #end(state) {
    this.state = state;
    this.dispatchEvent(new Event("change"));
  }
}

/** One that is dropped and made again can reach the same sequence. @param {Collection} collection */
function versionOf(collection) {
  return JSON.stringify([collection.sequence, collection.count, fieldsOf(collection)]);
}

/** @type {MapJob | undefined} */
let latest;
addEventListener("pagehide", () => latest?.cancel());

/** The latest job, if it is for this request. @param {Call} call */
export function jobFor({ path, body }) {
  return latest?.call.path === path && latest.call.body === body ? latest : undefined;
}

/** Takes the place of the one before. @param {Call} call @param {Collection} collection */
export function startJob(call, collection) {
  latest?.cancel();
  return (latest = new MapJob(call, collection));
}
