"""Searches: cut into parts that overlap on the wire and on the device, and joined into padded arrays."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _columns as columns
from ._bags import Bags, BagsLike, Missing, WeightsLike
from ._columns import Filter, IdsLike
from ._describe import explanation
from ._multi import read_multi_columns
from ._options import QueryOptions, WithPayload, as_count, write_options, write_with_payload
from ._plan import Call, Calls, CollectionHandle, Plan, call
from ._ranking import GroupSearch, Ranking, spread, write_search
from ._schema import Message, enum_number, pb
from ._sparse import read_sparse_columns
from ._status import renumber
from ._wire import Buffers, keep_request_memory, nest, read_varints, split
from .errors import QueryError
from .results import NO_ID, Group, Hit, SearchResult

if TYPE_CHECKING:
    from typing_extensions import Unpack

OnError = Literal["raise", "keep"]

_TRUNCATED = enum_number("QueryStatus", "status", "truncated")
_RANK_MAX = 1 << 16
# Larger batches than this barely lower the cost of a query.
_PART_QUERIES = 256
_PART_QUERIES_MAX = 4096
# With less than this in a part, its call costs more than its overlap saves.
_PART_BYTES_MIN = 512 << 10
_PART_BYTES_MAX = 16 << 20
# Rows that one part ranks: plain, with payloads, and with vectors.
_RANKED_MAX, _RANKED_PAYLOADS_MAX, _RANKED_VECTORS_MAX = 1 << 22, 1 << 15, 1 << 11
_EXCLUDED_MAX = 1 << 23


class _Request:
    """All of a search but its vectors or bags."""

    def __init__(
        self,
        name: str,
        count: int,
        shared: QueryOptions,
        each: Sequence[QueryOptions] | None,
        with_payload: WithPayload,
        with_vector: bool,
        field: str,
        explain: bool,
    ) -> None:
        rest: dict[str, Any] = {
            **write_with_payload(with_payload),
            "with_vector": with_vector,
            "field": field,
        }
        if each is not None and len(each) != count:
            raise ValueError(f"`per_query` has {len(each)} entries for {count} queries")
        self.name, self.count, self.with_payload = name, count, rest["with_payload"]
        self.explain = explain
        self.shared: Message = None if each else write_options(shared, **rest)
        self.each = [write_options({**shared, **own}, **rest) for own in each or ()]
        self.width = max((own.k for own in self.each or [self.shared] if own.k <= _RANK_MAX), default=0)
        self.ranked_max = _RANKED_PAYLOADS_MAX if self.with_payload else _RANKED_MAX
        if with_vector:
            self.ranked_max = _RANKED_VECTORS_MAX

    def costs(self, cost: Callable[[Message], int]) -> Any:
        return cost(self.shared) if self.shared is not None else np.array([cost(own) for own in self.each])

    def parts(self, most: int, query_bytes: Any, *budgets: tuple[ArrayLike, int]) -> list[slice]:
        option_bytes = self.costs(lambda options: options.ByteSize() + 16) if self.each else 0
        ranked = self.costs(lambda options: options.offset + options.k), self.ranked_max
        return list(split(self.count, most, (query_bytes + option_bytes, _PART_BYTES_MAX), ranked, *budgets))

    def head(self, searches: list[Message]) -> Buffers:
        request = pb.SearchBatchRequest(
            collection=self.name, options=self.shared, searches=searches, explain=self.explain
        )
        return [request.SerializeToString()]

    def run(
        self, parts: list[slice], encode: Callable[[slice], Buffers], is_single: bool, on_error: OnError
    ) -> Plan[SearchResult]:
        if on_error not in ("raise", "keep"):
            raise ValueError(f"`on_error` is {on_error!r}; expected raise or keep")
        calls: Iterator[Call] = (Call("SearchBatch", encode(part), first=part.start) for part in parts)
        replies = [(yield next(calls))] if len(parts) == 1 else (yield Calls(calls))
        result = self._join(parts, replies, is_single)
        if result.errors and on_error == "raise":
            first, more = result.errors[min(result.errors)], len(result.errors) - 1
            error = QueryError(
                first.code, first.message + (f" (and {more} more queries failed)" if more else "")
            )
            error.result = result
            raise error
        return result

    def run_whole(self, each: list[dict[str, Any]], is_single: bool, on_error: OnError) -> Plan[SearchResult]:
        """Sends each query as a whole search, with these members."""
        searches = list(map(write_search, each, self.each or [self.shared] * self.count))

        def encode(part: slice) -> Buffers:
            request = pb.SearchBatchRequest(
                collection=self.name, requests=searches[part], explain=self.explain
            )
            return [request.SerializeToString()]

        parts = self.parts(_PART_QUERIES, np.array([search.ByteSize() for search in searches]))
        return (yield from self.run(parts, encode, is_single, on_error))

    def _join(self, parts: list[slice], replies: list[Message], is_single: bool) -> SearchResult:
        counts = read_varints(b"".join(reply.counts for reply in replies))
        truncated = read_varints(b"".join(reply.statuses for reply in replies)) == _TRUNCATED
        ids = columns.read_ids(reply.ids for reply in replies)
        scores = np.concatenate([np.frombuffer(reply.scores, "<f4") for reply in replies])
        shape = (self.width,) if is_single else (self.count, self.width)

        def pad(values: NDArray[Any], blank: Any) -> NDArray[Any]:
            if len(values) == self.count * self.width:
                return values.reshape(shape + values.shape[1:])
            padded = np.full(shape + values.shape[1:], blank, values.dtype)
            padded[(np.arange(self.width) < counts[:, None]).reshape(shape)] = values
            return padded

        payloads, vectors, multivectors = None, {}, {}
        if self.with_payload:
            payloads = np.empty(len(ids), object)
            payloads[:] = columns.read_payloads(text for reply in replies for text in reply.payloads)
        if any(reply.vectors for reply in replies):
            found = [(reply.vectors, len(reply.scores) // 4) for reply in replies]
            vectors = {field: pad(rows, np.nan) for field, rows in columns.read_vectors(found).items()}
            for field, matrices in read_multi_columns(found).items():
                multivectors[field] = pad(np.fromiter(matrices, object, len(matrices)), None)
        sparse = {}
        if any(reply.sparse for reply in replies):
            listed = read_sparse_columns([(reply.sparse, len(reply.scores) // 4) for reply in replies])
            sparse = {field: pad(np.array(rows, object), None) for field, rows in listed.items()}
        return SearchResult(
            ids=pad(ids, None if ids.dtype == object else np.uint64(NO_ID)),
            scores=pad(scores, np.nan),
            counts=counts.reshape(shape[:-1]),
            truncated=truncated.reshape(shape[:-1]),
            errors={
                part.start + error.query: QueryError(error.code, renumber(error.message, part.start))
                for part, reply in zip(parts, replies, strict=True)
                for error in reply.errors
            },
            payloads=None if payloads is None else pad(payloads, None),
            vectors=vectors.pop("", None),
            named_vectors=vectors,
            sparse=sparse,
            explain=explanation([reply.explain for reply in replies]) if self.explain else None,
            multivectors=multivectors,
        )


def search(
    self: CollectionHandle,
    queries: ArrayLike | None = None,
    k: int = 10,
    *,
    offset: int = 0,
    filter: Filter | None = None,
    exclude: IdsLike | None = None,
    threshold: float | None = None,
    probes: int | None = None,
    recall: float | None = None,
    per_query: Sequence[QueryOptions] | None = None,
    with_payload: WithPayload = False,
    with_vector: bool = False,
    field: str = "",
    on_error: OnError = "raise",
    explain: bool = False,
    **ranking: "Unpack[Ranking]",
) -> Plan[SearchResult]:
    """The `k` nearest points to each row of `queries`, or to one vector.

    They are exact, unless `probes`, `recall` or the collection's own recall permits otherwise.

    The keywords of `Ranking`, such as `text`, give other rankings, beside `queries` or in their place.
    Several are fused into one. `multivector` is one matrix, or a list of them for a batch.

    `per_query` overrides options for each query. A refused query, such as one with NaN, raises QueryError;
    with `on_error="keep"` it has no hits and an entry in the result's `errors`.

    With `explain`, the result says where the time went and how many rows each pass kept.
    """
    keep_request_memory()
    given = None if queries is None else columns.as_rows("queries", queries)
    shared = QueryOptions(
        k=k, offset=offset, filter=filter, exclude=exclude, threshold=threshold, probes=probes, recall=recall
    )
    if given is None or any(value is not None for value in ranking.values()):
        each, is_single = spread(given, ranking)
        request = _Request(self.name, len(each), shared, per_query, with_payload, with_vector, field, explain)
        return (yield from request.run_whole(each, is_single, on_error))
    rows = np.atleast_2d(given)
    request = _Request(self.name, len(rows), shared, per_query, with_payload, with_vector, field, explain)

    def encode(part: slice) -> Buffers:
        head = request.head([pb.Search(options=own) for own in request.each[part]])
        return head + nest(pb.SearchBatchRequest, "vectors", columns.write_matrix(rows[part]))

    # The device works on the first part while the rest are being sent. Large options make parts larger.
    row_bytes, repeated_bytes = (
        columns.row_bytes(rows),
        0 if request.each else request.costs(lambda o: o.ByteSize()),
    )
    wanted = max(len(rows) // 8, (_PART_BYTES_MIN + 16 * repeated_bytes) // row_bytes, 1)
    most = min(-(-wanted // _PART_QUERIES) * _PART_QUERIES, _PART_QUERIES_MAX)
    return (yield from request.run(request.parts(most, row_bytes), encode, given.ndim == 1, on_error))


def search_like(
    self: CollectionHandle,
    bags: BagsLike,
    k: int = 10,
    *,
    lengths: ArrayLike | None = None,
    weights: WeightsLike | None = None,
    mode: Literal["mean", "sum"] = "mean",
    missing: Missing = "error",
    offset: int = 0,
    filter: Filter | None = None,
    exclude: IdsLike | None = None,
    threshold: float | None = None,
    probes: int | None = None,
    recall: float | None = None,
    per_query: Sequence[QueryOptions] | None = None,
    with_payload: WithPayload = False,
    with_vector: bool = False,
    field: str = "",
    on_error: OnError = "raise",
    explain: bool = False,
) -> Plan[SearchResult]:
    """Searches with each bag's pooled vector, and leaves the bag's own ids out of its hits.

    The bags are given as to `pool`, and the rest as to `search`.
    """
    given = Bags(bags, lengths, weights, mode, missing)
    shared = QueryOptions(
        k=k, offset=offset, filter=filter, exclude=exclude, threshold=threshold, probes=probes, recall=recall
    )
    request = _Request(self.name, len(given), shared, per_query, with_payload, with_vector, field, explain)

    def encode(part: slice) -> Buffers:
        places = range(part.start, part.stop)
        likes = ((at, pb.Bag(**given.members(slice(at, at + 1)))) for at in places)
        return request.head(
            [pb.Search(like=bag, options=request.each[at] if request.each else None) for at, bag in likes]
        )

    excluded = request.costs(lambda options: len(options.exclude.ints) // 8 + len(options.exclude.texts))
    parts = request.parts(_PART_QUERIES_MAX, given.request_bytes(), (given.lengths + excluded, _EXCLUDED_MAX))
    return (yield from request.run(parts, encode, given.is_single, on_error))


def search_groups(
    self: CollectionHandle,
    query: ArrayLike | None = None,
    *,
    group_by: str,
    group_size: int = 3,
    **members: "Unpack[GroupSearch]",
) -> Plan[list[Group]]:
    """The `k` best groups of one search, by a payload key, each with its best `group_size` hits."""
    request = write_search({"vector": query, **members})
    request.collection, request.group_by = self.name, group_by
    request.group_size = as_count("group_size", group_size)
    reply = yield call("Search", request)

    def read_hit(hit: Message) -> Hit:
        payload = json.loads(hit.payload) if hit.payload else None
        return Hit(getattr(hit.id, hit.id.WhichOneof("kind")), hit.score, payload)

    return [Group(json.loads(group.value), list(map(read_hit, group.hits))) for group in reply.groups]
