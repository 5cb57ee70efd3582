// The calls that AnythingLLM makes for a workspace, in its order, through the old client that it depends on.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { QdrantClient } from "js-client-rest-1.9";

test("a workspace is filled, searched and emptied", async () => {
  const [client, workspace] = [new QdrantClient({ url: process.env.QDRANT_URL }), "my-workspace"];
  // Every connection begins with this.
  assert.equal((await client.api("cluster").clusterStatus()).ok, true);

  await assert.rejects(client.getCollection(workspace), { status: 404 });
  await client.createCollection(workspace, { vectors: { size: 3, distance: "Cosine" } });
  const chunks = { "Cats purr.": [1, 0, 0], "Dogs bark.": [0, 1, 0], "Pets eat.": [3, 4, 0] };
  const batch = {
    ids: Object.keys(chunks).map(() => randomUUID()),
    vectors: Object.values(chunks),
    payloads: Object.keys(chunks).map((text) => ({ title: "pets.txt", published: "1/2/2027", wordCount: 6, text })),
  };
  assert.equal((await client.upsert(workspace, { wait: true, batch })).status, "completed");

  const hits = await client.search(workspace, { vector: [0, 2, 0], limit: 2, with_payload: true });
  assert.deepEqual(
    hits.map((hit) => [hit.id, hit.payload.text, hit.score.toFixed(3)]),
    [[batch.ids[1], "Dogs bark.", "1.000"], [batch.ids[2], "Pets eat.", "0.800"]],
  );

  await client.delete(workspace, { wait: true, points: batch.ids.slice(1) });
  assert.equal((await client.getCollection(workspace)).points_count, 1);
  assert.equal((await client.count(workspace, { exact: true })).count, 1);
  assert.ok((await client.getCollections()).collections.some(({ name }) => name === workspace));
  assert.equal(await client.deleteCollection(workspace), true);
});
