"""Sparse vectors, between what callers hold and what messages carry."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ._columns import write_json
from ._frames import is_column, is_missing, values_of
from ._schema import Message, pb
from ._wire import read_varints, write_varints
from .errors import refuse
from .results import Sparse

# `{index: value}`, a text for BM25, or a dict as in REST: `indices` and `values`, or `text` and `options`.
SparseLike = Mapping[Any, Any] | str
# One for each point or query, or a SciPy sparse matrix with a row for each.
SparseRows = Iterable[SparseLike | None]


def write_floats(values: Any) -> bytes:
    # What overflows becomes infinity, which the server refuses by name.
    with np.errstate(over="ignore"):
        return np.asarray(values, "<f4").tobytes()


def write_sparse(vector: SparseLike) -> Message:
    if isinstance(vector, str):
        return pb.SparseVector(text=vector)
    if not isinstance(vector, Mapping):
        raise refuse("sparse", vector, "a dict of values by index, or a text")
    if vector.keys() - {"options"} == {"text"}:
        return pb.SparseVector(text=vector["text"], options=write_json("options", vector.get("options")))
    if vector.keys() == {"indices", "values"}:
        indices, values = np.asarray(vector["indices"]), vector["values"]
    else:
        indices, values = np.array(list(vector)), list(vector.values())
    if indices.size and (indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= 1 << 32):
        raise ValueError("the indices of a sparse vector are integers from 0 to 2**32 - 1")
    return pb.SparseVector(indices=indices.astype("<u4").tobytes(), values=write_floats(values))


def as_sparse_rows(rows: Any) -> list[Any]:
    if hasattr(rows, "tocsr"):
        matrix = rows.tocsr()
        spans = map(slice, matrix.indptr[:-1], matrix.indptr[1:])
        return [{"indices": matrix.indices[span], "values": matrix.data[span]} for span in spans]
    if isinstance(rows, Mapping | str):
        raise refuse("sparse", rows, "a list with a vector for each id")
    listed = values_of(rows) if is_column(rows) else rows
    return [None if is_missing(row) else row for row in listed]


def write_sparse_column(field: str, vectors: Sequence[Message | None]) -> list[Message]:
    """Nothing if no point has a vector, since a column that names no points stands for all."""
    places = [at for at, vector in enumerate(vectors) if vector is not None]
    column = pb.FieldSparseVectors(
        field=field, vectors=[vectors[at] for at in places], points=write_varints(places)
    )
    return [column] if places else []


def read_sparse_columns(parts: Sequence[tuple[Iterable[Message], int]]) -> dict[str, list[Sparse | None]]:
    """Each part is a reply's sparse vectors and its count of points."""
    fields: dict[str, list[Sparse | None]] = {}
    start, total = 0, sum(count for _, count in parts)
    for columns, count in parts:
        for column in columns:
            rows = fields.setdefault(column.field, [None] * total)
            for at, vector in zip(read_varints(column.points), column.vectors, strict=True):
                indices, values = np.frombuffer(vector.indices, "<u4"), np.frombuffer(vector.values, "<f4")
                rows[start + at] = dict(zip(indices.tolist(), values.tolist(), strict=True))
        start += count
    return fields
