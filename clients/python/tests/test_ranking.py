import numpy as np
import pytest
from numpy.testing import assert_allclose
from servers import key_is, refused

import truenear
from truenear import Group, Hit, SparseField

WORDS = [{1: 1.0}, {1: 2.0, 2: 1.0}, None, {2: 4.0}]
PAYLOADS = [
    {"doc": "a", "year": 2001, "text": "red fox"},
    {"doc": "a", "year": 2003, "text": "red red wine"},
    {"doc": "b", "year": 2003, "text": "grey wolf"},
    {"doc": "c", "year": 2002, "text": "a fox among many other animals"},
]


@pytest.fixture
def docs(client, name):
    """Under l2, points 0 to 3 lie at [id, 0]."""
    collection = client.create_collection(name, 2, "l2", sparse={"words": SparseField()})
    collection.upsert(range(4), [[n, 0] for n in range(4)], PAYLOADS, sparse={"words": WORDS})
    return collection


def ids(result):
    return [hit.id for hit in result.hits()]


def test_sparse_vectors_are_written_read_and_searched(docs):
    assert docs.info().sparse == {"words": SparseField(idf=False)}
    assert docs.get(range(4)).sparse == {"words": WORDS}
    docs.update_vectors([2], sparse={"words": [{"indices": np.array([9, 2]), "values": [0.5, 3]}]})
    found = docs.search(sparse={2: 2}, k=4, with_vector=True)
    assert found.hits() == [Hit(3, 8, None), Hit(2, 6, None), Hit(1, 2, None)]
    assert found.sparse["words"].tolist() == [{2: 4}, {2: 3, 9: 0.5}, {1: 2, 2: 1}, None]
    assert docs.search(sparse=[{1: 1}, {9: 1}], k=1).ids.tolist() == [[1], [2]]
    for bad in {-1: 1}, {1.5: 1}, {2**32: 1}:
        with pytest.raises(ValueError, match="integers"):
            docs.search(sparse=bad)


def test_the_rows_of_a_scipy_matrix_are_sparse_vectors(docs):
    scipy = pytest.importorskip("scipy.sparse")
    docs.upsert([7, 8], None, sparse={"words": scipy.coo_matrix([[0, 0, 5], [6, 0, 0]])})
    assert docs.get([7, 8]).sparse == {"words": [{2: 5}, {0: 6}]}


def test_rankings_are_fused_for_one_query_or_many(docs):
    found = docs.search([0, 0], sparse={2: 1}, k=2)
    assert ids(found) == [1, 3]
    assert_allclose(found.scores, [2 / 62, 1 / 64 + 1 / 61], rtol=1e-6)
    many = docs.search([[0, 0]] * 300, sparse=[{2: 1}, {7: 1}] * 150, k=1, filter=key_is("doc", "a"))
    assert many.ids.tolist() == [[1], [0]] * 150
    with pytest.raises(ValueError, match="as many of each"):
        docs.search([[0, 0]] * 2, sparse=[{2: 1}] * 3)
    with pytest.raises(TypeError, match="'txet'"):
        docs.search([0, 0], txet="fox")


def test_a_hybrid_search_is_a_vector_a_text_and_a_filter(docs):
    assert ids(docs.search(text="Fox")) == [0, 3]
    assert ids(docs.search([3, 0], text="red", filter=key_is("year", 2003))) == [1, 2]
    assert docs.search([[0, 0]] * 2, k=1, text=["wolf", "wine"]).ids.tolist() == [[2], [1]]
    assert ids(docs.search(text="c", text_key="doc")) == [3]
    everywhere, in_a = (docs.search(text="red", corpus=it).scores[0] for it in (None, key_is("doc", "a")))
    assert in_a < everywhere / 2
    assert [group.value for group in docs.search_groups(text="red fox", group_by="doc")] == ["a", "c"]


def test_texts_become_sparse_vectors(client, name):
    docs = client.create_collection(name, sparse={"words": SparseField(idf=True)})
    exact = {"text": "running", "options": {"language": "none"}}
    docs.upsert(range(3), None, sparse={"words": ["She runs", "walking", exact]})
    assert (ids(docs.search(sparse="running")), ids(docs.search(sparse=exact))) == ([0], [2])


def test_a_payload_index_says_how_text_is_read(docs):
    docs.create_payload_index("text", "text", text={"stemmer": "english"})
    docs.create_payload_index("doc", "keyword", is_tenant=True)
    keyword, text = docs.list_payload_indexes()
    assert (keyword, text.text["tokenizer"]) == (truenear.PayloadIndex("doc", "keyword", True, None), "word")
    assert ids(docs.search(text="foxes")) == [0, 3]
    docs.delete_payload_index("text")
    assert (ids(docs.search(text="foxes")), docs.list_payload_indexes()) == ([], [keyword])
    with refused(truenear.InvalidRequestError, "invalid_request", "`kind`"):
        docs.create_payload_index("text", "words")


def test_stages_examples_and_diversity(docs):
    assert ids(docs.search([0, 0], prefetch=[{"sparse": {2: 1}, "k": 2}])) == [1, 3]
    both = [{"vector": [3, 0], "k": 1}, {"like": {"ids": [0]}, "k": 1}]
    assert ids(docs.search(prefetch=both, weights=[1, 2], rrf_k=0)) == [1, 3]
    assert ids(docs.search(order_by="year", descending=True, k=3)) == [2, 1, 3]
    assert ids(docs.search(recommend={"positive": [np.uint64(1)], "negative": [[0.25, 0]]})) == [2, 3, 0]
    assert ids(docs.search([0, 0], k=2, diversity=0.9)) == [0, 3]


def test_groups_facets_and_payload_keys(docs):
    groups = docs.search_groups([0, 0], group_by="doc", k=2, with_payload=["year"])
    first = [Hit(0, 0, {"year": 2001}), Hit(1, 1, {"year": 2003})]
    assert groups == [Group("a", first), Group("b", [Hit(2, 2, {"year": 2003})])]
    assert docs.facet("year", limit=2) == [(2003, 2), (2001, 1)]
    assert docs.get([2], with_payload={"exclude": ["text", "year"]}).payloads == [{"doc": "b"}]
    assert docs.search([[3, 0]], k=1, with_payload=["doc"]).payloads.tolist() == [[{"doc": "c"}]]
    page = docs.scroll(order_by="year", limit=3, with_payload=[])
    assert (page.ids.tolist(), page.payloads) == ([0, 3, 1], [{}] * 3)
    assert docs.scroll(order_by="year", cursor=page.cursor).ids.tolist() == [2]


def test_replace_is_one_write(docs):
    done = docs.upsert([1, 9], [[1, 1], [9, 9]], [{"doc": "a"}] * 2, replace=key_is("doc", "a"))
    assert (done.count, done.deleted, docs.scroll().ids.tolist()) == (2, 1, [1, 2, 3, 9])
    assert docs.upsert([], None, replace=key_is("doc", "b")).deleted == 1
    with refused(truenear.InvalidRequestError, "invalid_request", "`replace` needs a condition"):
        docs.upsert([1], [[1, 1]], replace={})
    with pytest.raises(ValueError, match="one request"):
        docs.upsert(range(70), np.zeros((70, 1 << 18), np.float32), replace=key_is("doc", "a"))
    assert docs.count() == 3


def test_a_formula_scores_the_hits_of_rankings_or_of_prefetches(docs):
    newer = {"sum": [{"neg": "$score"}, {"mult": [2, {"key": "year", "range": {"gt": 2002}}]}]}
    assert docs.search([0, 0], formula=newer, k=2).hits() == [Hit(1, 1, None), Hit(0, 0, None)]
    assert ids(docs.search([0, 0], formula="$score", candidates=2)) == [1, 0]
    found = docs.search([0, 0], sparse={2: 1}, formula="$score[1]", defaults={"$score[1]": 2}, threshold=2)
    assert [(hit.id, hit.score) for hit in found.hits()] == [(3, 4), (0, 2), (2, 2)]
    assert ids(docs.search(prefetch=[{"text": "fox"}], formula="year")) == [3, 0]
    assert ids(docs.search([0, 0], sparse={2: 1}, fusion="dbsf", weights=[0, 1], k=2)) == [3, 1]
    with pytest.raises(truenear.QueryError, match="nothing under `price`"):
        docs.search([0, 0], formula="price")
