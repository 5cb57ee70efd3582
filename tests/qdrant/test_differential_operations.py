"""Errors, and seeded histories under a shard key or across snapshots, agree with Qdrant's own engine."""

import pytest
from qdrant_client import models as m
from qdrant_client.http.exceptions import UnexpectedResponse
from test_differential import ALL, History

ROUNDS = 5


class UnderKey:
    """A client that keeps every call to one shard key, for which Qdrant's one shard stands."""

    def __init__(self, client, key):
        self.client, self.key = client, key

    def create_collection(self, name, *definition, **more):
        self.client.create_collection(name, *definition, sharding_method=m.ShardingMethod.CUSTOM, **more)
        self.client.create_shard_key(name, self.key)

    def batch_update_points(self, name, updates):
        for update in updates:
            [(_, body)] = update
            body.shard_key = self.key
        return self.client.batch_update_points(name, updates)

    def query_batch_points(self, name, requests):
        return self.client.query_batch_points(
            name, [it.model_copy(update={"shard_key": self.key}) for it in requests]
        )

    def __getattr__(self, method):
        return lambda *given, **more: getattr(self.client, method)(
            *given, **more, shard_key_selector=self.key
        )


def begin(client, name, folder, seed):
    history = History(client, name, folder, seed)
    return history, history.write({"upsert": history.chance.upsert(history.chance.ids[5:])})


def play(history, present):
    present = history.write(history.chance.write(present))
    history.read()
    history.groups()
    history.query()
    return present


def test_a_shard_key_is_as_a_shard_of_its_own(client, transport, name, tmp_path):
    history, present = begin(UnderKey(client, "ours"), name, tmp_path, f"keyed-{transport}")
    client.create_shard_key(name, "theirs")
    held = client.scroll(name, limit=100, with_vectors=True)[0]
    twins = [m.PointStruct(id=10_000 + n, vector=it.vector, payload=it.payload) for n, it in enumerate(held)]
    client.upsert(name, twins, shard_key_selector="theirs")
    others = client.scroll(name, limit=100, with_vectors=True, shard_key_selector="theirs")
    for _ in range(2 * ROUNDS):
        present = play(history, present)
    assert client.scroll(name, limit=100, with_vectors=True, shard_key_selector="theirs") == others
    history.oracle.shard.close()


def test_a_recovered_snapshot_is_the_collection_as_it_was(server, client, transport, name, tmp_path):
    history, present = begin(client, name, tmp_path, f"saved-{transport}")
    for _ in range(ROUNDS):
        snapshot = client.create_snapshot(name)
        client.delete(name, m.Filter())
        # Only REST recovers.
        server.client("rest").recover_snapshot(name, f"file:///{snapshot.name}")
        assert history.scroll(ALL) == present
        present = play(history, present)
    history.oracle.shard.close()


def test_an_error_has_the_words_of_qdrants_engine(server, name, tmp_path):
    client = server.client("rest")
    history, _ = begin(client, name, tmp_path, "errors")
    field = next(iter(history.chance.dense))
    for operation in [
        m.UpsertOperation(upsert={"points": [{"id": 1, "vector": {field: [1.0] * 99}, "payload": {}}]}),
        m.UpsertOperation(upsert={"points": [{"id": 1, "vector": {"nothing": [1.0]}, "payload": {}}]}),
        m.SetPayloadOperation(set_payload={"points": [987_654], "payload": {"a": 1}}),
    ]:
        with pytest.raises(UnexpectedResponse) as ours:
            client.batch_update_points(name, [operation])
        with pytest.raises(Exception, match=r"error|No point") as theirs:
            history.oracle.write(operation.model_dump(exclude_unset=True))
        assert str(theirs.value) in ours.value.structured()["status"]["error"]
    history.oracle.shard.close()
