"""Writes. One that fits a request is atomic; a larger one goes in parts, in order, each atomic."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _columns as columns
from ._columns import IDS_MAX, REQUEST_BYTES_MAX, Filter, IdsLike
from ._multi import Ragged, as_matrices, is_ragged, matrix_bytes, write_multi_column
from ._payloads import Payloads, write_payloads
from ._plan import Call, CollectionHandle, Plan, call
from ._schema import Message, enum_number, pb
from ._sparse import SparseRows, as_sparse_rows, write_sparse, write_sparse_column
from ._wire import nest, split
from .errors import TruenearError, refuse
from .results import WriteResult

VectorsLike = ArrayLike | Ragged | Mapping[str, ArrayLike | Ragged]
SparseFields = Mapping[str, SparseRows]
Parts = Iterator[tuple[int, Call]]

# What a sparse vector is taken to cost besides its terms, which keeps their number within the server's limit.
_SPARSE_HEAD_BYTES = 64


def upsert(
    self: CollectionHandle,
    ids: IdsLike,
    vectors: VectorsLike | None,
    payloads: Payloads | None = None,
    *,
    sparse: SparseFields | None = None,
    replace: Filter | None = None,
) -> Plan[WriteResult]:
    """Writes whole points, replacing any that have the same ids.

    `vectors` has a row for each id, or is a dict of such arrays by field, where "" is the default field.
    A multivector field takes a list with a matrix or None for each id, or an array with three axes.
    `sparse` has a list with a vector or None for each id, by field. In the same atomic write, the other
    points that pass the filter `replace` are deleted.

    Ids and vectors may be columns of pandas, Polars or Arrow, and `payloads` a whole DataFrame or Table.
    """
    head = pb.UpsertRequest(collection=self.name, replace=columns.write_json("replace", replace))
    parts = _point_parts("Upsert", head, ids, vectors, sparse, payloads, replace is None)
    if replace is None:
        return (yield from _write(parts, "written"))
    _, whole = next(parts)
    if next(parts, None):
        raise ValueError(
            "with `replace`, the points must fit one request of 63 MiB, so that the write is atomic"
        )
    reply = yield whole
    return WriteResult(reply.written, reply.sequence, reply.deleted)


def insert(
    self: CollectionHandle,
    ids: IdsLike,
    vectors: VectorsLike | None,
    payloads: Payloads | None = None,
    *,
    sparse: SparseFields | None = None,
) -> Plan[WriteResult]:
    """As `upsert`, but an id that exists or is repeated raises ConflictError."""
    head = pb.UpsertRequest(collection=self.name, mode=enum_number("WriteMode", "mode", "insert"))
    return (yield from _write(_point_parts("Upsert", head, ids, vectors, sparse, payloads, False), "written"))


def update_vectors(
    self: CollectionHandle,
    ids: IdsLike,
    vectors: VectorsLike | None = None,
    *,
    sparse: SparseFields | None = None,
) -> Plan[WriteResult]:
    """Replaces only the vectors given, of points that exist."""
    head = pb.UpdateVectorsRequest(collection=self.name)
    return (
        yield from _write(_point_parts("UpdateVectors", head, ids, vectors, sparse, None, True), "written")
    )


def delete(
    self: CollectionHandle, ids: IdsLike | None = None, *, filter: Filter | None = None, all: bool = False
) -> Plan[WriteResult]:
    """Deletes the points with these ids, or those that pass a filter, or all."""
    head = pb.DeletePointsRequest(collection=self.name)
    return (yield from _write(_selection_parts("DeletePoints", head, ids, filter, all), "deleted"))


def edit_payload(
    self: CollectionHandle,
    ids: IdsLike | None = None,
    *,
    filter: Filter | None = None,
    all: bool = False,
    set: Mapping[str, Any] | None = None,
    unset: str | Sequence[str] = (),
) -> Plan[WriteResult]:
    """Sets and removes top-level keys, in the points that `delete` would select."""
    keys = [unset] if isinstance(unset, str) else unset
    values = columns.write_json("set", set, nan_is_null=True)
    head = pb.EditPayloadRequest(collection=self.name, set=values, unset=keys)
    return (yield from _write(_selection_parts("EditPayload", head, ids, filter, all), "updated"))


def _write(parts: Parts, counter: str) -> Plan[WriteResult]:
    count = sequence = 0
    for start, part in parts:
        try:
            reply = yield part
        except TruenearError as error:
            error.completed = start
            raise
        count, sequence = count + getattr(reply, counter), reply.sequence
    return WriteResult(count, sequence)


def _point_parts(
    method: str,
    head: Message,
    ids: IdsLike,
    vectors: VectorsLike | None,
    sparse: SparseFields | None,
    payloads: Payloads | None,
    repeatable: bool,
) -> Parts:
    columns.require_order("ids", ids)
    listed = columns.as_ids(ids)
    named = vectors if isinstance(vectors, Mapping) else {} if vectors is None else {"": vectors}
    multi = {field: as_matrices("vectors", rows) for field, rows in named.items() if is_ragged(rows)}
    single: dict[str, Any] = {field: rows for field, rows in named.items() if field not in multi}
    fields = {field: np.atleast_2d(columns.as_rows("vectors", rows)) for field, rows in single.items()}
    cost: Any = columns.id_bytes(listed) + sum(map(columns.row_bytes, fields.values()))
    texts = [] if payloads is None else write_payloads(payloads)
    if not isinstance(sparse, Mapping | None):
        raise refuse("sparse", sparse, "a dict with a list of vectors for each field")
    sparse_fields = {
        field: [None if row is None else write_sparse(row) for row in as_sparse_rows(rows)]
        for field, rows in (sparse or {}).items()
    }
    counted = [(len(rows), "vectors") for rows in fields.values()]
    counted += [(len(column), "multivectors") for column in multi.values()]
    counted += [(len(column), "sparse vectors") for column in sparse_fields.values()]
    for count, what in counted if payloads is None else [*counted, (len(texts), "payloads")]:
        if count != len(listed):
            raise ValueError(f"there are {count} {what} for {len(listed)} ids")
    cost = sum(map(matrix_bytes, multi.values()), cost)
    if texts:
        cost = cost + 4 + np.fromiter(map(len, texts), np.int64, len(texts))
    for column in sparse_fields.values():
        cost = cost + np.array([0 if row is None else _SPARSE_HEAD_BYTES + row.ByteSize() for row in column])
    for part in split(len(listed), IDS_MAX, (cost, REQUEST_BYTES_MAX - head.ByteSize())):
        points = pb.PackedPoints(ids=columns.write_ids(listed[part]), payloads=texts[part])
        for field, column in sparse_fields.items():
            points.sparse.extend(write_sparse_column(field, column[part]))
        packed = [points.SerializeToString()]
        for field, rows in fields.items():
            matrix = nest(pb.FieldVectors, "matrix", columns.write_matrix(rows[part]))
            packed += nest(
                pb.PackedPoints, "vectors", [pb.FieldVectors(field=field).SerializeToString(), *matrix]
            )
        for field, matrices in multi.items():
            packed += write_multi_column(field, matrices[part])
        request = [head.SerializeToString(), *nest(type(head), "packed", packed)]
        yield part.start, Call(method, request, repeatable)


def _selection_parts(
    method: str, head: Message, ids: IdsLike | None, filter: Filter | None, all: bool
) -> Parts:
    if (ids is not None) + (filter is not None) + bool(all) != 1:
        raise ValueError("give exactly one of `ids`, `filter` and `all=True`")
    if ids is None:
        head.MergeFrom(
            type(head)(all=True) if all else type(head)(filter=columns.write_json("filter", filter))
        )
        # If it were sent twice, it could also select points that others wrote in between.
        yield 0, call(method, head, repeatable=False)
        return
    listed = columns.as_ids(ids)
    for part in split(len(listed), IDS_MAX, (columns.id_bytes(listed), REQUEST_BYTES_MAX - head.ByteSize())):
        selection = type(head)(ids=columns.write_ids(listed[part]))
        yield part.start, Call(method, [head.SerializeToString(), selection.SerializeToString()])
