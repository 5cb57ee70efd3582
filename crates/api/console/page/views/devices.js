// Each device's memory, queries a second and latency, from the differences between readings.

import { fill, h, svg } from "../dom.js";
import { bytes, counted, duration, rough, whole } from "../format.js";
import { figure } from "../parts/live.js";

const READINGS_MAX = 61;
/** Latency is taken over this many readings, so that a few searches are enough to show it. */
const LATENCY_READINGS = 10;
/** Readings further apart, as after a tab was hidden, start the charts again. */
const GAP_SECONDS_MAX = 10;

/** @typedef {Activity & {at: number}} Reading */

export function devicePanel() {
  /** @type {Map<string, Reading[]>} */
  const histories = new Map();
  const [cards, unused] = [h("div", { class: "devices" }), h("div")];
  /** @type {Device[]} */
  let known = [];
  /** @param {DeviceReport} report */
  const show = ({ devices, rejected }) => {
    known = devices;
    const at = performance.now() / 1000;
    for (const { id, activity } of devices) {
      const before = histories.get(id) ?? [];
      const last = before.at(-1);
      // Totals fall when the server restarts.
      const follows = last && last.queries <= activity.queries && at - last.at < GAP_SECONDS_MAX;
      histories.set(id, [...(follows ? before : []), { ...activity, at }].slice(-READINGS_MAX));
    }
    fill(
      cards,
      devices.map((device) => card(device, histories.get(device.id) ?? [])),
    );
    if (rejected.length && !unused.firstChild) {
      const reasons = rejected.map(({ id, reason }) => h("p", {}, h("b", {}, id), ` ${reason}`));
      fill(
        unused,
        h("details", {}, h("summary", {}, `${counted(rejected.length, "device")} not used`), reasons),
      );
    }
  };
  const lapse = () => {
    histories.clear();
    fill(
      cards,
      known.map((device) => card(device, [])),
    );
  };
  return { element: h("div", {}, cards, unused), show, lapse };
}

/** @param {Reading} from @param {Reading} to */
function meanLatency(from, to) {
  return to.searches > from.searches
    ? (to.latency_seconds - from.latency_seconds) / (to.searches - from.searches)
    : 0;
}

/** The buckets give a bound on the 99th percentile, and no more. @param {Reading} from @param {Reading} to */
function tailLatency(from, to) {
  const bucket = to.latency_buckets.find(
    ({ searches }, at) =>
      searches - from.latency_buckets[at].searches >= 0.99 * (to.searches - from.searches),
  );
  return bucket ? `99% within ${duration(bucket.seconds)}` : "over 1% take more than a minute";
}

/** It has no readings while the server does not answer. @param {Device} device @param {Reading[]} readings */
function card({ id, name, memory_used, memory_budget, activity, lost }, readings) {
  const rates = readings
    .slice(1)
    .map((to, at) => (to.queries - readings[at].queries) / (to.at - readings[at].at));
  const latencies = readings.slice(1).map((to, at) => meanLatency(readings[at], to));
  const [from, to] = [readings.at(-1 - LATENCY_READINGS) ?? readings[0], readings[readings.length - 1]];
  const [rate, latency] = [rates.at(-1), to ? meanLatency(from, to) : 0];
  const meter = h("progress", {
    max: Math.max(memory_budget, 1),
    value: memory_used,
    "aria-label": "Memory in use",
  });
  const queued = to && activity.queued ? `, ${whole(activity.queued)} queued` : "";
  return h(
    "article",
    { class: "device card", "aria-label": id },
    h(
      "header",
      {},
      h("h3", {}, h("span", { class: lost ? "lamp lost" : "lamp" }), id),
      h("p", { class: "muted" }, name),
      lost && h("p", { class: "bad" }, lost),
    ),
    figure("Memory", bytes(memory_used), `of ${bytes(memory_budget)}`, meter),
    figure(
      "Queries/s",
      rate === undefined ? "–" : rough(Math.round(10 * rate) / 10),
      `(${whole(activity.queries)} in all${queued})`,
      chart(rates),
    ),
    figure(
      "Mean latency",
      latency ? duration(latency) : "–",
      latency ? tailLatency(from, to) : to ? "no recent searches" : "",
      chart(latencies),
    ),
  );
}

/** The last minute, from zero to its peak. @param {number[]} values */
function chart(values) {
  const [peak, width] = [Math.max(0, ...values) || 1, READINGS_MAX - 2];
  const first = width - values.length + 1;
  const line = values.map((value, at) => `${first + at},${1 - (0.9 * value) / peak}`).join(" ");
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} 1`, preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polygon", { points: `${first},1 ${line} ${width},1` }),
    svg("polyline", { points: line }),
  );
}
