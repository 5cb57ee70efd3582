"""Multivectors: a matrix for each point or query, each with its own number of rows."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _columns as columns
from . import _frames as frames
from ._schema import Message, pb
from ._wire import Buffers, nest, read_varints, write_varints
from .results import Floats

# A matrix, or None, for each point. An array with three axes is one too.
Ragged = Sequence[ArrayLike | None]
Matrices = list[NDArray[Any] | None]


def _axes(value: Any) -> int:
    """How deep its first number lies. Missing entries are passed over."""
    if (
        getattr(value, "ndim", 0) > 0
        and getattr(value, "dtype", None) != np.dtype(object)
        and not frames.is_column(value)
    ):
        return int(value.ndim)
    if frames.is_column(value):
        part = getattr(value, "iloc", value)
        items: Iterable[Any] = (frames.values_of(part[at : at + 1])[0] for at in range(len(value)))
    elif isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        items = value
    else:
        return 0
    return 1 + next((_axes(item) for item in items if not frames.is_missing(item)), 0)


def is_ragged(value: Any) -> bool:
    """Whether it holds several multivectors, and not vectors."""
    return _axes(value) == 3


def as_matrix(argument: str, vectors: Any) -> NDArray[Any]:
    # pandas holds a list of lists as an array of arrays.
    is_nested = isinstance(vectors, np.ndarray) and vectors.dtype == object
    rows = columns.as_rows(argument, list(vectors) if is_nested else vectors)
    if rows.ndim != 2 or not len(rows):
        raise ValueError(
            f"`{argument}` must have one or more rows of vectors, and has the shape {rows.shape}"
        )
    return rows


def as_matrices(argument: str, ragged: Any) -> Matrices:
    given = frames.values_of(ragged) if frames.is_column(ragged) else ragged
    matrices = [
        None if frames.is_missing(one) else as_matrix(f"{argument}[{at}]", one)
        for at, one in enumerate(given)
    ]
    if len(widths := {rows.shape[1] for rows in matrices if rows is not None}) > 1:
        raise ValueError(f"the multivectors of `{argument}` differ in dimension: {sorted(widths)}")
    return matrices


def matrix_bytes(matrices: Matrices) -> NDArray[np.int64]:
    """An upper bound on what each takes in a message."""
    present = [rows for rows in matrices if rows is not None]
    row_bytes = max(map(columns.row_bytes, present), default=0)
    return np.array([0 if rows is None else 8 + len(rows) * row_bytes for rows in matrices], np.int64)


def write_multi_column(field: str, matrices: Matrices) -> Buffers:
    """An entry of PackedPoints.vectors, or nothing if no point has a multivector."""
    present = {at: rows for at, rows in enumerate(matrices) if rows is not None}
    if not present:
        return []
    lengths = write_varints([len(rows) for rows in present.values()])
    head = pb.FieldVectors(field=field, points=write_varints(list(present)), lengths=lengths)
    is_half = all(rows.dtype.char == "e" for rows in present.values())
    with np.errstate(over="ignore"):
        joined = np.concatenate(list(present.values()), dtype=np.float16 if is_half else np.float32)
    matrix = nest(pb.FieldVectors, "matrix", columns.write_matrix(joined))
    return nest(pb.PackedPoints, "vectors", [head.SerializeToString(), *matrix])


def write_multivector(vectors: ArrayLike) -> Message:
    return pb.Matrix.FromString(b"".join(columns.write_matrix(as_matrix("multivector", vectors))))


def read_multi_columns(parts: Sequence[tuple[Iterable[Message], int]]) -> dict[str, list[Floats | None]]:
    """Each part is a reply's vectors and its count of points."""
    fields: dict[str, list[Floats | None]] = {}
    start, total = 0, sum(count for _, count in parts)
    for found, count in parts:
        for column in (column for column in found if column.lengths):
            each = np.split(columns.read_matrix(column.matrix), np.cumsum(read_varints(column.lengths))[:-1])
            own = fields.setdefault(column.field, [None] * total)
            places = read_varints(column.points).tolist() if column.points else range(count)
            for at, rows in zip(places, each, strict=True):
                own[start + at] = rows
        start += count
    return fields
