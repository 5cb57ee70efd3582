"""Shard keys, each of which names some of a collection's points."""

import pytest
from qdrant_client import models as m
from test_client import PLANE, ids, refused

KEYS = {"eu": [1, 2], "us": [3, 4], 7: [5]}


def fill(client, name):
    client.create_collection(name, PLANE, sharding_method=m.ShardingMethod.CUSTOM)
    for key, numbers in KEYS.items():
        client.create_shard_key(name, key)
        points = [m.PointStruct(id=n, vector=[n, 1], payload={"n": n, "who": "ab"[n % 2]}) for n in numbers]
        client.upsert(name, points, shard_key_selector=key)
    return name


@pytest.fixture
def keyed(client, name):
    return fill(client, name)


def held(client, name):
    return {point.id: (point.shard_key, point.payload.get("n")) for point in client.scroll(name)[0]}


def test_a_read_reaches_the_chosen_keys_or_else_all(client, keyed):
    assert {it.key for it in client.list_shard_keys(keyed).shard_keys} == set(KEYS)
    either = m.ShardKeyWithFallback
    for selector, expected in [
        (None, [5, 4, 3, 2, 1]),
        ("eu", [2, 1]),
        (["eu", 7], [5, 2, 1]),
        (either(target="us", fallback="eu"), [4, 3]),
        (either(target="mars", fallback=7), [5]),
    ]:
        chosen = {"shard_key_selector": selector}
        assert ids(client.query_points(keyed, [1.0, 0.0], **chosen)) == expected
        assert ids(client.retrieve(keyed, [5, 4, 3, 2, 1], **chosen)) == expected
        assert client.count(keyed, **chosen).count == len(expected)
    requests = [m.QueryRequest(query=[1.0, 0.0], limit=1, shard_key=key) for key in ("us", None, "eu")]
    assert [ids(answer) for answer in client.query_batch_points(keyed, requests)] == [[4], [5], [2]]


def test_a_point_shows_its_key_and_its_payload_does_not(client, http, keyed):
    for asked, shown in [(True, {"n": 5, "who": "b"}), (m.PayloadSelectorExclude(exclude=["who"]), {"n": 5})]:
        [point] = client.retrieve(keyed, [5], with_payload=asked)
        assert (point.shard_key, point.payload) == (7, shown)
    [hit] = client.query_points(keyed, [1.0, 0.0], limit=1, with_payload=False).points
    assert (hit.shard_key, hit.payload or None) == (7, None)
    info = client.get_collection(keyed)
    assert (info.config.params.sharding_method, info.payload_schema) == ("custom", {})
    native = http.get(f"/v1/collections/{keyed}/payload-indexes").raise_for_status().text
    assert "_shard_key" in native and '"is_tenant":true' in native


def test_a_write_changes_only_the_points_of_its_keys_and_they_keep_them(client, keyed):
    client.overwrite_payload(keyed, {"n": 0}, m.Filter(), shard_key_selector="eu")
    client.clear_payload(keyed, [3], shard_key_selector="us")
    client.delete(keyed, [1, 4, 5], shard_key_selector=["eu", 7])
    assert held(client, keyed) == {2: ("eu", 0), 3: ("us", None), 4: ("us", 4)}
    client.delete_shard_key(keyed, "us")
    client.create_shard_key(keyed, "us")
    client.set_payload(keyed, {"n": 9}, m.Filter())
    assert held(client, keyed) == {2: ("eu", 9)}


def test_a_write_that_would_lose_a_key_or_anothers_point_is_refused(client, keyed):
    before, point = held(client, keyed), m.PointStruct(id=1, vector=[0, 0])
    for status, words, attempt in [
        (400, "Shard key not specified", lambda: client.upsert(keyed, [point])),
        (400, "Shard key not specified", lambda: client.clear_payload(keyed, [1])),
        (400, '"mars" not found', lambda: client.upsert(keyed, [point], shard_key_selector="mars")),
        (400, '"7" not found', lambda: client.count(keyed, shard_key_selector="7")),
        (400, "already exists", lambda: client.create_shard_key(keyed, "eu")),
        (409, "another tenant or shard key", lambda: client.upsert(keyed, [point], shard_key_selector="us")),
        (
            404,
            "No point with id 1",
            lambda: client.set_payload(keyed, {"n": 0}, [1], shard_key_selector="us"),
        ),
    ]:
        with refused(status, words):
            attempt()
    assert held(client, keyed) == before
    client.create_collection(f"{keyed}-plain", PLANE)
    with refused(400, "Auto sharding"):
        client.create_shard_key(f"{keyed}-plain", "eu")


def test_no_payload_moves_a_point_out_of_its_key(client, keyed):
    before, shared = held(client, keyed), {"_shard_key": ["eu", "us"]}
    point = m.PointStruct(id=1, vector=[0, 0], payload=shared)
    for attempt in [
        lambda: client.upsert(keyed, [point], shard_key_selector="eu"),
        lambda: client.set_payload(keyed, {"_shard_key": "mars"}, [1]),
        lambda: client.set_payload(keyed, {"n": 0}, [1], key="_shard_key"),
        lambda: client.overwrite_payload(keyed, shared, [1], shard_key_selector="eu"),
        lambda: client.delete_payload(keyed, ["n", "_shard_key"], [1]),
    ]:
        with refused(400, "holds a point's shard key"):
            attempt()
    client.set_payload(keyed, shared, [1], key="inner")
    assert held(client, keyed) == before


def test_a_misspelt_shard_key_does_not_reach_every_key(client, http, keyed):
    for member in ["shard_keys", "shardKey", "shard_key_selector"]:
        reply = http.post(f"/collections/{keyed}/points/delete", json={"filter": {}, member: "eu"})
        assert reply.status_code == 400 and member in reply.text
    assert client.count(keyed).count == 5


def test_an_example_may_be_under_another_key(client, keyed):
    both = m.RecommendQuery(recommend=m.RecommendInput(positive=[2, 3]))
    for source in [None, m.LookupLocation(collection=keyed, shard_key="us")]:
        assert ids(client.query_points(keyed, 3, shard_key_selector="eu", lookup_from=source)) == [2, 1]
    assert ids(client.query_points(keyed, both, shard_key_selector="eu")) == [1]


@pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")
def test_a_key_never_widens_a_tenants_scope_and_outlasts_a_restart(start_server, transport, token):
    with start_server(f"--api-key={token.key}") as server:
        fill(server.client(transport, api_key=token.key), "c")
    with start_server(f"--api-key={token.key}") as server:
        by_value, by_key = (
            server.client(transport, api_key=token("c", "rw", payload=scope))
            for scope in ({"who": "a"}, {"_shard_key": "eu"})
        )
        assert ids(by_value.scroll("c", shard_key_selector="us")[0]) == [4]
        assert [ids(by_key.scroll("c", shard_key_selector=key)[0]) for key in (None, "us")] == [[1, 2], []]
        assert ids(by_value.query_points("c", 4, shard_key_selector="eu")) == [2]
        for tenant in (by_value, by_key):
            with refused(404, "No point with id 3"):
                tenant.query_points("c", 3, shard_key_selector="eu")
        new = [m.PointStruct(id=9, vector=[0, 0])]
        for attempt in [
            lambda: by_key.upsert("c", new, shard_key_selector="us"),
            lambda: by_key.list_shard_keys("c"),
            lambda: by_key.delete_shard_key("c", "us"),
        ]:
            with refused(403, "Forbidden"):
                attempt()
        by_value.upsert("c", new, shard_key_selector="eu")
        assert by_key.retrieve("c", [9])[0].payload == {"who": "a"}
