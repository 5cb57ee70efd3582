"""Reads the columns of pandas, Polars and Arrow. It imports none of them, since the caller already has."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Classes = tuple[str, ...]
_PANDAS: _Classes = ("pandas.Series", "pandas.Index", "pandas.api.extensions.ExtensionArray")
_POLARS: _Classes = ("polars.Series",)
_ARROW: _Classes = ("pyarrow.Array", "pyarrow.ChunkedArray")


def _is_one_of(value: Any, classes: _Classes) -> bool:
    for path in classes:
        module, _, name = path.rpartition(".")
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return True
    return False


def is_column(value: Any) -> bool:
    return not isinstance(value, np.ndarray | list) and _is_one_of(value, _PANDAS + _POLARS + _ARROW)


def is_frame(value: Any) -> bool:
    return _is_one_of(value, ("pandas.DataFrame", "polars.DataFrame", "pyarrow.Table", "pyarrow.RecordBatch"))


def is_missing(value: Any) -> bool:
    """Whether it is None, or one of the NaNs by which NumPy and pandas mean that."""
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64):
        return bool(value != value)
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def is_cell(value: Any) -> bool:
    """Whether it is what indexing an Arrow column gives. Its `as_py` has the value."""
    return _is_one_of(value, ("pyarrow.Scalar",))


def named_columns(frame: Any, rows: slice) -> Iterator[tuple[Any, Any]]:
    """These rows of each column, with its name."""
    if hasattr(type(frame), "iloc"):
        return ((name, column) for name, column in frame.iloc[rows].items())
    part = frame[rows]
    if hasattr(part, "column_names"):
        return zip(part.column_names, part.columns, strict=True)
    return ((column.name, column) for column in part.get_columns())


def _unwrapped(column: Any) -> Any:
    """The Arrow array behind a column of pandas, if it has one."""
    is_wrapped = _is_one_of(column, _PANDAS) and hasattr(column.dtype, "pyarrow_dtype")
    return sys.modules["pyarrow"].array(column) if is_wrapped else column


def values_of(column: Any) -> list[Any]:
    """Python's own values. No integer passes through a float, even beside a null."""
    column = _unwrapped(column)
    if _is_one_of(column, _POLARS):
        values = column.to_list()
    elif not _is_one_of(column, _ARROW):
        values = column.tolist()
    else:
        values = column.to_pylist(**({"maps_as_pydicts": "strict"} if "map<" in str(column.type) else {}))
    return list(values)


def integers_of(column: Any) -> NDArray[Any] | None:
    """None unless every row has an integer."""
    column = _unwrapped(column)
    kind = column.type if _is_one_of(column, _ARROW) else column.dtype
    if not str(kind).lower().endswith(("int8", "int16", "int32", "int64")):
        return None
    values = np.asarray(column)
    return values if values.dtype.kind in "iu" else None


def times_of(column: Any) -> tuple[NDArray[np.datetime64], bool] | None:
    """For a column of timestamps, those, and whether they have a zone. If so, they come in UTC."""
    column = _unwrapped(column)
    if _is_one_of(column, _ARROW):
        if sys.modules["pyarrow"].types.is_timestamp(column.type):
            return np.asarray(column), column.type.tz is not None
    elif _is_one_of(column, _POLARS):
        if hasattr(column.dtype, "time_zone"):
            return column.to_numpy(), column.dtype.time_zone is not None
    elif column.dtype.kind == "M":
        has_zone = hasattr(column.dtype, "tz")
        return np.asarray(column.dt.tz_convert(None) if has_zone else column), has_zone
    return None


def matrix_of(argument: str, column: Any) -> NDArray[Any]:
    """A column of vectors as rows. A column of plain numbers is one vector."""
    column = _unwrapped(column)
    if _is_one_of(column, _ARROW):
        matrix = _arrow_matrix(column)
    elif _is_one_of(column, _POLARS):
        matrix = _polars_matrix(column)
    else:
        matrix = np.asarray(column) if column.dtype.kind in "fiu" else None
    return _stack(argument, values_of(column)) if matrix is None else matrix


def _arrow_matrix(column: Any) -> NDArray[Any] | None:
    """None unless it is a column of numbers, or of lists of one length."""
    arrow = sys.modules["pyarrow"]
    chunks = [getattr(chunk, "storage", chunk) for chunk in getattr(column, "chunks", [column]) if len(chunk)]
    if column.null_count or not chunks:
        return None
    if arrow.types.is_primitive(chunks[0].type):
        return np.asarray(column)
    if not hasattr(chunks[0], "value_lengths") or len(getattr(column.type, "shape", [0])) != 1:
        return None
    lengths = np.concatenate([chunk.value_lengths().to_numpy() for chunk in chunks])
    if (lengths != lengths[0]).any() or not arrow.types.is_primitive(chunks[0].type.value_type):
        return None
    # A null component becomes NaN, which the server refuses by name.
    parts = [chunk.flatten().to_numpy(zero_copy_only=False) for chunk in chunks]
    return (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(len(column), lengths[0])


def _polars_matrix(column: Any) -> NDArray[Any] | None:
    """As `_arrow_matrix`. Polars need not have Arrow's package."""
    if column.null_count() or not len(column):
        return None
    if not getattr(column.dtype, "inner", column.dtype).is_numeric():
        return None
    if isinstance(column.dtype, sys.modules["polars"].List):
        lengths = column.list.len()
        if lengths.n_unique() != 1:
            return None
        column = column.list.to_array(lengths[0])
    return np.asarray(column.to_numpy())


# What overflows becomes infinity, which the server refuses by name.
@np.errstate(over="ignore")
def _stack(argument: str, rows: list[Any]) -> NDArray[Any]:
    """Names the first row that is not a vector like those before it."""
    matrix = np.empty((0, 1), np.float32)
    for at, row in enumerate(rows):
        if is_missing(row):
            raise ValueError(f"row {at} of `{argument}` has no vector")
        vector = np.asarray(row)
        if vector.dtype.kind not in "fiu" or vector.ndim != 1:
            raise TypeError(f"row {at} of `{argument}` is not a list of real numbers: {row!r:.60}")
        if at == 0:
            matrix = np.empty((len(rows), len(vector)), np.float32)
        if len(vector) != matrix.shape[1]:
            raise ValueError(
                f"row {at} of `{argument}` has {len(vector)} components, and row 0 has {matrix.shape[1]}"
            )
        matrix[at] = vector
    return matrix
