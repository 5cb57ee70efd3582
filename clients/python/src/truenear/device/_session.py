"""A session: one search at a time through a buffer that the server shares."""

import math
import threading
from typing import Any

from .._columns import Filter, IdsLike
from .._options import QueryOptions, as_count, write_options
from .._plan import Named
from .._schema import pb
from ._arrays import DeviceArray, Queries, take_queries
from ._completion import Completion
from ._link import Link


class DeviceSession:
    """Made by `Collection.device_session`. It has a connection of its own, and outlives its client."""

    def __init__(
        self, collection: Named, queries_max: int, k_max: int, exclusion_ids: int, field: str
    ) -> None:
        self._name, self._field, self._lock = collection.name, field, threading.Lock()
        self.queries_max, self.k_max = as_count("queries_max", queries_max), as_count("k_max", k_max)
        request = pb.OpenDeviceSessionRequest(
            collection=self._name,
            field=field,
            queries_max=self.queries_max,
            k_max=self.k_max,
            exclusion_ids=as_count("exclusion_ids", exclusion_ids, 64),
        )
        link = Link(collection._transport.endpoint, collection._timeout, request)
        self._link: Link | None = link
        self._last: Completion | None = None
        self._bitmap_bytes = (request.exclusion_ids + 7) // 8
        self._stream: int | None = None
        self.dimension: int = link.opened.dimension
        self.device: int = link.card.ordinal
        """This process's number for the card."""

    def __enter__(self) -> "DeviceSession":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the session, once no array that lies in its buffer is left."""
        with self._lock:
            last, self._last, self._link = self._last, None, None
        if last is not None:
            last._settle()

    @property
    def exclusion(self) -> DeviceArray:
        """The bitmap, as uint8: searches leave out id `i` if bit `i % 8` of byte `i // 8` is set.

        Change it in place, on the stream of the next search, once the last has been waited for.
        """
        link = self._open_link()
        if self._bitmap_bytes == 0:
            raise ValueError("the session has no bitmap; open it with `exclusion_ids`")
        return DeviceArray(link.address + link.opened.exclusion.offset, (self._bitmap_bytes,), "uint8", link)

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        offset: int = 0,
        filter: Filter | None = None,
        exclude: IdsLike | None = None,
        threshold: float | None = None,
        copy: bool = True,
    ) -> Completion:
        """Starts an exact search with a GPU array, after the work queued on the current stream.

        It returns without waiting for that work. A bad query raises nothing: it has a status, and no hits.
        With `copy=False` the results lie in the session's buffer, which the next search overwrites.
        """
        options = QueryOptions(
            k=k, offset=offset, filter=filter, exclude=exclude, threshold=threshold, probes=None
        )
        request = pb.SearchDeviceRequest(
            collection=self._name, options=write_options(options, field=self._field)
        )
        with self._lock:
            link = self._open_link()
            given = take_queries(link.card, queries)
            with link.card as card:
                request.queries = self._count(link, given, request.options.offset + request.options.k)
                if self._last is not None:
                    self._last._vacate()
                link.check()
                if self._stream not in (None, given.stream):
                    card.wait(given.stream, link.ready)
                    card.wait(given.stream, link.copied)
                self._stream, size = given.stream, 4 * request.queries * self.dimension
                card.copy(link.queries_address, given.address, size, given.stream)
                card.record(link.ready, given.stream)
                self._last = Completion(link, given, request, copy)
            return self._last

    def _open_link(self) -> Link:
        if self._link is None:
            raise ValueError("the session is closed")
        return self._link

    def _count(self, link: Link, queries: Queries, ranked: int) -> int:
        """The number of queries, once all that sizes a copy is checked."""
        shape, count = queries.shape, math.prod(queries.shape[:-1])
        if len(shape) not in (1, 2) or shape[-1] != self.dimension:
            raise ValueError(
                f"`queries` has the shape {shape}; `{self._name}` expects rows of {self.dimension}"
            )
        if not 1 <= count <= self.queries_max:
            raise ValueError(
                f"there are {count} queries; the session takes 1 to `queries_max`, {self.queries_max}"
            )
        if ranked > self.k_max:
            raise ValueError(f"`offset` + `k` is {ranked}; the session's `k_max` is {self.k_max}")
        if (ordinal := link.card.ordinal_of(queries.address)) != self.device:
            raise ValueError(f"`queries` is on cuda:{ordinal}, and the collection on cuda:{self.device}")
        return count
