"""The manual's recipes for moving a collection over, run as they are written."""

import re
from pathlib import Path

import pytest
import qdrant_client
from qdrant_client import models as m

MANUAL = (Path(__file__).parents[2] / "docs/qdrant.md").read_text()
WHOLE, POINTS_ALONE = re.findall(r"```python\n(.*?)```", MANUAL.split("## Moving")[1], re.DOTALL)
VECTORS = {"text": m.VectorParams(size=3, distance="Euclid")}
SPARSE = {"words": m.SparseVectorParams(modifier="idf")}


@pytest.fixture
def source():
    """The client's own in-memory Qdrant."""
    source = qdrant_client.QdrantClient(":memory:")
    source.create_collection("docs", VECTORS, SPARSE)
    points = [
        m.PointStruct(
            id=n,
            vector={"text": [n, 1, 0.5], "words": m.SparseVector(indices=[n % 7], values=[2])},
            payload={"n": n},
        )
        for n in range(1100)
    ]
    source.upsert("docs", points)
    return source


def contents(client):
    params = client.get_collection("docs").config.params
    return params.vectors, params.sparse_vectors, client.scroll("docs", limit=2000, with_vectors=True)


def test_a_whole_collection_moves(source, start_server, transport, monkeypatch):
    with start_server() as server:
        clients = {"http://qdrant:6333": source, "http://truenear:6333": server.client(transport)}
        monkeypatch.setattr(qdrant_client, "QdrantClient", clients.__getitem__)
        exec(WHOLE, {})
        assert contents(server.client(transport)) == contents(source)


def test_its_points_move_alone(source, start_server):
    with start_server() as server:
        truenear = server.client("rest")
        truenear.create_collection("docs", VECTORS, SPARSE)
        exec(POINTS_ALONE, {"qdrant": source, "truenear": truenear})
        assert contents(truenear) == contents(source)
