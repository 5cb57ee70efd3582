import numpy as np
import pytest
from numpy.testing import assert_array_equal
from servers import key_is, random_rows, refused

import truenear
from truenear import Field


def test_ids_vectors_and_payloads_come_back_exactly(client, name):
    ids = [2**64 - 1, "1", 1, "naïve\0", 2**63, 2**53 + 1]
    vectors = random_rows(6, 3)
    payloads = [
        {"big": 2**64 + 1, "text": "é\n"},
        None,
        {},
        {"n": np.int64(3)},
        {"a": np.arange(2)},
        {"x": 0.1},
    ]
    docs = client.create_collection(name, 3, "l2")
    assert docs.upsert(ids, vectors, payloads) == truenear.WriteResult(6, docs.info().sequence)
    points = docs.get([*ids[:2], "absent", *ids[2:]])
    assert points.ids.tolist() == ids and len(points) == 6
    assert_array_equal(points.vectors, vectors)
    assert points.payloads == [payloads[0], {}, {}, {"n": 3}, {"a": [0, 1]}, {"x": 0.1}]
    assert docs.search(vectors, k=1).ids[:, 0].tolist() == ids
    assert docs.search(vectors[1], k=2, threshold=0).ids.tolist() == ["1", None]
    integers = docs.get([2**64 - 1, 1], with_payload=False, with_vector=False)
    assert (integers.ids.dtype, integers.ids.tolist()) == (np.uint64, [2**64 - 1, 1])
    assert integers.payloads is integers.vectors is None
    assert docs.get("1").ids.tolist() == ["1"] and docs.get(np.array(["1"])).ids.tolist() == ["1"]
    assert len(docs.get([])) == 0


@pytest.mark.parametrize(
    "ids",
    [
        [-1],
        [2**64],
        [1.0],
        [True],
        [None],
        [[1]],
        b"1",
        np.array([-1]),
        np.array([1.0]),
        np.array([True]),
        range(-1, 0),
    ],
)
def test_what_is_not_an_id_is_never_turned_into_one(server, ids):
    with server.client() as client, pytest.raises((TypeError, ValueError), match="id"):
        client.collection("unused").delete(ids)


def test_named_fields_may_be_missing_from_some_points(client, name):
    fields = {"image": Field(1, "dot", "f16")}
    docs = client.create_collection(name, 2, "cosine", fields=fields)
    docs.upsert([1], {"": [[1, 0]], "image": np.array([[0.1]], np.float16)})
    docs.upsert([2, 3], {"image": [[2], [3]]})
    docs.upsert([4], None, [{"bare": True}])
    assert docs.update_vectors(3, [0, 1]).count == 1
    points = docs.get([4, 3, 2, 1])
    assert_array_equal(points.vectors, [[np.nan] * 2, [0, 1], [np.nan] * 2, [1, 0]])
    assert_array_equal(points.named_vectors["image"][:, 0], np.array([np.nan, 3, 2, 0.1], np.float16))
    found = docs.search([[1]], k=2, field="image", with_vector=True)
    assert found.ids.tolist() == [[3, 2]] and found.named_vectors["image"].tolist() == [[[3], [2]]]
    info = docs.info()
    assert (info.dimension, info.metric, info.storage, info.fields, info.count) == (
        2,
        "cosine",
        "f32",
        fields,
        4,
    )
    assert {(place.field, place.device, place.rows) for place in info.placement} == {
        ("", "cpu", 2),
        ("image", "cpu", 3),
    }
    assert all(place.tier in ("device", "host") for place in info.placement)
    assert client.create_collection(f"{name}-bare", fields={}).info().metric is None


def test_a_write_beyond_one_request_goes_in_parts_and_says_how_far_it_got(server, name):
    vectors = np.zeros((1100, 16_384), np.float32)
    vectors[:, 0] = np.arange(1100)
    with server.client() as client:
        docs = client.create_collection(name, 16_384, "l2")
        docs.insert([1099], vectors[:1])
        with refused(truenear.ConflictError, "point_exists", r"1099.*the first \d+ were done") as caught:
            docs.insert(range(1100), vectors)
        done = caught.value.completed
        assert 1000 < done == docs.count() - 1
        assert docs.upsert(range(done, 1100), vectors[done:]).count == 1100 - done
        assert_array_equal(docs.get(range(1, 1100, 7)).vectors, vectors[1::7])
        client.delete_collection(name)


def test_a_large_read_keeps_its_order(client, name):
    docs = client.create_collection(name, 1, "dot")
    ids = np.random.default_rng(0).permutation(12_000)
    docs.upsert(ids, ids[:, None], ({"n": n} for n in ids))
    points = docs.get(ids[::-1])
    assert (
        points.ids.tolist()
        == points.vectors[:, 0].tolist()
        == [p["n"] for p in points.payloads]
        == ids[::-1].tolist()
    )


def test_edits_and_deletes_select_by_ids_filter_or_all(line):
    assert line.edit_payload([1, 2, 99], set={"seen": True}, unset="even").count == 2
    assert line.edit_payload(filter=key_is("even", True), set={"seen": True}).count == 4
    assert line.edit_payload(all=True, unset=["n"]).count == 10
    assert line.get([1, 3]).payloads == [{"seen": True}, {"even": False}]
    assert line.count(key_is("seen", True)) == 6
    assert line.delete([]).count == 0
    for selection in {}, {"ids": [1], "all": True}:
        with pytest.raises(ValueError, match="exactly one"):
            line.delete(**selection)
    with pytest.raises(truenear.InvalidRequestError):
        line.delete(filter={})
    assert [line.delete(0).count, line.delete(filter=key_is("seen", True)).count, line.count()] == [1, 5, 4]
    assert (line.delete(all=True).count, line.count()) == (4, 0)


def test_a_scroll_pages_to_its_end(line):
    first = line.scroll(filter=key_is("even", False), limit=3, with_vector=True)
    last = line.scroll(filter=key_is("even", False), limit=3, cursor=first.cursor)
    assert (first.ids.tolist(), last.ids.tolist(), last.cursor) == ([1, 3, 5], [7, 9], None)
    assert first.vectors[:, 0].tolist() == [1, 3, 5] and last.payloads[0]["n"] == 7


def test_one_key_of_many_points_comes_as_codes(line):
    line.edit_payload([0, 1], set={"kind": "a"})
    line.edit_payload([2], set={"kind": "b"})
    found = line.get_values([2, 1, 0, 3], "kind", strings_max=1)
    assert (found.values, found.codes.tolist()) == (["a"], [-2, 0, 0, -1])


def test_a_set_of_ids_is_refused_wherever_position_matters(line):
    for call in (
        lambda: line.upsert({1, 2}, [[0, 0], [1, 1]]),
        lambda: line.get_values({1, 2}, "n"),
        lambda: line.pool({1, 2}, weights=[1, 2]),
        lambda: line.pool([{1, 2}], mode="concat"),
        lambda: line.search_like({(1, 2), (3, 4)}),
    ):
        with pytest.raises(TypeError, match="order"):
            call()
    assert line.pool([{1, 2}]).tolist() == [[1.5, 0]] and line.delete({1, 2}).count == 2


def test_a_bad_write_stores_nothing(line):
    for arguments in ([1, 2], [[0, 0]]), ([1], [[0, 0]], []), ([1], [[0, 0]], [{"x": float("inf")}]):
        with pytest.raises(ValueError):
            line.upsert(*arguments)
    for payloads in {"a": 1}, [[1]], [{"x": object()}]:
        with pytest.raises(TypeError):
            line.upsert([1], [[0, 0]], payloads)
    with refused(truenear.InvalidRequestError, "invalid_vector", "point 21"):
        line.upsert([20, 21], [[0, 0], [np.inf, 0]])
    with refused(truenear.NotFoundError, "point_not_found"):
        line.update_vectors([1, 20], [[5, 5], [5, 5]])
    assert line.count() == 10 and line.get(1).vectors.tolist() == [[1, 0]]
