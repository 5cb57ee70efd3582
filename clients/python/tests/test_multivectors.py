import numpy as np
import pytest

import truenear
from truenear import Field, SparseField


def ragged(count, dimension, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(rng.integers(1, 40), dimension)).astype(np.float32) for _ in range(count)]


def max_sim(query, point):
    return (query.astype(np.float64) @ point.T).max(axis=1).sum()


def test_ragged_arrays_are_written_searched_and_read_back(client, name):
    docs, points, queries = (
        client.create_collection(name, 8, "dot", multi=True),
        ragged(60, 8),
        ragged(3, 8, 1),
    )
    assert docs.info().multi
    assert docs.upsert(range(61), [*points, None]).count == 61
    found = docs.search(multivector=queries, k=5, with_vector=True)
    for query, ids, scores, matrices in zip(queries, *found, found.multivectors[""], strict=True):
        true = np.array([max_sim(query, point) for point in points])
        assert ids.tolist() == np.argsort(-true)[:5].tolist()
        assert scores == pytest.approx(true[ids], rel=1e-5)
        assert all(np.array_equal(rows, points[id]) for id, rows in zip(ids, matrices, strict=True))
    assert docs.search(multivector=queries[1], k=5).ids.tolist() == found.ids[1].tolist()
    assert docs.search(recommend={"positive": [queries[1]]}, k=5).ids.tolist() == found.ids[1].tolist()
    got = docs.get([60, 7])
    assert got.vectors is None
    assert got.multivectors[""][0] is None
    assert np.array_equal([*got][1].multivectors[""], points[7])


def test_a_multivector_reranks_a_prefetch(client, name):
    docs = client.create_collection(name, 1, "l2", fields={"tokens": Field(4, "dot", "f16", multi=True)})
    tokens = np.random.default_rng(0).integers(-9, 9, (30, 6, 4)).astype(np.float16)
    docs.upsert(range(30), {"": np.arange(30)[:, None], "tokens": tokens})
    hits = docs.search(multivector=tokens[29], field="tokens", prefetch=[{"vector": [0], "k": 8}], k=3).hits()
    best = sorted(range(8), key=lambda id: -max_sim(tokens[29], tokens[id]))[:3]
    assert [(hit.id, hit.score) for hit in hits] == [(id, max_sim(tokens[29], tokens[id])) for id in best]


@pytest.mark.parametrize("table", ["to_arrow", "to_pandas"])
def test_a_table_of_multivectors_can_be_written_again(client, name, table):
    pytest.importorskip("pyarrow" if table == "to_arrow" else "pandas")
    docs, points = client.create_collection(name, 3, "l2", multi=True), ragged(4, 3)
    docs.upsert(range(5), [None, *points])
    docs.upsert(range(10, 15), getattr(docs.get(range(5)), table)()["vector"])
    first, *rest = docs.get(range(10, 15)).multivectors[""]
    assert first is None
    assert all(map(np.array_equal, rest, points))


def test_a_wrong_shape_is_refused_by_name(client, name, line):
    docs = client.create_collection(f"{name}-multi", 2, "dot", multi=True)
    with pytest.raises(ValueError, match="differ in dimension"):
        docs.upsert([1, 2], [[[1, 2]], [[1, 2, 3]]])
    with pytest.raises(ValueError, match=r"vectors\[1\]. must have one or more rows"):
        docs.upsert([1, 2], [[[1, 2]], np.empty((0, 2))])
    with pytest.raises(truenear.InvalidRequestError, match=r"4097 vectors.*4096"):
        docs.upsert([1], np.ones((1, 4097, 2)))
    with pytest.raises(truenear.InvalidRequestError, match="is a dense field"):
        line.upsert([1], [[[1, 2]]])
    # These rows would pass for three queries of one vector each.
    with pytest.raises(truenear.InvalidRequestError, match="is a multivector field"):
        docs.search(np.ones((3, 2)))
    assert docs.count() == 0


def test_fields_come_and_go_and_the_points_stay(line):
    assert line.add_field("new/model", Field(3, "dot")).fields == {"new/model": Field(3, "dot")}
    assert line.add_field("words", SparseField()).sequence == line.add_field("words", SparseField()).sequence
    assert line.update_field("words", idf=True).sparse == {"words": SparseField(idf=True)}
    with pytest.raises(truenear.InvalidRequestError, match="already exists"):
        line.add_field("words", Field(3, "dot"))
    line.update_vectors([4], {"new/model": [[1, 2, 3]]})
    assert line.remove_field("").dimension is None
    assert line.search([1, 1, 1], field="new/model").hits()[0].score == 6
    assert (line.count(), line.get([4]).vectors) == (10, None)
