"""A collection's own limits on requests."""

import pytest
from qdrant_client import models as m
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from test_client import PLANE, refused

NEAR = [1.0, 0.0]


def where(*conditions):
    return m.Filter.model_validate({"must": list(conditions)})


def points(count, **vectors):
    return [m.PointStruct(id=n, vector={"": [n, 1]} | vectors, payload={"n": n}) for n in range(count)]


def sparse(length):
    return m.SparseVector(indices=list(range(length)), values=[1.0] * length)


def ranged(count):
    return where(*[{"key": "n", "range": {"gte": 0}}] * count)


def nested(size):
    return where(
        {"nested": {"key": "a", "filter": {"must": [{"key": "b", "match": {"any": list(range(size))}}]}}}
    )


def search(client, name, **params):
    return client.query_points(name, NEAR, prefetch=m.Prefetch(query=NEAR, params=m.SearchParams(**params)))


@pytest.fixture
def limit(client, name):
    """Creates the collection, and gives the function that sets its limits."""
    client.create_collection(name, PLANE, {"s": m.SparseVectorParams()})
    client.upsert(name, points(3))

    def limit(**limits):
        client.update_collection(name, strict_mode_config=m.StrictModeConfig(**{"enabled": True} | limits))

    return limit


# Each request takes the size that the limit is on.
SIZED = [
    ("max_query_limit", '"limit"', lambda c, name, n: c.query_points(name, NEAR, limit=n)),
    (
        "max_query_limit",
        '"limit"',
        lambda c, name, n: c.query_points(name, prefetch=m.Prefetch(limit=n), query=NEAR, limit=1),
    ),
    (
        "max_query_limit",
        '"limit"',
        lambda c, name, n: c.query_points_groups(name, "n", NEAR, limit=1, group_size=n),
    ),
    ("max_query_limit", '"limit"', lambda c, name, n: c.scroll(name, limit=n)),
    ("max_query_limit", '"limit"', lambda c, name, n: c.facet(name, "n", limit=n)),
    ("max_timeout", '"timeout"', lambda c, name, n: c.query_points(name, NEAR, timeout=n)),
    ("search_max_hnsw_ef", "hnsw_ef", lambda c, name, n: search(c, name, hnsw_ef=n)),
    (
        "search_max_oversampling",
        "oversampling",
        lambda c, name, n: search(c, name, quantization={"oversampling": n}),
    ),
    (
        "search_max_batchsize",
        "batch size",
        lambda c, name, n: c.query_batch_points(name, [m.QueryRequest()] * n),
    ),
    ("upsert_max_batchsize", "upsert limit", lambda c, name, n: c.upsert(name, points(n))),
    ("filter_max_conditions", "Filter condition limit", lambda c, name, n: c.count(name, ranged(n))),
    ("filter_max_conditions", "Filter condition limit", lambda c, name, n: c.delete(name, ranged(n))),
    ("condition_max_size", "Condition size limit", lambda c, name, n: c.scroll(name, nested(n))),
    (
        "condition_max_size",
        "Condition size limit",
        lambda c, name, n: c.scroll(name, where({"has_id": list(range(n))})),
    ),
]


@pytest.mark.parametrize(("member", "words", "send"), SIZED)
def test_a_request_may_reach_a_limit_and_not_pass_it(client, name, limit, member, words, send):
    limit(**{member: 20})
    assert getattr(client.get_collection(name).config.strict_mode_config, member) == 20
    send(client, name, 20)
    with refused(400, words):
        send(client, name, 21)
    limit(enabled=False)
    send(client, name, 21)


def test_exact_searches_substrings_and_long_sparse_vectors_are_forbidden(client, name, limit):
    limit(search_allow_exact=False, sparse_config={"s": m.StrictModeSparse(max_length=2)})
    search(client, name, exact=False)
    with refused(400, "Exact search disabled"):
        search(client, name, exact=True)
    with refused(400, "Substring matching is not allowed"):
        client.scroll(name, where({"key": "a", "match": {"substring": "x"}}))
    client.upsert(name, points(1, s=sparse(2)))
    with refused(400, "sparse vector 's'"):
        client.update_vectors(name, [m.PointVectors(id=1, vector={"s": sparse(3)})])


def test_a_filter_can_be_made_to_need_an_index_of_the_right_kind(client, name, limit):
    limit(unindexed_filtering_retrieve=False)
    client.set_payload(name, {"x": 1}, ranged(1))
    limit(unindexed_filtering_update=False, max_payload_index_count=2)
    client.create_payload_index(name, "n", "keyword")
    for attempt in [lambda: client.count(name, ranged(1)), lambda: client.delete(name, ranged(1))]:
        with refused(
            400, 'Index required but not found for "n" of one of the following types: [float, integer]'
        ):
            attempt()
    with refused(400, '"a[].b"'):
        client.count(name, nested(1))
    with refused(400, '"x"'):
        client.query_points_groups(name, "x", NEAR)
    client.create_payload_index(name, "a[].b", "integer")
    client.create_payload_index(name, "n", "integer")
    assert [client.count(name, it).count for it in (ranged(1), nested(1))] == [3, 0]
    with refused(400, "payload indexes"):
        client.create_payload_index(name, "x", "integer")


@pytest.mark.parametrize(
    ("member", "room", "words"),
    [
        ("max_points_count", 4, "Max points count"),
        ("max_collection_vector_size_bytes", 4 * 8, "Max vector storage size"),
        ("max_collection_payload_size_bytes", 60, "Max payload storage size"),
    ],
)
def test_a_full_collection_takes_only_what_shrinks_it(client, name, limit, member, room, words):
    limit(**{member: room})
    client.upsert(name, points(30))
    with refused(400, words):
        client.upsert(name, points(31))
    client.clear_payload(name, [0])
    client.delete(name, list(range(30)))
    client.upsert(name, points(1))


def test_reads_and_written_points_have_rates_of_their_own(client, name, limit):
    limit(read_rate_limit=2, write_rate_limit=3)
    with refused(400, "Split the request"):
        client.upsert(name, points(4))
    client.upsert(name, points(3))
    client.retrieve(name, [1]), client.query_points(name, NEAR)
    client.create_payload_index(name, "n", "integer")
    with pytest.raises(ResourceExhaustedResponse, match="Rate limiting exceeded: Read rate limit exceeded"):
        client.query_batch_points(name, [m.QueryRequest()] * 2)
    with pytest.raises(ResourceExhaustedResponse, match="Rate limiting exceeded: Write rate limit exceeded"):
        client.upsert(name, points(3))


def test_a_read_can_be_made_to_name_a_tenant_also_after_a_restart(start_server):
    with start_server() as server:
        client = server.client("rest")
        strict = m.StrictModeConfig(enabled=True, require_tenant_filter=True, max_resident_memory_percent=90)
        client.create_collection("c", PLANE, strict_mode_config=strict)
        assert client.count("c").count == 0
        client.create_payload_index("c", "who", m.KeywordIndexParams(type="keyword", is_tenant=True))
    with start_server() as server:
        client, ann = server.client("rest"), where({"key": "who", "match": {"value": "ann"}})
        assert client.query_points("c", NEAR, query_filter=ann).points == client.retrieve("c", [1]) == []
        with refused(400, "Tenant filter required"):
            client.scroll("c", m.Filter(should=ann.must))
        assert "max_resident_memory_percent" in client.get_collection("c").warnings[0].message
