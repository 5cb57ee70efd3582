"""DataFrames and Python's own types, in and out."""

import asyncio
import datetime as dt
import sys
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from servers import WRITER, key_is, random_rows

import truenear
from truenear import Field, SparseField

BIG = 2**53 + 1
NOON = dt.datetime(2024, 5, 1, 12, 0, tzinfo=dt.timezone(dt.timedelta(hours=2)))
VECTORS = random_rows(3, 2)
TABLE = pa.table(
    {
        "id": pa.array([BIG, 2**64 - 1, 0], pa.uint64()),
        "vector": pa.array(VECTORS.tolist(), pa.list_(pa.float32())),
        "text": ['a,"%s"\n', None, "é"],
        "100%": ["NaN", "null", ""],
        "n": [BIG, None, -1],
        "x": [0.1, float("nan"), None],
        "flag": [True, None, False],
        "kind": pa.array(["a", "b", None]).dictionary_encode(),
        "at": pa.array([NOON, None, NOON.replace(microsecond=500)], pa.timestamp("us", "Europe/Berlin")),
        "local": pa.array([1, None, 10**9], pa.timestamp("ns")),
        "day": [NOON.date(), None, None],
        "took": [dt.timedelta(seconds=90.5), None, dt.timedelta(days=-1)],
        "price": [Decimal("1.10"), None, Decimal("-2.00")],
        "tags": [["a", None], None, []],
        "place": [{"lat": float("nan"), "since": NOON}, None, {"lat": 1.5, "since": None}],
    }
)
COLUMNS = {
    "text": ['a,"%s"\n', None, "é"],
    "100%": ["NaN", "null", ""],
    "n": [BIG, None, -1],
    "x": [0.1, None, None],
    "flag": [True, None, False],
    "kind": ["a", "b", None],
    "at": ["2024-05-01T10:00:00Z", None, "2024-05-01T10:00:00.000500Z"],
    "local": ["1970-01-01T00:00:00.000000001", None, "1970-01-01T00:00:01"],
    "day": ["2024-05-01", None, None],
    "took": ["PT90.5S", None, "-PT86400S"],
    "price": [1.1, None, -2],
    "tags": [["a", None], None, []],
    "place": [{"lat": None, "since": "2024-05-01T10:00:00Z"}, None, {"lat": 1.5, "since": None}],
}
PAYLOADS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]


def to_pandas(table):
    """With NumPy's types where they hold the values, and an index that is not the position."""
    return table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get).set_axis(range(len(table), 0, -1))


LIBRARIES = {
    "arrow": lambda table: table,
    "arrow-in-chunks": lambda table: pa.concat_tables([table[:1], table[:0], table[1:]]),
    "arrow-batch": lambda table: table.to_batches()[0],
    "pandas": to_pandas,
    "pandas-on-arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
}
each_library = pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)


@pytest.fixture
def docs(server, name):
    with server.client() as client:
        yield client.create_collection(name, 2, "l2")


@each_library
def test_every_library_writes_the_same_points(client, name, convert):
    docs, frame = client.create_collection(name, 2, "l2"), convert(TABLE)
    docs.upsert(frame["id"], frame["vector"], convert(TABLE.select(list(COLUMNS))))
    points = docs.get(frame["id"])
    assert (points.ids.tolist(), points.payloads) == ([BIG, 2**64 - 1, 0], PAYLOADS)
    assert_array_equal(points.vectors, VECTORS)
    assert docs.search(frame["vector"], k=1).ids[:, 0].tolist() == [BIG, 2**64 - 1, 0]
    assert docs.count({"must": [{"key": "at", "range": {"gt": NOON}}]}) == 1
    assert docs.count({"must": [{"key": "local", "range": {"lt": dt.date(1971, 1, 1)}}]}) == 2


@each_library
def test_a_lone_cell_and_a_frame_without_rows(docs, convert):
    frame, empty = convert(TABLE), convert(TABLE)[:0]
    assert docs.upsert(empty["id"], empty["vector"], empty).count == 0
    id, vector, text = (next(iter(frame[name])) for name in ("text", "vector", "kind"))
    docs.upsert(id, vector, [{"text": text}])
    [hit] = docs.search(vector, filter=key_is("text", text)).hits()
    assert (hit.id, hit.score) == (COLUMNS["text"][0], 0)


def test_dicts_and_a_column_of_structs_give_what_a_frame_does(docs):
    table = TABLE.select(list(COLUMNS))
    for payloads in table.to_pylist(), to_pandas(table).to_dict("records"), table.to_struct_array():
        docs.upsert(range(3), VECTORS, payloads)
        assert docs.get(range(3)).payloads == PAYLOADS


def test_numpy_times_maps_and_missing_payloads(docs):
    times = np.array(["2024-05-01T10:00", "NaT"], "M8[ns]")
    first = {"times": times, "day": np.datetime64("2024-05-01"), "x": np.float32("nan"), 1: pd.NA}
    docs.upsert(range(2), VECTORS[:2], pd.Series([first, np.nan]))
    docs.upsert([2], VECTORS[2], pa.table({"m": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8()))}))
    docs.edit_payload([1], set={"x": float("nan"), "exact": Decimal(10**30)})
    assert docs.get(range(3)).payloads == [
        {"times": ["2024-05-01T10:00:00", None], "day": "2024-05-01", "x": None, "1": None},
        {"x": None, "exact": 10**30},
        {"m": {"a": 1}},
    ]
    assert docs.upsert(range(3), VECTORS, pd.DataFrame(index=range(3))).count == 3


def test_a_uuid_is_its_usual_text_everywhere(docs):
    ids = [uuid.UUID(int=n << 64) for n in range(3)]
    for given in ids, pd.Series(ids), pd.Index(ids), pa.array([id.bytes for id in ids], pa.uuid()):
        docs.upsert(given, VECTORS, [{"self": id} for id in ids])
        assert docs.scroll().ids.tolist() == list(map(str, ids))
    assert docs.get(ids[1]).payloads == [{"self": str(ids[1])}]
    assert docs.count(key_is("self", ids[1])) == 1
    assert docs.search_like([ids[0]], exclude=ids[1]).hits()[0].id == str(ids[2])
    assert docs.search(recommend={"positive": [ids[0]]}).counts == 2
    assert docs.delete([ids[0], 5]).count == 1


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[9, 9], *VECTORS.tolist()], pa.list_(pa.float32(), 2))[1:],
        pa.array([[9], *VECTORS.tolist()], pa.large_list(pa.float64()))[1:],
        pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS),
        pl.Series(VECTORS),
        pd.Series(VECTORS.tolist()),
        pd.DataFrame(VECTORS),
        pl.DataFrame(VECTORS),
    ],
    ids=lambda column: type(column).__name__,
)
def test_other_shapes_of_vector_column(docs, column):
    docs.upsert(pl.Series(["a", "b", "c"]), column)
    assert_array_equal(docs.get(["a", "b", "c"]).vectors, VECTORS)


@each_library
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": [1, 2, None]}, "row 2 of the ids is missing"),
        ({"id": ["a", None, "b"]}, "row 1 of the ids is missing"),
        ({"id": [1, -2, 3]}, "row 1 of the ids: .* not -2"),
        ({"id": [1.0, 2.0, 3.0]}, "row 0 of the ids: .* not 1.0"),
        ({"vector": [[1, 2], None, [1, 2]]}, "row 1 of `vectors` has no vector"),
        ({"vector": [[1, 2], [1], [1, 2, 3]]}, "row 1 of `vectors` has 1 components, and row 0 has 2"),
        ({"vector": ["[1, 2]"] * 3}, "row 0 of `vectors` is not a list of real numbers"),
        ({"x": [1, float("inf"), 2]}, "row 1 of `payloads`, key 'x': JSON cannot hold inf"),
        (
            {"x": [None, None, {"y": [b"z"]}]},
            r"row 2 of `payloads`, key 'x.y\[0\]': JSON cannot hold a bytes",
        ),
    ],
)
def test_a_fault_names_its_row_and_key_and_nothing_is_stored(docs, convert, change, message):
    table = pa.table({"id": [1, 2, 3], "vector": VECTORS.tolist(), "x": [0, 0, 0], **change})
    frame = convert(table)
    with pytest.raises((TypeError, ValueError), match=message):
        docs.upsert(frame["id"], frame["vector"], convert(table.select(["x"])))
    assert docs.count() == 0


def test_faults_in_dicts_in_names_and_far_down_a_frame(docs):
    circle = {}
    circle["again"] = circle
    for payloads, message in [
        ([{}, {"a": {"b": {1}}}], "row 1 of `payloads`, key 'a.b': JSON cannot hold a set"),
        ([{"a": "\ud800"}], "row 0 of `payloads`, key 'a': .*surrogate"),
        (pd.DataFrame({"a": ["", "\ud800"]}, dtype=object), "row 1 of `payloads`, key 'a': .*surrogate"),
        ([circle], "nested too deeply"),
        ([{}, 5], "row 1 of `payloads` must be a dict, not int"),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), '2 columns named "1"'),
        (pd.DataFrame({("a", "b"): [1]}), "names of the columns .* not tuple"),
        (pl.DataFrame({"x": [0.0] * 40_000 + [-np.inf]}), "row 40000 of `payloads`, key 'x'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            docs.upsert(range(len(payloads)), None, payloads)


@pytest.mark.parametrize("bound", [float("nan"), np.float32("nan"), pd.NaT, pd.NA])
def test_a_missing_bound_is_never_taken_for_no_bound(docs, bound):
    with pytest.raises(ValueError, match=r"`filter`, key 'must\[0\].range.lt'"):
        docs.delete(filter={"must": [{"key": "n", "range": {"gt": 0, "lt": bound}}]})


def test_hits_become_a_row_each_without_the_padding(line):
    found = line.search([[0, 0], [50, 0], [8.75, 0]], k=3, threshold=1, with_payload=True, with_vector=True)
    expected = {
        "query": [0, 0, 2, 2],
        "rank": [1, 2, 1, 2],
        "id": [0, 1, 9, 8],
        "score": [0, 1, 0.25, 0.75],
        "vector": [[0, 0], [1, 0], [9, 0], [8, 0]],
        "n": [0, 1, 9, 8],
        "even": [True, False, False, True],
    }
    assert list(found.to_arrow().to_pydict().items()) == list(expected.items())
    frame = found.to_pandas()
    assert frame.assign(vector=frame["vector"].map(list)).to_dict("list") == expected
    assert line.search([3, 0], k=1).to_arrow().to_pylist() == [{"query": 0, "rank": 1, "id": 3, "score": 0}]
    nothing = line.search([50, 0], threshold=1, with_payload=True)
    assert list(nothing.to_pandas()) == nothing.to_arrow().column_names == ["query", "rank", "id", "score"]
    assert len(line.get([]).to_pandas()) == len(line.get([]).to_arrow()) == 0


def test_no_value_is_changed_to_fit_a_column(docs):
    payloads = [
        {"id": "own", "payload.id": 1, "n": BIG, "mixed": True, "wide": BIG, "deep": {"a": ["b"]}, "f": 1},
        {"mixed": 1.5, "wide": 0.5, "deep": {"a": "cd"}, "f": 0.5, "place": {"a": [1]}, "huge": 2**64},
    ]
    docs.upsert([1, "1"], None, payloads)
    points = docs.scroll()
    assert points.to_arrow().to_pydict() == {
        "id": ["1", '"1"'],
        "payload.payload.id": ["own", None],
        "payload.id": [1, None],
        "n": [BIG, None],
        "mixed": ["true", "1.5"],
        "wide": [str(BIG), "0.5"],
        "deep": ['{"a":["b"]}', '{"a":"cd"}'],
        "f": [1.0, 0.5],
        "place": [None, {"a": [1]}],
        "huge": [None, str(2**64)],
    }
    frame = points.to_pandas()
    assert (frame["id"].tolist(), frame["wide"].tolist()) == ([1, "1"], [BIG, 0.5])
    assert (frame["n"].dtype, frame["n"][0], frame["mixed"][0] is True) == ("Int64", BIG, True)
    assert points.to_pandas(expand_payload=False)["payload"].tolist() == payloads
    assert points.to_arrow(expand_payload=False)["payload"][1].as_py().startswith('{"mixed":1.5,')
    docs.upsert(range(2000), None, [{str(n): n} for n in range(2000)])
    with pytest.raises(ValueError, match="expand_payload=False"):
        docs.scroll_all().to_pandas()


@pytest.mark.parametrize("method", ["to_arrow", "to_pandas"])
def test_a_table_of_points_can_be_written_back(client, name, method):
    definition = {"fields": {"image": Field(1, "dot")}, "sparse": {"words": SparseField()}}
    docs, copy = (client.create_collection(name + end, 2, "l2", **definition) for end in ("", "-copy"))
    docs.upsert(["a", "b", "c"], VECTORS, PAYLOADS, sparse={"words": [{7: 0.5}, None, {1: 1, 2: 2}]})
    docs.update_vectors("b", {"image": [[4]]})
    table = getattr(docs.scroll(with_vector=True), method)()
    images = table["vectors.image"]
    assert [row is None for row in (images.to_pylist() if method == "to_arrow" else images)] == [1, 0, 1]
    payloads = table.select(list(COLUMNS)) if method == "to_arrow" else table[list(COLUMNS)]
    copy.upsert(table["id"], table["vector"], payloads, sparse={"words": table["sparse.words"]})
    points = copy.scroll(with_vector=True)
    assert (points.payloads, points.sparse) == (PAYLOADS, {"words": [{7: 0.5}, None, {1: 1, 2: 2}]})
    assert_array_equal(points.vectors, VECTORS)


def test_a_whole_scroll_becomes_one_table(docs, server):
    docs.upsert([1, 2, 3], VECTORS, [{"a": 1}, {}, {"b": "late"}])

    async def read():
        async with truenear.AsyncClient(server.address, api_key=WRITER) as client:
            scroll = client.collection(docs.name).scroll_all(page_size=2)
            return await scroll.to_arrow(), await scroll.to_pandas()

    scroll = docs.scroll_all(page_size=2)
    for table, frame in asyncio.run(read()), (scroll.to_arrow(), scroll.to_pandas()):
        expected = {"id": [1, 2, 3], "a": [1, None, None], "b": [None, None, "late"]}
        assert table.to_pydict() == pa.table(frame).to_pydict() == expected


def test_the_packages_are_optional(line, monkeypatch):
    for package in "pandas", "polars", "pyarrow":
        monkeypatch.setitem(sys.modules, package, None)
    line.upsert([uuid.UUID(int=1)], [[0, 0]], [{"at": NOON, "x": float("nan")}])
    with pytest.raises(ImportError, match="pip install pyarrow"):
        line.scroll().to_arrow()
    with pytest.raises(ImportError, match="pip install pandas"):
        line.search([0, 0]).to_pandas()
    assert isinstance(next(iter(line.scroll())), truenear.Point)
