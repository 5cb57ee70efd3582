"""Parquet's types, codecs and encodings as Arrow writes them, and files that misstate their sizes."""

import datetime
import decimal
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from file_commands import VECTORS
from running import run

SMALL_PAGES = {"use_dictionary": False, "data_page_size": 50, "write_batch_size": 5}
DELTAS = ["DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"]
LEAF = b"\x15\x02\x25\x00\x18\x01x\0"
# A child's peak includes its parent's at the time of the fork, so a small process stands between.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> (20 if sys.platform == "darwin" else 10))
"""


def varint(value, length):
    return bytes(value >> 7 * at & 0x7F | (0x80 if at + 1 < length else 0) for at in range(length))


def import_with_peak(docs):
    command = [sys.executable, "-c", PEAK, *docs.command("import", "a.parquet")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    return done.stdout + done.stderr, int(done.stdout.split()[-1])


def assert_refused_in_little_memory(docs, words, mib=150):
    output, peak = import_with_peak(docs)
    assert words in output and peak < mib, output[:1000]


def group(children, name=b"g"):
    """A required group, as an element of a footer's schema."""
    return b"\x35\x00\x18" + varint(len(name), 4) + name + b"\x15" + varint(2 * children, 5) + b"\0"


def schema_and_no_rows(runs):
    elements = b"".join(element * count for element, count in runs)
    return b"\x19\xfc" + varint(sum(count for _, count in runs), 4) + elements + b"\x16\x00\x19\x0c"


def write_footer(fields):
    Path("a.parquet").write_bytes(
        b"PAR1" + fields + b"\0" + (len(fields) + 1).to_bytes(4, "little") + b"PAR1"
    )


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


def test_parquet_columns_of_any_shape_become_the_payload(docs):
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
    pq.write_table(pa.table(columns | {"embedding": [[1.0]] * 3, "image": [b"x"] * 3}), "a.parquet")
    docs.do("import", "a.parquet", "--skip-column=image")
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


@pytest.mark.parametrize("codec", ["gzip", "brotli", "zstd", "snappy", "lz4"])
def test_a_page_that_unpacks_past_its_header_is_refused(docs, codec):
    size = 200 << 20
    write_text([bytes(size)], "PLAIN", compression=codec, write_statistics=False)
    file = bytearray(Path("a.parquet").read_bytes())
    # After the magic come the page's type and then its size, as a zigzag varint.
    assert file[4] == file[6] == 0x15 and file[8:11] == varint(2 * size, 5)[1:4] and file[11] < 0x80
    file[7:12] = varint(2 * 1000, 5)
    Path("a.parquet").write_bytes(file)
    assert_refused_in_little_memory(docs, "a.parquet")


@pytest.mark.parametrize(("encoding", "run_at"), [(DELTAS[0], 0), (DELTAS[1], 0), (DELTAS[1], 1)])
def test_a_page_that_claims_too_many_lengths_is_refused(docs, encoding, run_at):
    write_text([f"text {n}" for n in range(99)], encoding, compression="none")
    # A run starts with 128 values to a block, 4 miniblocks and its count.
    header = b"\x80\x01\x04" + varint(99, 1)
    file = bytearray(Path("a.parquet").read_bytes())
    at = [at for at in range(len(file)) if file.startswith(header, at)][run_at] + 3
    file[at : at + 5] = varint(1 << 28, 5)
    Path("a.parquet").write_bytes(file)
    assert_refused_in_little_memory(docs, "320 MiB")


def test_a_row_of_shared_prefixes_is_refused_before_it_is_spelt_out(docs):
    write_text([[bytes(1 << 20)] * 330], DELTAS[1], "text.list.element", write_statistics=False)
    assert_refused_in_little_memory(docs, "320 MiB")


def test_small_rows_of_shared_prefixes_are_read_whatever_their_sum(docs):
    column = pa.array([["x" * 17_000]]).take([0] * 20_000)
    write_text(column, DELTAS[1], "text.list.element", write_statistics=False)
    docs.do("import", "a.parquet", "--skip-rows=19998")
    assert docs.column("payload") == [{"text": ["x" * 17_000]}] * 2


def test_long_delta_encoded_values_count_against_the_memory(docs):
    write_text([bytes(110 << 20)], DELTAS[1], compression="zstd", write_statistics=False)
    assert_refused_in_little_memory(docs, "320 MiB", mib=200)


def test_a_long_value_is_a_bad_row_before_it_is_copied(docs):
    write_text(["\0" * (50 << 20)], "PLAIN", compression="zstd", write_statistics=False)
    assert_refused_in_little_memory(docs, f"row 1: in column `text`, the payload has {50 << 20} bytes")


def test_the_rows_of_all_columns_share_the_memory(docs):
    row = pa.ListArray.from_arrays([0, 15_000_000], np.zeros(15_000_000, np.int64))
    pq.write_table(pa.table({"vector": [[1.0]], "a": row, "b": row, "c": row}), "a.parquet")
    assert_refused_in_little_memory(docs, "320 MiB", mib=300)


def test_a_dictionary_of_numbers_counts_by_its_entries(docs):
    count = 6_000_000
    table = pa.table({"a": np.arange(count), "vector": np.ones(count, np.float32)})
    pq.write_table(table, "a.parquet", dictionary_pagesize_limit=1 << 30, row_group_size=count)
    file = Path("a.parquet").read_bytes()
    at = file.index(varint(2 * count, 4), 4, 40)
    Path("a.parquet").write_bytes(file[:at] + varint(2 * 8 * count, 4) + file[at + 4 :])
    assert_refused_in_little_memory(docs, "320 MiB")


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        ([(group(1), 100_000), (LEAF, 1)], "nested 100000 levels deep; the limit is 128"),
        ([(group(2_000_000), 1), (LEAF, 2_000_000)], "its footer would take more than 320 MiB"),
        ([(group(1), 1), (group(999, b"n" * 10**6), 1), (LEAF, 999)], "its footer would take more than"),
        ([(group(2**31 - 1), 1), (LEAF, 1)], "its footer would take more than"),
        ([(b"\x9c" * 100_000, 1)], "its footer is damaged"),
    ],
    ids=["deep", "wide", "long paths", "false count", "deep structs"],
)
def test_a_footer_is_measured_before_it_is_decoded(docs, runs, words):
    write_footer(b"\x15\x02" + schema_and_no_rows(runs))
    assert_refused_in_little_memory(docs, words)


def test_a_field_of_the_wrong_type_hides_nothing(docs):
    hidden = schema_and_no_rows([(group(1), 100_000), (LEAF, 1)])
    # The version, as text. Its length reads as a number, and its contents as the next fields.
    write_footer(b"\x18" + varint(len(hidden), 4) + hidden)
    assert_refused_in_little_memory(docs, "its footer is damaged")


@pytest.mark.parametrize(("levels", "words"), [(128, "row 1: the payload nests"), (129, "the limit is 128")])
def test_a_column_is_read_up_to_the_deepest_level(docs, levels, words):
    value = 7
    for _ in range(levels - 1):
        value = {"a": value}
    pq.write_table(pa.table({"vector": [[1.0]], "a": [value]}), "a.parquet", store_schema=False)
    assert words in docs.refuses("import", "a.parquet")


def test_each_open_column_counts_against_the_memory(docs):
    def write(columns):
        table = pa.table({"vector": [[1.0]] * 40} | {f"c{n}": np.arange(40) % 3 for n in range(columns)})
        pq.write_table(table, "a.parquet", compression="zstd", store_schema=False)

    write(8000)
    output, peak = import_with_peak(docs)
    assert "imported 40 points" in output and peak < 150, output
    write(40_000)
    assert_refused_in_little_memory(docs, "320 MiB", mib=400)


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
    docs.do("import", *Path("set").rglob("*.parquet"))
    assert docs.column("payload") == payloads


def test_an_infinity_that_becomes_null_is_noted(docs):
    columns = {"x": [1.5, float("-inf")], "xs": [[], [float("inf")]], "words": [["Infinity"]] * 2}
    pq.write_table(pa.table({"vector": [[1]] * 2, **columns}), "a.parquet")
    assert "the first is in row 2" in run(*docs.command("import", "a.parquet")).stderr
    assert docs.column("payload")[1] == {"x": None, "xs": [None], "words": ["Infinity"]}


def test_a_column_of_whole_payloads_stays_whole_in_a_partition(docs):
    texts = ['{"a":1}', '{"lang":"de"}', None, "plain"]
    table = pa.table({"id": range(4), "vector": [[1]] * 4, "payload": texts, "lang": ["en"] * 4})
    pq.write_to_dataset(table, "set", partition_cols=["lang"])
    docs.do("import", *Path("set").rglob("*.parquet"))
    en = {"lang": "en"}
    assert docs.column("payload") == [{"a": 1, **en}, {"lang": "de"}, en, {"payload": "plain", **en}]


def test_a_vector_of_bytes_gets_a_note(docs):
    pq.write_table(pa.table({"vector": pa.array([[0, 56]], pa.list_(pa.uint8()))}), "a.parquet")
    assert "column `vector` holds bytes" in run(*docs.command("import", "a.parquet")).stderr
