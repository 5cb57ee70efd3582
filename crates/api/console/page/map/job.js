// The map's job. It goes on while other views are looked at, and the last maps are kept.

import { Failure, Silence, get, send } from "../api.js";
import { sleep } from "../dom.js";
import { fieldsOf } from "../parts/fields.js";

const POLL_MS = 200;
/** Collections whose map is kept. The server runs four at once. */
const KEPT_MAX = 3;

/** Fires `change` as it advances, and as it ends. */
export class MapJob extends EventTarget {
  /** @type {Job["state"]} */
  state = "running";
  progress = 0;
  /** @type {Layout | undefined} */
  layout;
  /** @type {unknown} */
  error;
  /** Whether the server has stopped answering, while the job may still be running. */
  isUnreachable = false;
  /** Set by the form that starts it, so that the view which follows shows however it ends. */
  isAwaited = false;
  #version;
  #id = "";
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
    let job = await send({ ...this.call, parse: undefined });
    this.#id = job.id;
    this.#path = `v1/jobs/${encodeURIComponent(job.id)}`;
    if (signal.aborted) return this.#stopServer();
    while (job.state === "running" || (job.state === "done" && !job.result)) {
      this.progress = job.progress;
      this.dispatchEvent(new Event("change"));
      await sleep(POLL_MS, signal);
      try {
        [job, this.isUnreachable] = [await send(get(this.#path), signal), false];
      } catch (error) {
        if (!(error instanceof Silence)) throw error;
        this.isUnreachable = true;
      }
    }
    if (job.error) throw new Failure(job.error);
    this.layout = job.result;
    this.#end(job.state);
  }

  /**
   * How its outcome stands to the collection as it is now. A failure or an empty map is `void`, since its cause may
   * be gone. So is the map of a collection that was dropped, which one with the same name may resemble in every figure.
   * @param {Collection} collection @param {AbortSignal} signal
   */
  async standing(collection, signal) {
    if (this.state === "failed" || this.layout?.ids.length === 0) return "void";
    if (this.state === "cancelled") return "current";
    /** @type {{jobs: Job[]}} */
    const { jobs } = await send(get("v1/jobs"), signal);
    const listed = jobs.find(({ id }) => id === this.#id);
    if (listed?.collection_dropped) return "void";
    if (this.#version !== versionOf(collection)) return "changed";
    return listed || this.state === "running" ? "current" : "unknown";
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

/** @param {Collection} collection */
function versionOf(collection) {
  return JSON.stringify([collection.sequence, collection.count, fieldsOf(collection)]);
}

/** The latest job of each collection, by the path of its request, the oldest first. @type {Map<string, MapJob>} */
const latest = new Map();
const cancelAll = () => latest.forEach((job) => job.cancel());
addEventListener("pagehide", cancelAll);
addEventListener("key", () => (cancelAll(), latest.clear()));

/** The collection's latest job, if it is for this request. @param {Call} call */
export function jobFor({ path, body }) {
  const job = latest.get(path);
  return job?.call.body === body ? job : undefined;
}

/** Takes the place of the collection's last. @param {Call} call @param {Collection} collection */
export function startJob(call, collection) {
  const replaced = latest.has(call.path) ? [call.path] : [...latest.keys()].slice(0, 1 - KEPT_MAX);
  for (const path of replaced) {
    latest.get(path)?.cancel();
    latest.delete(path);
  }
  const job = new MapJob(call, collection);
  latest.set(call.path, job);
  return job;
}
