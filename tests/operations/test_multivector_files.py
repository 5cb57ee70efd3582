"""Multivectors through `truenear import` and `truenear export`."""

import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from file_commands import VECTORS, Collection

IDS = [1, 2, 3, 4]
MULTIVECTORS = [VECTORS[start:end].tolist() for start, end in [(0, 1), (1, 4), (4, 6), (6, 40)]]


def write_lines(points):
    Path("a.jsonl").write_text("".join(json.dumps(point) + "\n" for point in points))


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
def test_lists_of_vectors_are_imported_as_multivectors(docs, name):
    write_lines({"id": id, "vector": it} for id, it in zip(IDS, MULTIVECTORS, strict=True))
    column = pa.array(MULTIVECTORS, pa.list_(pa.list_(pa.float32(), 6)))
    pq.write_table(pa.table({"id": IDS, "vector": column}), "a.parquet")
    pd.DataFrame({"id": IDS, "vector": MULTIVECTORS}).to_csv("a.csv", index=False)
    assert "6-d cosine f32 multivectors" in docs.do("import", name)
    assert pa.array(docs.column("vector"), column.type) == column


@pytest.mark.parametrize("name", ["b.jsonl", "b.parquet"])
def test_an_export_with_multivectors_reads_back_exactly(docs, name):
    tokens = [{"tokens": it} for it in MULTIVECTORS] + [{}]
    write_lines({"id": id, "vector": [id, 1], "vectors": it} for id, it in enumerate(tokens))
    docs.do("import", "a.jsonl")
    docs.do("export", name)
    copy = Collection(docs.server)
    copy.do("import", name)
    assert copy.points() == docs.points()
    assert [len(point.get("vectors", {}).get("tokens", [])) for point in copy.points()] == [1, 3, 2, 34, 0]
    assert "a multivector field" in docs.refuses("export", "b.npy", "--field=tokens")


@pytest.mark.parametrize(
    ("multi", "vector", "cause"),
    [
        (False, [[1, 2], [3, 4]], "a list of 2 vectors, but its field takes at most 1"),
        (True, [[1, 2]] * 4097, "a list of 4097 vectors, but its field takes at most 4096"),
        (True, [[1, 2], [3]], "vector 2 of the multivector has 1 values"),
        (True, [[1], [3]], "has 1 values, not 2"),
    ],
    ids=["dense", "long", "ragged", "narrow"],
)
def test_a_bad_multivector_is_traced_to_its_row(docs, multi, vector, cause):
    docs.ask("PUT", body={"dimension": 2, "metric": "dot", "multi": multi})
    write_lines([{"id": 1, "vector": [1, 2]}, {"id": 2, "vector": vector}])
    assert cause in docs.refuses("import", "a.jsonl")
    assert docs.column("id") == [1]
