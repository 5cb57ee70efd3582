"""Ids, vectors and JSON, between what callers hold and what messages carry."""

import array
import json
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast
from uuid import UUID

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _frames as frames
from ._json import UnfitError, to_json
from ._schema import Message, pb
from ._wire import Buffers, nest, read_varints, write_varints
from .errors import refuse
from .results import Floats, IdArray, Payload

IdsLike = int | str | UUID | Iterable[int | str | UUID] | NDArray[Any]
Filter = Mapping[str, Any]

# What one request may carry, leaving room under the server's 64 MiB for everything else.
REQUEST_BYTES_MAX = 63 << 20
IDS_MAX = 1 << 22
_F16 = 1
_ID_RULE = "an id is a string, a UUID, or an integer from 0 to 2**64 - 1"


def as_ids(ids: IdsLike) -> IdArray:
    """One axis of uint64, or of objects if any is a string. No id passes through a float."""
    if isinstance(ids, range) and ids.step == 1 and 0 <= ids.start <= ids.stop <= 1 << 64 and ids:
        return np.arange(len(ids), dtype=np.uint64) + np.uint64(ids.start)
    if isinstance(ids, bytes | Mapping):
        raise refuse("ids", ids, "integers or strings")
    if frames.is_column(ids):
        integers = frames.integers_of(ids)
        ids = frames.values_of(ids) if integers is None else integers
    elif frames.is_cell(ids):
        ids = cast(Any, ids).as_py()
    if hasattr(ids, "__array__"):
        given = np.atleast_1d(np.asarray(ids))
        if given.ndim != 1:
            raise ValueError(f"ids have one axis, and these have the shape {given.shape}")
        if given.dtype.kind in "iu" or given.size == 0:
            if given.size and given.dtype.kind == "i" and given.min() < 0:
                raise ValueError(f"row {given.argmin()} of the ids: {_ID_RULE}, not {given.min()}")
            return given.astype(np.uint64, copy=False)
        listed = given.tolist()
    else:
        listed = [ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else list(ids)
    kinds = set(map(type, listed))
    if kinds in ({str}, {UUID}):
        return np.array(list(map(str, listed)), object)
    if kinds <= {int}:
        try:
            return np.array(array.array("Q", listed), np.uint64)
        except OverflowError:
            pass
    # pandas turns the integers beside a missing one into floats, so that one is the fault to name.
    if missing := [row for row, id in enumerate(listed) if frames.is_missing(id)]:
        raise ValueError(f"row {missing[0]} of the ids is missing")
    checked = [_as_id(row, id) for row, id in enumerate(listed)]
    return np.array(checked, object if any(isinstance(id, str) for id in checked) else np.uint64)


def require_order(argument: str, values: Any) -> None:
    """Refuses a set, since these ids are paired by position with something else."""
    if isinstance(values, set | frozenset):
        raise refuse(argument, values, "in an order, as in a list")


def _as_id(row: int, id: Any) -> int | str:
    if isinstance(id, str | UUID):
        return str(id)
    if isinstance(id, bool | np.bool_) or not hasattr(id, "__index__"):
        raise TypeError(f"row {row} of the ids: {_ID_RULE}, not {id!r}")
    if not 0 <= operator.index(id) < 1 << 64:
        raise ValueError(f"row {row} of the ids: {_ID_RULE}, not {id}")
    return operator.index(id)


def id_bytes(ids: IdArray) -> int | NDArray[np.int64]:
    """An upper bound on the bytes that each id takes in a message."""
    if ids.dtype != object:
        return 8
    return np.array([8 + len(id.encode()) if isinstance(id, str) else 8 for id in ids], np.int64)


def write_ids(ids: IdArray) -> Message:
    if ids.dtype != object:
        return pb.Ids(ints=ids.astype("<u8", copy=False).tobytes())
    is_text = np.array([isinstance(id, str) for id in ids], bool)
    positions = b"" if is_text.all() else write_varints(np.flatnonzero(is_text))
    ints = np.array(ids[~is_text].tolist(), "<u8").tobytes()
    return pb.Ids(ints=ints, texts=ids[is_text].tolist(), text_positions=positions)


def read_ids(messages: Iterable[Message]) -> IdArray:
    return np.concatenate([_read_ids(message) for message in messages])


def _read_ids(message: Message) -> IdArray:
    ints = np.frombuffer(message.ints, "<u8")
    if not message.texts:
        return ints
    ids = np.empty(len(ints) + len(message.texts), object)
    is_text = np.zeros(len(ids), bool)
    is_text[read_varints(message.text_positions) if message.text_positions else slice(len(ints), None)] = True
    ids[is_text], ids[~is_text] = np.array(list(message.texts), object), ints.astype(object)
    return ids


def as_rows(argument: str, vectors: ArrayLike) -> NDArray[Any]:
    """An array of one or two axes. It is not converted yet, so that a large one is never copied whole."""
    if getattr(vectors, "is_cuda", False) or hasattr(vectors, "__cuda_array_interface__"):
        raise TypeError(f"`{argument}` is on a GPU; copy it to the host, or search through device_session()")
    if frames.is_cell(vectors):
        vectors = cast(Any, vectors).as_py()
    rows = frames.matrix_of(argument, vectors) if frames.is_column(vectors) else np.asarray(vectors)
    if rows.dtype.kind not in "fiu":
        raise TypeError(f"`{argument}` must hold real numbers in rows of one length, not {rows.dtype}")
    if rows.ndim not in (1, 2) or rows.shape[-1] == 0:
        raise ValueError(f"`{argument}` must be a vector or rows of vectors, and has the shape {rows.shape}")
    return rows


def row_bytes(rows: NDArray[Any]) -> int:
    return int(rows.shape[-1]) * (2 if rows.dtype.char == "e" else 4)


def write_matrix(rows: NDArray[Any]) -> Buffers:
    is_half = rows.dtype.char == "e"
    # What overflows becomes infinity, which the server refuses by name.
    with np.errstate(over="ignore"):
        data = np.ascontiguousarray(rows, "<f2" if is_half else "<f4").reshape(-1).view(np.uint8).data
    head = pb.Matrix(dimension=rows.shape[-1], storage=_F16 if is_half else 0).SerializeToString()
    return [head, *nest(pb.Matrix, "data", [data])]


def read_matrix(matrix: Message) -> Floats:
    """Float32, which holds f16 exactly. It may be read-only."""
    values = np.frombuffer(matrix.data, "<f2" if matrix.storage == _F16 else "<f4")
    return values.astype(np.float32, copy=False).reshape(-1, max(matrix.dimension, 1))


def read_vectors(parts: Sequence[tuple[Iterable[Message], int]]) -> dict[str, Floats]:
    """Each part is a reply's vectors and its count of points. A missing vector becomes a row of NaN."""
    fields: dict[str, Floats] = {}
    start, total = 0, sum(count for _, count in parts)
    for columns, count in parts:
        for column in (column for column in columns if not column.lengths):
            rows = read_matrix(column.matrix)
            if column.field not in fields:
                fields[column.field] = np.full((total, rows.shape[1]), np.nan, np.float32)
            places = read_varints(column.points) if column.points else slice(len(rows))
            fields[column.field][start : start + count][places] = rows
        start += count
    return fields


def write_json(argument: str, value: Mapping[str, Any] | None, *, nan_is_null: bool = False) -> str:
    if value is not None and not isinstance(value, Mapping):
        raise refuse(argument, value, "a dict")
    try:
        return "" if value is None else to_json(value, nan_is_null)
    except UnfitError as error:
        raise error.located(f"`{argument}`") from None


def read_payloads(texts: Iterable[bytes]) -> list[Payload]:
    payloads: list[Payload] = json.loads(b"[%b]" % b",".join(text or b"{}" for text in texts))
    return payloads
