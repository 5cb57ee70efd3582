import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from servers import key_is, nearest, random_rows, refused

import truenear


def test_pairs_and_the_graph_equal_a_float64_comparison(client, name):
    vectors = random_rows(400, 8)
    docs = client.create_collection(name, 8, "cosine")
    docs.upsert(range(400), vectors)
    units = vectors / np.linalg.norm(vectors.astype(np.float64), axis=1, keepdims=True)
    scores, seen = units @ units.T, []
    pairs = docs.duplicates(0.8, on_progress=seen.append)
    expected = np.argwhere(np.triu(scores >= 0.8, 1)).tolist()
    assert len(expected) > 100 and sorted(np.stack([pairs.ids, pairs.others], 1).tolist()) == expected
    assert_allclose(pairs.scores, scores[pairs.ids, pairs.others], rtol=1e-6)
    assert (seen[-1].kind, seen[-1].duplicates) == ("duplicates", truenear.Duplicates(400, len(pairs), None))
    # More than one page.
    graph = docs.duplicates(k=200)
    assert_array_equal(graph.ids, np.repeat(range(400), 200))
    assert_array_equal(graph.others.reshape(400, 200)[:, :10], nearest(units, units, 11)[0][:, 1:])


def test_groups_follow_chains_within_a_filter_and_are_read_by_the_page(client, line):
    line.upsert(["x", "y"], [[50, 0], [50, 1]], [{"even": True}] * 2)
    assert len(line.duplicates(0.5)) == 0
    job = client.wait_for_job(line.start_duplicates(2, groups=True, filter=key_is("even", True)))
    assert job.duplicates == truenear.Duplicates(points=7, pairs=7, groups=2)
    first = client.get_pairs(job, limit=4)
    last = client.get_pairs(job, first.next)
    assert (first.ids.tolist(), first.others.tolist(), first.next) == ([0] * 4, [0, 2, 4, 6], 4)
    assert (last.ids.tolist(), last.others.tolist(), last.next) == ([0, "x", "x"], [8, "x", "y"], None)
    with refused(truenear.InvalidRequestError, "invalid_request", "`threshold` or `k`"):
        line.duplicates()
