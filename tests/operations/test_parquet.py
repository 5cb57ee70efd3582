"""Parquet's types, codecs and encodings as Arrow writes them, and Arrow's own files."""

import datetime
import decimal
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from file_commands import VECTORS, Collection
from pyarrow.feather import write_feather
from running import run

SMALL_PAGES = {"use_dictionary": False, "data_page_size": 50, "write_batch_size": 5}
DELTAS = ["DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"]


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


def write_text(column, encoding, leaf="text", **options):
    table = pa.table({"text": column, "vector": [[1.0]] * len(column)})
    pq.write_table(table, "a.parquet", use_dictionary=False, column_encoding={leaf: encoding}, **options)
    assert encoding in pq.read_metadata("a.parquet").row_group(0).column(0).encodings


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (pa.list_(pa.float32()), {"compression": "snappy", "row_group_size": 7}),
        (pa.large_list(pa.float64()), {"compression": "zstd", "data_page_version": "2.0"}),
        (pa.list_(pa.float32(), 6), {"compression": "gzip", "data_page_size": 9, "write_batch_size": 5}),
        (pa.list_(pa.float64(), 6), {"compression": "brotli", "use_compliant_nested_type": False}),
        (pa.list_(pa.float32()), {"compression": "brotli", "data_page_version": "2.0"}),
        (pa.list_(pa.float16()), {"compression": "lz4", "write_page_checksum": True}),
        (pa.list_(pa.float32()), SMALL_PAGES),
        (pa.list_(pa.float32()), SMALL_PAGES | {"data_page_version": "2.0"}),
        (pa.list_(pa.float32()), SMALL_PAGES | {"use_byte_stream_split": True}),
    ],
)
def test_parquet_in_each_list_type_and_codec(docs, kind, options):
    vectors = VECTORS.astype(np.float16)
    column = pa.array(list(vectors.astype(kind.value_type.to_pandas_dtype())), kind)
    pq.write_table(pa.table({"id": np.arange(40.0), "vector": column}), "a.parquet", **options)
    docs.do("import", "a.parquet")
    assert docs.column("id") == list(range(40))
    assert np.array_equal(docs.matrix(), vectors)


@pytest.mark.parametrize("write", [pq.write_table, write_feather, write_stream])
def test_columns_of_any_shape_become_the_payload(docs, write):
    nested = {
        "tags": [["a", None], [], None],
        "grid": [[[1, 2], [], None, [3]], [[]], None],
        "meta": [{"n": 1, "of": [{"x": 0.5, "y": ["p", "q"]}, None]}, {"n": None, "of": []}, None],
    }
    moment = datetime.datetime(2024, 1, 31, 12, 30, 1, 500_000, datetime.UTC)
    typed = {
        "map": (pa.array([[(1, "a"), (2, None)]], pa.map_(pa.int8(), pa.string())), {"1": "a", "2": None}),
        "at": (pa.array([moment], pa.timestamp("ns", "Asia/Tokyo")), "2024-01-31T12:30:01.500Z"),
        "day": (pa.array([datetime.date(1969, 12, 31)]), "1969-12-31"),
        "time": (pa.array([datetime.time(1, 2, 3)]), "01:02:03"),
        "sum": (pa.array([decimal.Decimal("-0.05")]), -0.05),
        "big": (pa.array([2**32 - 1], pa.uint32()), 2**32 - 1),
        "nan": (pa.array([float("nan")]), None),
        "kind": (pa.array(["k"]).dictionary_encode(), "k"),
        "blob": (pa.array([b"\xff\x00"]), "/wA="),
        "uuid": (pa.array([uuid.UUID(int=255).bytes], pa.uuid()), str(uuid.UUID(int=255))),
        "json": (pa.array(['{"a": [1]}'], pa.json_()), {"a": [1]}),
        "none": (pa.array([None]), None),
    }
    columns = nested | {name: array.take([0, 0, 0]) for name, (array, _) in typed.items()}
    write(pa.table(columns | {"embedding": [[1.0]] * 3, "image": [b"x"] * 3}), "a")
    docs.do("import", "a", "--skip-column=image")
    fixed = {name: value for name, (_, value) in typed.items()}
    assert docs.column("payload") == [{key: nested[key][at] for key in nested} | fixed for at in range(3)]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("encoding", DELTAS)
def test_delta_encoded_text(docs, encoding, version):
    texts = [None] * 200 + [None if n % 7 == 0 else "ab" * (n * n % 50) + str(n) for n in range(700)]
    pages = {"data_page_version": version, "max_rows_per_page": 200, "compression": "gzip"}
    lists = [[text] * (n % 3) for n, text in enumerate(texts)]
    for column, leaf in (texts, "text"), (lists, "text.list.element"):
        write_text(column, encoding, leaf, **pages)
        docs.do("import", "a.parquet", "--first-id=0")
        assert docs.column("payload") == [{"text": value} for value in column]
        docs.ask("DELETE")


def test_small_rows_of_shared_prefixes_are_read_whatever_their_sum(docs):
    column = pa.array([["x" * 17_000]]).take([0] * 20_000)
    write_text(column, DELTAS[1], "text.list.element", write_statistics=False)
    docs.do("import", "a.parquet", "--skip-rows=19998")
    assert docs.column("payload") == [{"text": ["x" * 17_000]}] * 2


def test_damaged_parquet_gives_one_error_and_no_panic(docs, tmp_path):
    table = pa.table({"vector": list(VECTORS[:4]), "tags": [["a", "b"]] * 4})
    pq.write_table(table, "a.parquet", compression="none")
    whole, rng, errors = (tmp_path / "a.parquet").read_bytes(), np.random.default_rng(2), 0
    for _ in range(60):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(4, 400, 3)] = rng.integers(0, 256, 3)
        damaged.tofile("b.parquet")
        done = run(*docs.command("import", "b.parquet"))
        assert done.returncode in (0, 1) and "panicked" not in done.stderr, done.stderr
        errors += "b.parquet" in done.stderr
    assert 10 < errors < 60


@pytest.mark.parametrize("ids", [range(1, 4), range(0, 3), range(2**40, 2**40 + 25, 10), range(9, 0, -4)])
def test_an_index_that_pandas_keeps_in_the_footer_gives_the_ids(docs, ids):
    frame = pd.DataFrame({"vector": [[1], [2], [3]]}, pd.RangeIndex(ids, name="ID"))
    frame.to_parquet("a.parquet", row_group_size=2)
    assert pq.read_schema("a.parquet").names == ["vector"]
    docs.do("import", "a.parquet")
    assert "3 replaced" in docs.do("import", "a.parquet")
    assert dict(zip(docs.column("id"), docs.column("vector"), strict=True)) == dict(frame.vector)


@pytest.mark.parametrize(
    ("name", "start", "options", "points"),
    [
        (None, 0, [], {0: {}, 1: {}}),
        (None, 5, [], {0: {"__index_level_0__": 5}, 1: {"__index_level_0__": 6}}),
        (None, 5, ["--id-column=__index_level_0__"], {5: {}, 6: {}}),
        ("year", 2000, [], {0: {"year": 2000}, 1: {"year": 2001}}),
        ("key", 7, ["--id-column=key"], {7: {}, 8: {}}),
        ("id", -1, ["--text-column=id"], {"-1": {}, "0": {}}),
    ],
)
def test_a_range_index_is_read_like_a_stored_one(docs, name, start, options, points):
    pd.DataFrame({"vector": [[1], [2]]}, pd.RangeIndex(start, start + 2, name=name)).to_parquet("a.parquet")
    docs.do("import", "a.parquet", *options)
    assert {point["id"]: point["payload"] for point in docs.points()} == points


def test_a_range_index_that_does_not_fit_the_rows_is_refused(docs):
    chunk = pa.Table.from_pandas(pd.DataFrame({"vector": [[1], [2]]}, pd.RangeIndex(1, 3, name="id")))
    pq.write_table(pa.concat_tables([chunk, chunk]), "a.parquet")
    assert "index `id` for another number of rows" in docs.refuses("import", "a.parquet")
    assert "ids 0 to 3" in docs.do("import", "a.parquet", "--skip-column=id")


def test_columns_that_partitioning_moved_into_folder_names_reach_the_payload(docs):
    payloads = [{"lang": "a/b=c", "year": 2024}, {"lang": "007", "year": None}]
    table = pa.Table.from_pylist([{"id": n, "vector": [1], **payloads[n]} for n in range(2)])
    pq.write_to_dataset(table, "set", partition_cols=["lang", "year"])
    docs.do("import", "set")
    assert docs.column("payload") == payloads


def test_an_infinity_that_becomes_null_is_noted(docs):
    columns = {"x": [1.5, float("-inf")], "xs": [[], [float("inf")]], "words": [["Infinity"]] * 2}
    pq.write_table(pa.table({"vector": [[1]] * 2, **columns}), "a.parquet")
    assert "infinities become null" in run(*docs.command("import", "a.parquet")).stderr
    assert docs.column("payload")[1] == {"x": None, "xs": [None], "words": ["Infinity"]}


def test_a_column_of_whole_payloads_stays_whole_in_a_partition(docs):
    texts = ['{"a":1}', '{"lang":"de"}', None, "plain"]
    table = pa.table({"id": range(4), "vector": [[1]] * 4, "payload": texts, "lang": ["en"] * 4})
    pq.write_to_dataset(table, "set", partition_cols=["lang"])
    docs.do("import", *Path("set").rglob("*.parquet"))
    en = {"lang": "en"}
    assert docs.column("payload") == [{"a": 1, **en}, {"lang": "de"}, en, {"payload": "plain", **en}]


def test_spark_s_old_timestamps_keep_any_year(docs):
    last = pa.array([[datetime.datetime(9999, 12, 31, tzinfo=datetime.UTC)]])
    pq.write_table(pa.table({"vector": [[1]], "at": last}), "a.parquet", use_deprecated_int96_timestamps=True)
    docs.do("import", "a.parquet")
    assert docs.column("payload") == [{"at": ["9999-12-31T00:00:00Z"]}]


def test_feather_keeps_pandas_index_across_batches(docs):
    frame = pd.DataFrame({"vector": [[n] for n in range(1, 2501)]}, pd.RangeIndex(5, 2505, name="id"))
    frame.to_feather("a.feather", chunksize=2000, compression="zstd")
    docs.do("import", "a.feather", "--skip-rows=1800")
    assert dict(zip(docs.column("id"), docs.column("vector"), strict=True)) == dict(frame.vector.iloc[1800:])


def test_an_export_can_give_payload_keys_columns_of_their_own(docs):
    payloads = [
        {"n": 1, "x": 0.5, "ok": True, "t": "a", "tags": ["p"], "any": {"k": 1}, "id": "own"},
        {"n": None, "x": 2.5, "tags": [], "any": "text"},
        {},
    ]
    docs.ask("PUT", "", {"dimension": 1, "metric": "dot"})
    docs.ask(
        "PUT", "/points", {"points": [{"id": n, "vector": [n], "payload": payloads[n]} for n in range(3)]}
    )
    docs.do("export", "a.parquet", "--payload-columns")
    table = pq.read_table("a.parquet")
    types = [table[name].type for name in ("n", "x", "ok", "t", "tags")]
    assert types == [pa.int64(), pa.float64(), pa.bool_(), pa.string(), pa.list_(pa.string())]
    assert table["payload"].to_pylist() == ['{"id":"own"}', '{"n":null}', "{}"]
    copy = Collection(docs.server)
    copy.do("import", "a.parquet")
    assert copy.points() == docs.points()
