import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from servers import key_is, nearest, random_rows, refused

import truenear
from truenear import NO_ID, Hit


def test_a_search_in_several_parts_equals_a_float64_search(client, name):
    vectors, queries = random_rows(300, 768), random_rows(1500, 768, seed=1)
    docs = client.create_collection(name, 768, "dot")
    docs.upsert(range(300), vectors)
    result = docs.search(queries, k=5)
    ids, scores = result
    rows, true_scores = nearest(vectors, queries, 5)
    assert (
        (ids.dtype, scores.dtype) == (np.uint64, np.float32)
        and ids.flags.writeable
        and scores.flags.writeable
    )
    assert_array_equal(ids, rows)
    assert_allclose(scores, true_scores, rtol=1e-5)
    assert_array_equal(result.counts, np.full(1500, 5))

    queries[1400, 3] = queries[700, 0] = np.nan
    with refused(truenear.QueryError, "invalid_vector", "query 700 .*1 more") as caught:
        docs.search(queries, k=5)
    kept = docs.search(queries, k=5, on_error="keep")
    for result in kept, pickle.loads(pickle.dumps(caught.value)).result:
        assert list(result.errors) == [700, 1400] and "query 1400 " in result.errors[1400].message
        assert_array_equal(np.flatnonzero(result.counts == 0), [700, 1400])
        assert_array_equal(np.delete(result.ids, [700, 1400], 0), np.delete(rows, [700, 1400], 0))


def test_more_queries_or_hits_than_a_request_takes_are_split(line):
    queries = np.zeros((70_000, 2), np.float32)
    queries[:, 0] = np.arange(70_000) % 10
    assert_array_equal(line.search(queries, k=1).ids[:, 0], queries[:, 0])
    wide = line.search(queries[:70], k=65_536)
    assert wide.ids.shape == (70, 65_536) and set(wide.counts) == {10}
    assert_array_equal(wide.ids[:, 0], queries[:70, 0])


def test_short_lists_are_padded_beside_their_counts(line):
    result = line.search([[0, 0], [9.5, 0], [50, 0]], k=2, threshold=1.2, with_payload=True, with_vector=True)
    assert result.ids.tolist() == [[0, 1], [9, NO_ID], [NO_ID, NO_ID]]
    assert_array_equal(result.scores, [[0, 1], [0.5, np.nan], [np.nan, np.nan]])
    assert result.counts.tolist() == [2, 1, 0] and not result.truncated.any()
    assert result.payloads[1].tolist() == [{"n": 9, "even": False}, None]
    assert_array_equal(result.vectors[1], [[9, 0], [np.nan, np.nan]])
    assert result.hits(1) == [Hit(9, 0.5, {"n": 9, "even": False})] and result.hits(2) == []
    assert line.search([[0, 0], [50, 0]], k=1, threshold=1).truncated.tolist() == [True, False]


def test_counts_past_127_are_read_whole(client, name):
    docs = client.create_collection(name, 1, "l2")
    docs.upsert(range(20_000), np.arange(20_000)[:, None])
    each = [{"threshold": reach} for reach in (0, 126, 127, 299, 16_384)]
    assert docs.search(np.zeros((5, 1)), 17_000, per_query=each).counts.tolist() == [1, 127, 128, 300, 16_385]


def test_one_vector_or_none_keeps_its_shape(line):
    one = line.search([3.25, 0], k=2)
    assert (one.ids.tolist(), one.counts.shape, one.hits()) == (
        [3, 4],
        (),
        [Hit(3, 0.25, None), Hit(4, 0.75, None)],
    )
    with pytest.raises(ValueError, match="2 queries"):
        line.search([[3.25, 0], [0, 0]]).hits()
    assert line.search([0, 0], k=11).ids.tolist() == [*range(10), NO_ID]
    assert line.search(np.zeros((0, 2)), k=3, with_payload=True).ids.shape == (0, 3)


@pytest.mark.parametrize("dtype", ["<f2", ">f2", ">f4", "f8", "i1", "u8"])
def test_any_layout_of_numbers_gives_the_same_hits(line, dtype):
    queries = np.asfortranarray([[1, 7, 0], [0, 0, 0], [8, 7, 0]], dtype)[::2, ::2]
    assert line.search(queries, k=1).ids.tolist() == [[1], [8]]


def test_options_apply_to_all_queries_or_to_each(line):
    options = {"k": 2, "offset": 1, "filter": key_is("even", True), "exclude": np.array([2, 99])}
    assert line.search([[0, 0]], **options).ids.tolist() == [[4, 6]]
    each = [{}, {"k": 3, "filter": None}, {"exclude": [], "offset": 0}]
    result = line.search(np.zeros((3, 2)), **options, per_query=each)
    assert result.ids.tolist() == [[4, 6, NO_ID], [1, 3, 4], [0, 2, NO_ID]]
    with pytest.raises(ValueError, match="no option 'fliter'"):
        line.search([[0, 0]], per_query=[{"fliter": {}}])
    with pytest.raises(ValueError, match="2 entries for 1 queries"):
        line.search([[0, 0]], per_query=[{}, {}])
    with refused(truenear.InvalidRequestError, "invalid_filter", "query 4999"):
        line.search(np.zeros((5000, 2)), per_query=[{}] * 4999 + [{"filter": {"mist": []}}])


def test_like_pools_stored_vectors_and_leaves_them_out(line):
    assert line.search_like([2, 3, 7], k=1).ids.tolist() == [4]
    assert line.search_like(9, k=1).ids.tolist() == [8]
    result = line.search_like([[0, 8], [1], [77]], 1, weights=[[1, 3], [1], [1]], on_error="keep")
    assert result.ids.tolist() == [[6], [0], [NO_ID]] and result.errors[2].code == "point_not_found"
    result = line.search_like(
        np.array([[2, 3], [2, 77]]), 1, mode="sum", missing="skip", per_query=[{}, {"exclude": 1}]
    )
    assert result.ids.tolist() == [[5], [3]]


def test_bags_pool_in_every_form(line):
    assert line.pool([1, 2]).tolist() == [1.5, 0]
    assert line.pool([[1, 2], [], [4]], mode="sum").tolist() == [[3, 0], [0, 0], [4, 0]]
    assert line.pool([1, 2, 4], lengths=[2, 1], weights=[3, 1, 2]).tolist() == [[1.25, 0], [4, 0]]
    assert_array_equal(
        line.pool([[1, 2], [3, 99]], mode="concat", missing="skip"), [[1, 0, 2, 0], [3, 0, np.nan, np.nan]]
    )
    bags = np.random.default_rng(0).integers(10, size=(9000, 3))
    assert_array_equal(line.pool(bags, weights=bags, mode="sum")[:, 0], (bags * bags).sum(1))
    assert line.pool(np.full((2, 200), 3), mode="sum").tolist() == [[600, 0]] * 2
    with refused(truenear.NotFoundError, "point_not_found", "99"):
        line.pool([[99]])
    for wrong in (
        {"lengths": [1]},
        {"lengths": [3, -1]},
        {"weights": [1]},
        {"weights": [[1], [2]]},
        {"mode": "max"},
    ):
        with pytest.raises(ValueError, match=next(iter(wrong))):
            line.pool([1, 2], **wrong)


def test_bad_searches_are_refused_with_their_cause(line):
    with refused(truenear.InvalidRequestError, "dimension_mismatch", f"3 values; `{line.name}` expects 2"):
        line.search([[1, 2, 3]])
    for k in 0, 2**32 - 1:
        with pytest.raises(truenear.InvalidRequestError, match="`k`"):
            line.search([[1, 2]], k=k)
    with refused(truenear.QueryError, "invalid_vector"):
        line.search([[1e300, 0]])
    for queries in np.zeros((1, 1, 2)), [], 3, [["a", "b"]], [[1j, 0]]:
        with pytest.raises((TypeError, ValueError), match="queries"):
            line.search(queries)


def test_every_kind_of_search_explains_itself_only_when_asked(line):
    assert line.search([0, 0]).explain is None
    even = {"k": 2, "filter": key_is("even", True), "explain": True}
    for result in (
        line.search([0, 0], **even),
        line.search([0, 0], diversity=0, candidates=2, **even),
        line.search_like([1], **even),
    ):
        plan, dense, *_, fetch = steps = result.explain.steps
        assert (plan.name, plan.kept, plan.search, fetch.name, fetch.kept) == ("plan", None, None, "fetch", 2)
        passes = [(it.name, it.kept) for it in dense.search.passes]
        assert (dense.search.rows, passes[0], passes[-1]) == (10, ("filter", 5), ("rescore", 2))
        assert result.explain.seconds == pytest.approx(sum(step.seconds for step in steps))
