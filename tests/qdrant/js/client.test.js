// Qdrant's JavaScript client, unchanged, against the server at QDRANT_URL.

import assert from "node:assert/strict";
import { test } from "node:test";
import { QdrantClient } from "@qdrant/js-client-rest";

const client = new QdrantClient({ url: process.env.QDRANT_URL });
const PLANE = { size: 2, distance: "Dot" };
const ids = (points) => points.map((point) => point.id);

async function line(name, definition = {}) {
  await client.createCollection(name, { vectors: PLANE, sparse_vectors: { words: {} }, ...definition });
  const points = [1, 2, 3, 4].map((n) => ({
    id: n,
    vector: { "": [n, 1], words: { indices: [n % 2], values: [5 - n] } },
    payload: { n, odd: n % 2 },
  }));
  assert.equal((await client.upsert(name, { points })).status, "completed");
  return name;
}

test("a collection is described, changed, aliased and deleted", async () => {
  const name = await line("described");
  await client.createPayloadIndex(name, { field_name: "n", field_schema: "integer", wait: true });
  await client.updateCollection(name, { optimizers_config: { indexing_threshold: 7 } });
  await client.updateCollectionAliases({ actions: [{ create_alias: { collection_name: name, alias_name: "now" } }] });
  const info = await client.getCollection("now");
  assert.deepEqual(
    [info.status, info.points_count, info.config.optimizer_config.indexing_threshold, info.payload_schema.n.points],
    ["green", 4, 7, 4],
  );
  assert.deepEqual((await client.getOptimizations(name)).running, []);
  assert.equal(await client.deleteCollection(name), true);
  assert.deepEqual(await client.collectionExists(name), { exists: false });
  await assert.rejects(client.getCollection(name), (error) => {
    assert.deepEqual([error.status, error.data.status.error], [404, "Not found: Collection `described` doesn't exist!"]);
    return true;
  });
});

test("points are read, ranked, grouped and counted", async () => {
  const name = await line("read");
  const odd = { must: [{ key: "odd", match: { value: 1 } }] };
  assert.deepEqual(ids((await client.query(name, { query: [1, 0], filter: odd })).points), [3, 1]);
  const prefetch = [{ query: [-1, 0] }, { query: { indices: [1], values: [1] }, using: "words" }];
  assert.deepEqual(ids((await client.query(name, { prefetch, query: { fusion: "rrf" }, limit: 2 })).points), [1, 3]);
  const batch = await client.queryBatch(name, { searches: [{ query: 4, limit: 1 }, { query: { order_by: "n" } }] });
  assert.deepEqual(batch.map((answer) => ids(answer.points)), [[3], [1, 2, 3, 4]]);
  const { groups } = await client.queryGroups(name, { query: [1, 0], group_by: "odd", group_size: 1 });
  assert.deepEqual(groups.map((group) => [group.id, ...ids(group.hits)]), [[0, 4], [1, 3]]);
  const page = await client.scroll(name, { limit: 3 });
  assert.deepEqual([ids(page.points), page.next_page_offset], [[1, 2, 3], 4]);
  assert.deepEqual((await client.facet(name, { key: "odd", filter: odd })).hits, [{ value: 1, count: 2 }]);
  assert.deepEqual(await client.count(name, { filter: odd }), { count: 2 });
});

test("payloads and vectors are edited", async () => {
  const name = await line("edited");
  await client.setPayload(name, { points: [1], payload: { more: true } });
  await client.deletePayload(name, { points: [1], keys: ["odd"] });
  await client.overwritePayload(name, { points: [2], payload: { only: 2 } });
  await client.clearPayload(name, { points: [3] });
  await client.updateVectors(name, { points: [{ id: 1, vector: [9, 9] }] });
  await client.deleteVectors(name, { filter: {}, vector: ["words"] });
  await client.batchUpdate(name, { operations: [{ delete: { points: [4] } }] });
  const left = await client.retrieve(name, { ids: [1, 2, 3, 4], with_vector: true });
  assert.deepEqual(left, [
    { id: 1, payload: { n: 1, more: true }, vector: [9, 9] },
    { id: 2, payload: { only: 2 }, vector: [2, 1] },
    { id: 3, payload: {}, vector: [3, 1] },
  ]);
});

test("a snapshot brings deleted points back", async () => {
  const name = await line("saved");
  const snapshot = await client.createSnapshot(name);
  assert.deepEqual(await client.listSnapshots(name), [snapshot]);
  await client.delete(name, { points: [1, 2] });
  await client.recoverSnapshot(name, { location: `file:///${snapshot.name}`, checksum: snapshot.checksum });
  assert.deepEqual(await client.count(name), { count: 4 });
  assert.equal(await client.deleteSnapshot(name, snapshot.name), true);
});

test("shard keys keep points apart", async () => {
  await client.createCollection("keyed", { vectors: PLANE, sharding_method: "custom" });
  for (const [id, shard_key] of ["eu", "us"].entries()) {
    await client.createShardKey("keyed", { shard_key });
    await client.upsert("keyed", { shard_key, points: [{ id, vector: [1, 1] }] });
  }
  const { points } = await client.query("keyed", { query: [1, 0], shard_key: "us" });
  assert.deepEqual(points.map((point) => [point.id, point.shard_key]), [[1, "us"]]);
});

test("strict mode refuses a long page", async () => {
  const name = await line("strict", { strict_mode_config: { enabled: true, max_query_limit: 2 } });
  await assert.rejects(client.scroll(name, { limit: 3 }), (error) => /Limit exceeded 3 > 2/.test(error.data.status.error));
});
