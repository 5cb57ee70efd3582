"""Seeded histories give the same points, scores and failures here as in Qdrant's own engine.

QDRANT_SEEDS sets how many histories each transport gets.
"""

import json
import os
from collections import Counter

import grpc
import numpy as np
import pytest
from chance import Chance
from oracle import EVERYTHING, Oracle
from pydantic import TypeAdapter
from qdrant_client import models as m
from qdrant_client.http.exceptions import UnexpectedResponse

ROUNDS = 30
ALL = {"limit": EVERYTHING, "with_payload": True, "with_vector": True}
UPDATE = TypeAdapter(m.UpdateOperation)


def close(value):
    return pytest.approx(value, rel=2e-4, abs=2e-5)


def key(id):
    return id if isinstance(id, int) else str(id)


def plain(vector):
    """A point's vectors as one flat mapping, whichever way they are spelt."""
    named = vector if isinstance(vector, dict) else {"": vector} if vector else {}
    places = {
        name: np.ndenumerate(it) if isinstance(it, list) else zip(it.indices, it.values, strict=True)
        for name, it in named.items()
    }
    return {(name, place): value for name, pairs in places.items() for place, value in pairs}


def assert_same_point(ours, theirs):
    assert key(ours.id) == key(theirs.id)
    # As text, so that 1, 1.0 and true all differ.
    assert json.dumps(ours.payload or {}, sort_keys=True) == json.dumps(theirs.payload or {}, sort_keys=True)
    assert plain(ours.vector) == close(plain(theirs.vector))


def assert_same_points(ours, theirs):
    assert [key(point.id) for point in ours] == [key(point.id) for point in theirs]
    for pair in zip(ours, theirs, strict=True):
        assert_same_point(*pair)


def assert_same_ranking(ours, theirs, whole, by):
    """Points that tie may trade places, also across the ends of the page: `whole` has them all."""
    assert [getattr(point, by) for point in ours] == [
        getattr(point, by) if by == "order_value" else close(point.score) for point in theirs
    ]
    assert len({point.id for point in ours}) == len(ours)
    known = {key(point.id): point for point in whole}
    for point in ours:
        assert getattr(point, by) == close(getattr(known[point.id], by))
        assert_same_point(point, known[point.id])


def both(ours, theirs):
    """Both answers, or None if both sides refuse."""
    try:
        expected = theirs()
    except Exception as refusal:
        with pytest.raises((UnexpectedResponse, grpc.RpcError)) as caught:
            print("Qdrant refused with", repr(refusal), "and we gave", ours())
        missing = "No point with id" in str(refusal) or isinstance(refusal, KeyError | ValueError)
        error = caught.value
        status = error.status_code if isinstance(error, UnexpectedResponse) else error.code().name
        assert status in ((404, "NOT_FOUND") if missing else (400, "INVALID_ARGUMENT")), (refusal, error)
        return None
    return ours(), expected


class History:
    chance_kind, oracle_kind = Chance, Oracle

    def __init__(self, client, name, folder, seed):
        self.client, self.name, self.chance = client, name, self.chance_kind(seed)
        self.oracle = self.oracle_kind(folder, self.chance.dense)
        self.seen = Counter()
        dense = {field: m.VectorParams(**params) for field, params in self.chance.dense.items()}
        sparse = {"words": m.SparseVectorParams(), "idf": m.SparseVectorParams(modifier="idf")}
        client.create_collection(name, dense, sparse)

    def write(self, operation):
        """Returns the ids that are there afterwards."""
        print("write", operation)
        update = UPDATE.validate_python(operation)
        both(
            lambda: self.client.batch_update_points(self.name, [update]), lambda: self.oracle.write(operation)
        )
        return self.scroll(ALL)

    def scroll(self, request):
        typed = m.ScrollRequest(**request)
        options = typed.limit, typed.order_by, typed.offset, typed.with_payload, typed.with_vector
        ours, our_next = self.client.scroll(self.name, typed.filter, *options)
        theirs, their_next = self.oracle.scroll(request)
        if typed.order_by:
            assert_same_ranking(
                ours, theirs, self.oracle.scroll(request | {"limit": EVERYTHING})[0], "order_value"
            )
        else:
            assert_same_points(ours, theirs)
        assert our_next == (their_next and key(their_next))
        return [point.id for point in ours]

    def read(self):
        chance, client, oracle = self.chance, self.client, self.oracle
        start = chance.choice([{}, {"offset": chance.choice(chance.ids)}, {"order_by": chance.order()}])
        request = chance.restricted() | chance.shown() | start
        print("read", request)
        self.scroll(request)
        typed = m.ScrollRequest(**request)
        assert client.count(self.name, typed.filter).count == oracle.count(request.get("filter"))
        hits = client.facet(self.name, "tag", typed.filter, typed.limit, exact=True).hits
        expected = [(hit.value, hit.count) for hit in oracle.facet(request) if hit.count]
        assert [(hit.value, hit.count) for hit in hits] == expected
        ids = chance.some_ids()
        points = client.retrieve(self.name, ids, typed.with_payload, typed.with_vector)
        assert_same_points(points, oracle.retrieve(request | {"ids": ids}))

    def query(self):
        kind, request = self.chance.query()
        print(kind, request)
        typed = m.QueryRequest(**request)
        answers = both(
            lambda: self.client.query_batch_points(self.name, [typed])[0].points,
            lambda: self.oracle.query(request),
        )
        if answers is None:
            self.seen["refused"] += 1
            return
        ours, theirs = answers
        self.seen["hits"] += len(ours)
        if kind in ("mmr", "no query"):
            assert_same_points(ours, theirs)
            assert [hit.score for hit in ours] == close([hit.score for hit in theirs])
        else:
            whole = self.oracle.query(request | {"limit": EVERYTHING, "offset": 0})
            assert_same_ranking(ours, theirs, whole, "order_value" if kind == "ordered" else "score")

    def groups(self):
        request, size = self.chance.nearest(), self.chance.randint(1, 3)
        print("groups", size, request)
        typed = m.QueryRequest(**request)
        options = {
            "using": typed.using,
            "query_filter": typed.filter,
            "score_threshold": typed.score_threshold,
        }
        found = self.client.query_points_groups(
            self.name, "shelf", typed.query, limit=typed.limit, group_size=size, **options
        )
        expected = [(group, [*map(key, ids)]) for group, ids in self.oracle.groups(request, size)]
        assert [(group.id, [hit.id for hit in group.hits]) for group in found.groups] == expected


@pytest.mark.parametrize("number", range(int(os.environ.get("QDRANT_SEEDS", "3"))))
def test_a_history_agrees_with_qdrant(client, transport, name, tmp_path, number):
    history = History(client, name, tmp_path, seed=f"{transport}-{number}")
    present = history.write({"upsert": history.chance.upsert(history.chance.ids[5:])})
    for _ in range(ROUNDS):
        present = history.write(history.chance.write(present))
        history.read()
        history.groups()
        for _ in range(4):
            history.query()
    history.oracle.shard.close()
    assert history.seen["hits"] > 200 and history.seen["refused"] > 0, history.seen
