// The cluster as the node that gave this page sees it: its nodes, its shards, and its last backup.

import { Failure, get } from "../api.js";
import { fill, h } from "../dom.js";
import { bytes, counted, moment, span, visible, whole } from "../format.js";
import { figure, liveSection } from "../parts/live.js";
import { problem } from "../parts/notices.js";
import { link } from "../route.js";

const CLUSTER = get("v1/cluster");
const METRICS = { ...get("metrics"), parse: String };
const CLUSTER_EVERY_MS = 2000;
const METRICS_EVERY_MS = 5000;

/** @param {AbortSignal} signal */
export async function clusterView(signal) {
  const sections = await Promise.all([
    liveSection("Backups", METRICS, METRICS_EVERY_MS, panel(backups), signal),
    liveSection("Cluster", CLUSTER, CLUSTER_EVERY_MS, panel(cluster), signal),
  ]);
  return h("div", { class: "page" }, h("h1", { class: "unseen" }, "Cluster and backups"), sections);
}

/** @param {(reply: any) => import("../dom.js").Child} draw @returns {Panel} */
function panel(draw) {
  const element = h("div", { class: "stack" });
  return { element, show: (reply) => fill(element, draw(reply)) };
}

/** @param {Cluster} report */
function cluster(report) {
  const { node, leader, term, nodes, collections, error } = report;
  if (!node) {
    const note = "Servers that are started with the same --bucket form a cluster.";
    return h("div", { class: "card figures" }, figure("Nodes", "This server is alone", note));
  }
  const placed = new Set(collections.flatMap(({ shards }) => shards.flatMap((shard) => shard.nodes)));
  const absent = [...placed].filter((id) => !nodes.some((it) => it.id === id));
  const newest = Math.max(...nodes.map((it) => it.applied_slot));
  const figures = h(
    "div",
    { class: "card figures" },
    figure(
      "Leader",
      leader ?? "None",
      leader ? `since slot ${whole(term)}` : "that this node is in touch with",
    ),
    figure(
      "Nodes",
      whole(nodes.length),
      absent.length ? `and ${whole(absent.length)} out of touch` : "in touch",
    ),
    figure("Log", `Slot ${whole(newest)}`, "is the latest that a node has applied"),
  );
  const rows = [
    ...nodes.toSorted((a, b) => a.id.localeCompare(b.id)).map((it) => nodeRow(it, report, newest)),
    ...absent.map((id) =>
      h("tr", {}, h("td", {}, lamp("lost"), id), h("td", { class: "bad", colspan: 4 }, "Out of touch")),
    ),
  ];
  return [
    error && problem(new Failure(error)),
    figures,
    table("Nodes", ["Node", "Role", "Lag", "Shards", "Device memory"], rows),
    collections.map(shardTable),
  ];
}

/** @param {string} state */
function lamp(state) {
  return h("span", { class: `lamp ${state}` });
}

/** @param {ClusterNode} node @param {Cluster} report @param {number} newest */
function nodeRow({ id, applied_slot, draining, memory_bytes, free_bytes }, report, newest) {
  const shards = report.collections.flatMap((it) => it.shards).filter((it) => it.loaded.includes(id));
  const role = [
    id === report.leader ? "Leader" : "Follower",
    draining && "draining",
    id === report.node && "serves this page",
  ];
  // Without a leader, nobody knows how long the log is.
  const lag = newest > applied_slot ? `${counted(newest - applied_slot, "slot")} behind` : "Up to date";
  const isSilent = memory_bytes === null;
  const memory = memory_bytes && `${bytes(memory_bytes - (free_bytes ?? 0))} of ${bytes(memory_bytes)}`;
  return h(
    "tr",
    {},
    h("td", {}, lamp(isSilent || !report.leader ? "doubtful" : ""), id),
    h("td", { class: "brief" }, role.filter(Boolean).join(", ")),
    h("td", { class: "brief" }, report.leader ? lag : "Lag unknown"),
    h("td", { class: "brief" }, shards.length > 0 && counted(shards.length, "shard")),
    h("td", { class: isSilent ? "brief bad" : "brief" }, isSilent ? "Does not answer" : memory || ""),
  );
}

/** @param {ShardedCollection} collection */
function shardTable({ name, replicas, shards }) {
  const row = (/** @type {Shard} */ { points, nodes, loaded }, /** @type {number} */ at) => {
    const copy = (/** @type {string} */ id) => {
      const note = !loaded.includes(id) ? "not serving" : !nodes.includes(id) && "leaving";
      return h("span", { class: note ? "tag warning" : "tag good" }, h("b", {}, id), note);
    };
    const serving = loaded.length
      ? `${whole(loaded.length)} of ${whole(replicas)} serving`
      : "Cannot be searched";
    return h(
      "tr",
      {},
      h("td", { class: "brief" }, `Shard ${at}`),
      h("td", { class: "brief" }, counted(points, "point")),
      h("td", { class: loaded.length ? "brief" : "brief bad" }, serving),
      h("td", {}, h("div", { class: "row tight" }, [...new Set([...nodes, ...loaded])].map(copy))),
    );
  };
  const href = link(name, "browse");
  const header = h(
    "header",
    { class: "row apart" },
    h("h3", {}, h("a", { href, id: href }, visible(name))),
    h(
      "span",
      { class: "muted" },
      `${counted(shards.length, "shard")}, ${counted(replicas, "replica")} of each`,
    ),
  );
  return table(`Shards of ${visible(name)}`, ["Shard", "Size", "Copies", "Nodes"], shards.map(row), header);
}

/** @param {string} label @param {string[]} titles @param {HTMLElement[]} rows @param {HTMLElement} [header] */
function table(label, titles, rows, header) {
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      titles.map((title) => h("th", {}, title)),
    ),
  );
  const element = h("table", { class: "listing", "aria-label": label }, head, h("tbody", {}, rows));
  return h("div", { class: "card" }, header, h("div", { class: "scroller" }, element));
}

/** @param {string} metrics In Prometheus's text format. */
function backups(metrics) {
  const gauge = (/** @type {string} */ name) =>
    new RegExp(`^truenear_${name} (\\S+)$`, "m").exec(metrics)?.[1];
  const [saved, age] = [
    Number(gauge("snapshot_saved_timestamp_seconds")),
    gauge("cluster_checkpoint_age_seconds"),
  ];
  const isCluster = gauge("cluster_term") !== undefined;
  const source = isCluster ? "this node" : "this server";
  return h(
    "div",
    { class: "card figures" },
    saved
      ? figure(
          "Last backup",
          `${span(Date.now() / 1000 - saved)} ago`,
          `${source} sent a snapshot on ${moment(saved)}`,
        )
      : figure("Last backup", "None", `${source} has sent no snapshot since it started`),
    isCluster &&
      figure(
        "Last checkpoint",
        age ? `${span(Number(age))} ago` : "Not known yet",
        "the bucket’s log holds every later write",
      ),
  );
}
