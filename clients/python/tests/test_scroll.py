import asyncio

import pytest
from servers import WRITER, key_is

import truenear
from truenear import Field, SparseField


@pytest.fixture
def docs(server, name):
    """Points 0 to 9 have a default vector, and "x" has the others."""
    with server.client() as client:
        fields = {"fields": {"image": Field(1, "dot")}, "sparse": {"words": SparseField()}}
        docs = client.create_collection(name, 1, "l2", **fields)
        docs.upsert(range(10), [[n] for n in range(10)], [{"n": n, "even": n % 2 == 0} for n in range(10)])
        docs.upsert(["x"], {"image": [[5]]}, sparse={"words": [{3: 1}]})
        yield docs


def test_a_page_gives_its_own_points_and_no_more(docs):
    assert [(point.id, point.payload["n"], point.vector) for point in docs.scroll(limit=2)] == [
        (0, 0, None),
        (1, 1, None),
    ]
    nine, x = docs.get([9, "x"], with_payload=False)
    assert (nine.vector.tolist(), nine.named_vectors, nine.sparse, nine.payload) == ([9], {}, {}, None)
    assert (x.vector, x.named_vectors["image"].tolist(), x.sparse) == (None, [5], {"words": {3: 1}})


def test_a_whole_scroll_gives_every_point_once(docs):
    everything = docs.scroll_all(page_size=4, with_vector=True)
    assert [len(page) for page in everything.pages()] == [4, 4, 3]
    assert [point.id for point in everything] == everything.collect().ids.tolist() == [*range(10), "x"]
    assert everything.collect().sparse == {"words": [None] * 10 + [{3: 1}]}
    odd = docs.scroll_all(filter=key_is("even", False), order_by="n", descending=True, page_size=1)
    assert [point.id for point in odd] == [9, 7, 5, 3, 1]
    assert list(docs.scroll_all(filter=key_is("n", -1))) == []


def test_pages_are_fetched_as_they_are_needed(docs):
    points = iter(docs.scroll_all(page_size=4))
    assert next(points).id == 0
    docs.delete(range(9))
    assert [point.id for point in points] == [1, 2, 3, 9, "x"]


def test_the_async_scroll_does_the_same(docs, server):
    async def read():
        async with truenear.AsyncClient(server.address, api_key=WRITER) as client:
            scroll = client.collection(docs.name).scroll_all(filter=key_is("even", True), page_size=2)
            return [
                [point.id async for point in scroll],
                [id async for page in scroll.pages() for id in page.ids],
                (await scroll.collect()).ids.tolist(),
            ]

    assert asyncio.run(read()) == [[0, 2, 4, 6, 8]] * 3
