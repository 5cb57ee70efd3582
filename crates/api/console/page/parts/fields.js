// A collection's vector fields, and where their rows are.

import { h, labelled, select } from "../dom.js";
import { bytes, counted, visible, whole } from "../format.js";

const TIERS = { device: "", split: "vectors on the host", host: "spilled from a card" };

/** The default field, named "", comes first. @param {Collection} collection @returns {NamedField[]} */
export function fieldsOf({ dimension, metric = "", storage = "", fields = {} }) {
  const named = Object.entries(fields).map(([name, field]) => ({ name, ...field }));
  return dimension ? [{ name: "", dimension, metric, storage }, ...named] : named;
}

/** The field that the address names, or else the first. @param {Scene} scene */
export function chosenField({ collection, route }) {
  const fields = fieldsOf(collection);
  return fields.find(({ name }) => name === (route.params.get("field") ?? "")) ?? fields[0];
}

/** @param {string} name */
export function fieldName(name) {
  return visible(name) || "(default)";
}

/** @param {Field} field */
export function scoreName({ metric }) {
  return ["l2", "manhattan"].includes(metric) ? "Distance" : "Similarity";
}

/** A menu of the fields, which is shown only where there is a choice. @param {Scene} scene */
export function fieldMenu(scene) {
  const fields = fieldsOf(scene.collection);
  const menu = select(
    { id: "field" },
    fields.map(({ name }) => [name, fieldName(name)]),
    chosenField(scene).name,
  );
  return { menu, control: fields.length > 1 && labelled("Field", menu) };
}

/** @param {Collection} collection */
export function fieldTags(collection) {
  /** @param {string} name @param {string} text */
  const tag = (name, text) => h("span", { class: "tag" }, name && h("bdi", {}, visible(name)), text);
  const tags = [
    ...fieldsOf(collection).map((it) =>
      tag(it.name, `${whole(it.dimension)}-d · ${it.metric} · ${it.storage}`),
    ),
    ...(collection.sparse_fields ?? []).map((name) => tag(name, "sparse")),
    ...(collection.indexes ?? []).map((it) =>
      tag(it.field, `${it.kind} index · ${counted(it.lists, "list")}`),
    ),
  ];
  return tags.length ? tags : h("span", { class: "muted" }, "no vectors");
}

/** @param {Collection} collection */
export function placementLines({ placement }) {
  return placement.map(({ field, device, rows, tier, device_bytes, host_bytes }) => {
    const sizes = [
      counted(rows, "row"),
      device_bytes > 0 && `${bytes(device_bytes)} on the device`,
      host_bytes > 0 && `${bytes(host_bytes)} on the host`,
    ];
    return h(
      "div",
      { class: "placement" },
      h("span", { class: `tag tier-${tier}` }, h("b", {}, device), TIERS[tier]),
      h(
        "span",
        { class: "muted" },
        field && [h("bdi", {}, visible(field)), ": "],
        sizes.filter(Boolean).join(", "),
      ),
    );
  });
}
