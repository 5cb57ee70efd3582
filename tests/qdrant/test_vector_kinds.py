"""Multivectors, `uint8` and vector names that come and go, against Qdrant's own engine."""

import os

import numpy as np
import pytest
import qdrant_edge as q
from chance import Chance
from oracle import shape, vector
from pydantic import TypeAdapter
from qdrant_client import models as m
from test_differential import ALL, assert_same_ranking, both
from test_explore import ExploringChance, ExploringHistory

DISTANCES = ["Cosine", "Euclid", "Dot", "Manhattan"]
MULTI = {"multivector_config": {"comparator": "max_sim"}}
NEW_VECTOR = TypeAdapter(m.VectorNameConfig)


class MultiChance(Chance):
    """Its default field holds multivectors, and its other field is of any kind."""

    def __init__(self, seed, distance):
        super().__init__(seed)
        self.dense[""] |= MULTI | {"distance": distance}
        self.dense["other"] = self.params()

    def params(self):
        return {"size": self.randint(3, 9), "distance": self.choice(DISTANCES)} | self.choice([{}, MULTI])

    def vector(self, field):
        one = super().vector
        is_multi = "multivector_config" in self.dense.get(field, {})
        return self.some(lambda: one(field), 6, 1) if is_multi else one(field)


class ExploringMultiChance(MultiChance, ExploringChance):
    """Its filters are the usual ones."""

    test = Chance.test


class History(ExploringHistory):
    """It is given its chance in place of a seed."""

    chance_kind = staticmethod(lambda chance: chance)


def change_name(history, name, params):
    """Adds a vector name to both sides, or with no `params` removes it. Says whether they took it."""
    client, shard = history.client, history.oracle.shard
    if params is None:
        return both(
            lambda: client.delete_vector_name(history.name, name),
            lambda: shard.update(q.UpdateOperation.delete_vector_name(name)),
        )
    return both(
        lambda: client.create_vector_name(history.name, name, NEW_VECTOR.validate_python({"dense": params})),
        lambda: shard.update(q.UpdateOperation.create_dense_vector(name, **shape(params))),
    )


def same_hits(history, request):
    request = ALL | request
    answers = both(
        lambda: history.client.query_batch_points(history.name, [m.QueryRequest(**request)])[0].points,
        lambda: history.oracle.query(request),
    )
    if answers:
        assert_same_ranking(*answers, answers[1], "score")
    return answers and len(answers[0])


@pytest.mark.parametrize("number", range(2 * int(os.environ.get("QDRANT_SEEDS", "1"))))
def test_a_history_of_multivectors_and_changing_names_agrees_with_qdrant(
    client, transport, name, tmp_path, number
):
    chance = MultiChance(f"{transport}-{number}", DISTANCES[(2 * number + (transport == "grpc")) % 4])
    history = History(client, name, tmp_path, chance)
    for _ in range(3):
        present = history.write({"upsert": chance.upsert(chance.ids[5:])})
        for _ in range(8):
            present = history.write(chance.write(present))
            history.groups()
            for _ in range(5):
                history.query()
        old = chance.nearest(["other"])
        assert change_name(history, "other", chance.dense["other"])
        assert not change_name(history, "other", chance.dense["other"] | {"size": 99})
        assert change_name(history, "other", None)
        assert change_name(history, "never there", None)
        assert same_hits(history, old) is None
        history.scroll(ALL)
        chance.dense["other"] = chance.params()
        assert change_name(history, "other", chance.dense["other"])
        assert same_hits(history, chance.nearest(["other"])) == 0
        described = client.get_collection(name).config.params.vectors
        assert {field: it.model_dump(exclude_none=True) for field, it in described.items()} == chance.dense
    history.oracle.shard.close()
    assert history.seen["hits"] > 200, history.seen


@pytest.mark.parametrize("distance", DISTANCES)
def test_discovery_feedback_and_matrices_of_multivectors_agree_with_qdrant(
    client, transport, name, tmp_path, distance
):
    history = History(client, name, tmp_path, ExploringMultiChance(f"{transport}-{distance}", distance))
    history.write({"upsert": history.chance.upsert(history.chance.ids[5:])})
    for _ in range(3):
        history.matrix()
        for _ in range(15):
            history.query()
    history.oracle.shard.close()
    assert history.seen["hits"] > 30, history.seen


@pytest.mark.parametrize("kind", [{}, MULTI], ids=["dense", "multi"])
@pytest.mark.parametrize("distance", DISTANCES)
def test_uint8_cuts_points_and_queries_as_qdrant_does(client, name, tmp_path, distance, kind):
    chance = MultiChance(distance, distance)
    params = chance.dense["other"] = {"size": 5, "distance": distance, "datatype": "uint8"} | kind
    history = History(client, name, tmp_path, chance)

    def wide():
        return (np.array(chance.vector("other"), np.float32) * 100 + 100).tolist()

    history.write({"upsert": {"points": [{"id": id, "vector": {"other": wide()}} for id in range(20)]}})
    examples = {"positive": [wide(), 3], "negative": [wide()]}
    strategies = ["average_vector", "best_score", "sum_scores"]
    for query in [
        {"nearest": wide()},
        {"nearest": 7},
        *({"recommend": examples | {"strategy": it}} for it in strategies),
    ]:
        assert same_hits(history, {"query": query, "using": "other"}) >= 19
    assert client.get_collection(name).config.params.vectors["other"].model_dump(exclude_none=True) == params
    history.oracle.shard.close()


def test_a_vector_of_the_wrong_kind_is_taken_or_refused_as_in_qdrant(client, name, tmp_path):
    chance = MultiChance(0, "Cosine")
    chance.dense = {"": {"size": 2, "distance": "Cosine"} | MULTI, "other": {"size": 2, "distance": "Dot"}}
    history = History(client, name, tmp_path, chance)
    one, two, zero = [1.0, 2.0], [[1.0, 2.0], [0.0, 0.0]], [[0.0, 0.0]]
    cases = [
        ("", one, True),
        ("", two, True),
        ("", zero, True),
        ("", [[1.0]], False),
        ("other", two, False),
        ("words", two, False),
    ]
    for id, (field, given, is_taken) in enumerate(cases):
        assert (
            id in history.write({"upsert": {"points": [{"id": id, "vector": {field: given}}]}})
        ) == is_taken
        assert bool(same_hits(history, {"query": {"nearest": vector(given)}, "using": field})) == is_taken
    history.oracle.shard.close()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([[1, 2], [3]], "1 values in vector 1"),
        ([[]], "is empty"),
        ([[1, 2]] * 4097, "4097 vectors"),
        ([[1, 2], 3], "invalid type"),
    ],
    ids=["ragged", "empty", "long", "mixed"],
)
def test_a_malformed_multivector_is_refused_by_its_cause(http, name, given, cause):
    http.put(
        f"/collections/{name}", json={"vectors": {"size": 2, "distance": "Dot"} | MULTI}
    ).raise_for_status()
    written = http.put(f"/collections/{name}/points", json={"points": [{"id": 1, "vector": given}]})
    for reply in written, http.post(f"/collections/{name}/points/query", json={"query": given}):
        assert reply.status_code in (400, 422)
        assert cause in reply.json()["status"]["error"]


def test_a_sparse_vector_is_added_and_changes_its_modifier(client, name):
    client.create_collection(name, m.VectorParams(size=1, distance="Dot", datatype="turbo4"))
    client.create_vector_name(name, "words", NEW_VECTOR.validate_python({"sparse": {"datatype": "float16"}}))
    words = m.SparseVector(indices=[1], values=[2.0])
    client.upsert(name, [m.PointStruct(id=1, vector={"": [0.1], "words": words})])
    for modifier, weight in ("idf", np.log(2 / 1.5)), ("none", 1):
        client.update_collection(
            name, sparse_vectors_config={"words": m.SparseVectorParams(modifier=modifier)}
        )
        assert client.query_points(name, words, "words").points[0].score == pytest.approx(4 * weight)
        params = client.get_collection(name).config.params
        assert (params.sparse_vectors["words"].modifier, params.sparse_vectors["words"].index.datatype) == (
            modifier,
            "float16",
        )
    assert params.vectors.datatype == "turbo4"
    client.delete_vector_name(name, "words")
    assert not client.get_collection(name).config.params.sparse_vectors
    assert client.retrieve(name, [1], with_vectors=True)[0].vector == pytest.approx([0.1])


def test_a_description_follows_fields_that_were_changed_natively(http, name):
    given = {
        "vectors": {"a": {"size": 2, "distance": "Dot", "on_disk": True}},
        "sparse_vectors": {"s": {"modifier": "none"}},
    }
    http.put(f"/collections/{name}", json=given).raise_for_status()
    fields = f"/v1/collections/{name}/fields"
    http.delete(fields, params={"name": "a"}).raise_for_status()
    http.put(fields, json={"name": "a", "dimension": 3, "metric": "l2", "multi": True}).raise_for_status()
    http.patch(fields, json={"name": "s", "idf": True}).raise_for_status()
    params = http.get(f"/collections/{name}").json()["result"]["config"]["params"]
    assert params["vectors"] == {"a": {"size": 3, "distance": "Euclid"} | MULTI}
    assert params["sparse_vectors"] == {"s": {"modifier": "idf"}}
