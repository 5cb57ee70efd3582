"""A session: one search at a time through a buffer that the server shares."""

import math
import threading
from typing import Any

from .._columns import Filter, IdsLike
from .._options import QueryOptions, as_count, write_options
from .._plan import CollectionHandle
from .._schema import pb
from ._arrays import DeviceArray, Queries, take_queries
from ._buffer import SharedBuffer
from ._completion import Completion


class DeviceSession:
    """Made by `Collection.device_session`. It has a connection of its own, and outlives its client."""

    def __init__(
        self, collection: CollectionHandle, queries_max: int, k_max: int, exclusion_ids: int, field: str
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
        buffer = SharedBuffer(collection._transport.endpoint, collection._timeout, request)
        self._buffer: SharedBuffer | None = buffer
        self._last: Completion | None = None
        self._bitmap_bytes = (request.exclusion_ids + 7) // 8
        self._stream: int | None = None
        self.dimension: int = buffer.opened.dimension
        self.device: int = buffer.card.ordinal
        """This process's number for the card."""

    def __enter__(self) -> "DeviceSession":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the session, once no array that lies in its buffer is left."""
        with self._lock:
            last, self._last, self._buffer = self._last, None, None
        if last is not None:
            last._finish()

    @property
    def exclusion(self) -> DeviceArray:
        """The bitmap, as uint8: searches leave out id `i` if bit `i % 8` of byte `i // 8` is set.

        Change it in place, on the stream of the next search, once the last has been waited for.
        """
        buffer = self._open_buffer()
        if self._bitmap_bytes == 0:
            raise ValueError("the session has no bitmap; open it with `exclusion_ids`")
        return DeviceArray(
            buffer.address + buffer.opened.exclusion.offset, (self._bitmap_bytes,), "uint8", buffer
        )

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        offset: int = 0,
        filter: Filter | None = None,
        exclude: IdsLike | None = None,
        threshold: float | None = None,
        recall: float | None = None,
        copy: bool = True,
    ) -> Completion:
        """Starts a search with a GPU array, after the work queued on the current stream.

        It returns without waiting for that work. A bad query raises nothing: it has a status, and no hits.
        With `copy=False` the results lie in the session's buffer, which the next search overwrites.
        """
        options = QueryOptions(
            k=k,
            offset=offset,
            filter=filter,
            exclude=exclude,
            threshold=threshold,
            probes=None,
            recall=recall,
        )
        request = pb.SearchDeviceRequest(
            collection=self._name, options=write_options(options, field=self._field)
        )
        with self._lock:
            buffer = self._open_buffer()
            given = take_queries(buffer.card, queries)
            with buffer.card as card:
                request.queries = self._count(buffer, given, request.options.offset + request.options.k)
                if self._last is not None:
                    self._last._free_buffer()
                buffer.check_open()
                if self._stream not in (None, given.stream):
                    card.wait(given.stream, buffer.ready)
                    card.wait(given.stream, buffer.copied)
                self._stream, size = given.stream, 4 * request.queries * self.dimension
                card.copy(buffer.queries_address, given.address, size, given.stream)
                card.record(buffer.ready, given.stream)
                self._last = Completion(buffer, given, request, copy)
            return self._last

    def _open_buffer(self) -> SharedBuffer:
        if self._buffer is None:
            raise ValueError("the session is closed")
        return self._buffer

    def _count(self, buffer: SharedBuffer, queries: Queries, ranked: int) -> int:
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
        if (ordinal := buffer.card.ordinal_of(queries.address)) != self.device:
            raise ValueError(f"`queries` is on cuda:{ordinal}, and the collection on cuda:{self.device}")
        return count
