// A collection's vector fields, and where their rows are.

import { h, labelled, select } from "../dom.js";
import { bytes, counted, visible, whole } from "../format.js";

const TIERS = { device: "", split: "vectors on the host", host: "spilled from a card" };

/** The default field, named "", comes first, and sparse ones last. @param {Collection} collection @returns {NamedField[]} */
export function fieldsOf({ dimension, metric = "", storage = "", multi, fields = {}, sparse_fields = [] }) {
  const all = Object.entries(fields);
  if (dimension) all.unshift(["", { dimension, metric, storage, multi }]);
  return [
    ...all.map(([name, field]) => ({ name, ...field, kind: field.multi ? "multi" : "dense" })),
    ...sparse_fields.map((name) => ({ name, dimension: 0, metric: "dot", storage: "", kind: "sparse" })),
  ];
}

/** The fields that a map can be made of. @param {Collection} collection */
export function mappableFields(collection) {
  return fieldsOf(collection).filter(({ kind }) => kind === "dense");
}

/** The field with this name, or else the first. @param {NamedField[]} fields @param {string | null} name */
export function chosenField(fields, name) {
  return fields.find((field) => field.name === (name ?? "")) ?? fields[0];
}

/** @param {Point} point @param {NamedField} field */
export function vectorOf({ vector, vectors = {}, sparse = {} }, { name, kind }) {
  const held = kind === "sparse" ? sparse : name ? vectors : { "": vector };
  return Object.hasOwn(held, name) ? held[name] : undefined;
}

/** @param {string} name */
export function fieldName(name) {
  return visible(name) || "(default)";
}

/** @param {Field} field */
export function scoreName({ metric }) {
  return ["l2", "manhattan"].includes(metric) ? "Distance" : "Similarity";
}

/** A menu that is shown only where there is a choice. @param {NamedField[]} fields @param {NamedField} [chosen] */
export function fieldMenu(fields, chosen) {
  const menu = select(
    { id: "field" },
    fields.map(({ name }) => [name, fieldName(name)]),
    chosen?.name,
  );
  return { menu, control: fields.length > 1 && labelled("Field", menu) };
}

/** @param {Collection} collection */
export function fieldTags(collection) {
  /** @param {string} name @param {string} text */
  const tag = (name, text) => h("span", { class: "tag" }, name && h("bdi", {}, visible(name)), text);
  const tags = [
    ...fieldsOf(collection).map(({ name, kind, dimension, metric, storage }) => {
      const shape = `${kind === "multi" ? "multivector · " : ""}${whole(dimension)}-d · ${metric} · ${storage}`;
      return tag(name, kind === "sparse" ? "sparse" : shape);
    }),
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
      h("span", { class: tier === "device" ? "tag good" : "tag warning" }, h("b", {}, device), TIERS[tier]),
      h(
        "span",
        { class: "muted" },
        field && [h("bdi", {}, visible(field)), ": "],
        sizes.filter(Boolean).join(", "),
      ),
    );
  });
}
