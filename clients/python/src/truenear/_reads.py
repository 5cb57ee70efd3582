"""Reading points without a search."""

import json

import numpy as np

from . import _columns as columns
from ._columns import Filter, IdsLike
from ._multi import read_multi_columns
from ._options import WithPayload, as_count, write_with_payload
from ._plan import Calls, CollectionHandle, Plan, call
from ._schema import Message, pb
from ._sparse import read_sparse_columns
from ._wire import read_varints, split
from .results import Points, Values

# Points in one reply, with vectors and without.
_VECTOR_POINTS_MAX, _POINTS_MAX = 1 << 11, 1 << 15


def get(
    self: CollectionHandle, ids: IdsLike, *, with_payload: WithPayload = True, with_vector: bool = True
) -> Plan[Points]:
    """The points with these ids, in the order asked, without the missing."""
    listed = columns.as_ids(ids)
    rest = {
        "collection": self.name,
        **write_with_payload(with_payload),
        "with_vector": with_vector,
        "packed": True,
    }
    parts = split(len(listed), _VECTOR_POINTS_MAX if with_vector else _POINTS_MAX)
    requests = (pb.GetPointsRequest(ids=columns.write_ids(listed[part]), **rest) for part in parts)
    replies = yield Calls(call("GetPoints", request) for request in requests)
    return read_points([reply.packed for reply in replies], bool(rest["with_payload"]))


def scroll(
    self: CollectionHandle,
    *,
    filter: Filter | None = None,
    limit: int = 100,
    cursor: str | None = None,
    order_by: str | None = None,
    descending: bool = False,
    with_payload: WithPayload = True,
    with_vector: bool = False,
) -> Plan[Points]:
    """One page of points, by id or by a payload key. Its `cursor` leads to the next, as in `scroll_all`."""
    request = scroll_request(
        self.name, filter, limit, cursor, order_by, descending, with_payload, with_vector
    )
    reply = yield call("Scroll", request)
    return read_points([reply.packed], request.with_payload, reply.cursor or None)


def scroll_request(
    name: str,
    filter: Filter | None,
    limit: int,
    cursor: str | None,
    order_by: str | None,
    descending: bool,
    with_payload: WithPayload,
    with_vector: bool,
) -> Message:
    return pb.ScrollRequest(
        collection=name,
        filter=columns.write_json("filter", filter),
        limit=as_count("limit", limit),
        cursor=cursor,
        order_by=order_by,
        descending=descending,
        with_vector=with_vector,
        packed=True,
        **write_with_payload(with_payload),
    )


def count(self: CollectionHandle, filter: Filter | None = None) -> Plan[int]:
    """The number of points, or of those that pass a filter."""
    reply = yield call(
        "Count", pb.CountRequest(collection=self.name, filter=columns.write_json("filter", filter))
    )
    return int(reply.count)


def facet(
    self: CollectionHandle, key: str, *, filter: Filter | None = None, limit: int = 10
) -> Plan[list[tuple[str | int | bool, int]]]:
    """The commonest values under a payload key, each with the number of points that have it."""
    request = pb.FacetRequest(
        collection=self.name,
        key=key,
        filter=columns.write_json("filter", filter),
        limit=as_count("limit", limit),
    )
    return [(json.loads(entry.value), entry.count) for entry in (yield call("Facet", request)).values]


def get_values(
    self: CollectionHandle, ids: IdsLike, key: str, *, strings_max: int | None = None
) -> Plan[Values]:
    """One payload key of many points, as a code for each. `strings_max` keeps only the commonest strings."""
    columns.require_order("ids", ids)
    listed = columns.write_ids(columns.as_ids(ids))
    request = pb.GetValuesRequest(collection=self.name, ids=listed, key=key, strings_max=strings_max)
    reply = yield call("GetValues", request)
    zigzag = read_varints(reply.codes)
    return Values([json.loads(value) for value in reply.values], np.bitwise_xor(zigzag >> 1, -(zigzag & 1)))


def read_points(parts: list[Message], with_payload: bool, cursor: str | None = None) -> Points:
    counted = [(part, len(part.ids.ints) // 8 + len(part.ids.texts)) for part in parts]
    dense = [(part.vectors, count) for part, count in counted]
    vectors = columns.read_vectors(dense)
    sparse = read_sparse_columns([(part.sparse, count) for part, count in counted])
    payloads = (
        columns.read_payloads(text for part in parts for text in part.payloads) if with_payload else None
    )
    return Points(
        columns.read_ids(part.ids for part in parts),
        payloads,
        vectors.pop("", None),
        vectors,
        sparse,
        cursor,
        read_multi_columns(dense),
    )
