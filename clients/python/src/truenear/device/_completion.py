"""A search that is under way, and its results on the device."""

import asyncio
import contextlib
import copy
import enum
import math
import threading
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

from .._blocking import persist
from .._schema import Message
from ..errors import TruenearError
from ._arrays import DeviceArray, Queries, stream_handle
from ._link import Link

# A sleep would take longer than most searches have left.
_SPIN_SECONDS = 0.01
_PAUSE_SECONDS = 0.0002


class QueryStatus(enum.IntEnum):
    """How one query ended. Those from NOT_FINITE on have no hits."""

    OK = 0
    TRUNCATED = 1
    """More points met the threshold than were returned."""
    NOT_FINITE = 2
    TOO_LARGE = 3
    """A component is beyond 1e15, under all but cosine."""
    ZERO = 4
    """All zeros, under cosine."""


@dataclass(frozen=True, eq=False)
class DeviceResult:
    """GPU arrays of the queries' kind. It unpacks as `ids, scores`."""

    ids: Any
    """[queries, k] uint64, padded with NO_ID. PyTorch has the same bits as int64, so the padding is -1."""
    scores: Any
    """[queries, k] float32, padded with NaN."""
    counts: Any
    """[queries] int32."""
    statuses: Any
    """[queries] int32, each a QueryStatus."""

    def __iter__(self) -> Iterator[Any]:
        return iter((self.ids, self.scores))


class Completion:
    """Take its results with `result()`, `await` or `wait()`. Each raises if the search was refused."""

    def __init__(self, link: Link, queries: Queries, request: Message, is_copied: bool) -> None:
        # Dropped at the end, so that a finished search does not keep its session open.
        self._link: Link | None = link
        self._card, self._queries, self._request, self._attempts = (
            link.card,
            queries,
            request,
            link.attempts(),
        )
        self._future = link.send(request, self._attempts)
        self._lock = threading.Lock()
        self._error: TruenearError | None = None
        self._is_copying = False

        each, k = queries.shape[:-1], request.options.k
        self._size = math.prod(each) * (12 * k + 8)
        self._address: int | None = None
        if is_copied:
            block, self._address = queries.allocate(self._size)
        else:
            block = queries.wrap(DeviceArray(link.results_address, (self._size,), "uint8", link))
        views, start = [], 0
        for shape, dtype, size in (
            ((*each, k), "uint64", 8),
            ((*each, k), "float32", 4),
            (each, "int32", 4),
            (each, "int32", 4),
        ):
            views.append(queries.view(block, start, shape, dtype))
            start += size * math.prod(shape)
        self._result = DeviceResult(*views)

    def result(self) -> DeviceResult:
        """Blocks until the results are in place, for use on any stream."""
        with self._lock, self._card:
            if link := self._start_copy(on_host=True):
                _poll(link, link.copied)
                self._link = None
        return self._result

    def __await__(self) -> Generator[Any, None, DeviceResult]:
        return asyncio.to_thread(self.result).__await__()

    def wait(self, stream: Any = None) -> DeviceResult:
        """Makes a stream, by default the current one, wait for the results, and returns them at once.

        The host waits only until the server has queued the search, which it does once the queries are ready.
        """
        waiting = self._queries.current_stream() if stream is None else stream_handle(stream)
        with self._lock, self._card:
            if (link := self._start_copy(on_host=False)) and waiting != self._queries.stream:
                self._card.wait(waiting, link.copied)
        return self._result

    def _vacate(self) -> None:
        """Leaves the shared buffer to whatever is queued after the copy of its results."""
        if self._link is not None:
            with self._lock, self._card, contextlib.suppress(TruenearError):
                self._start_copy(on_host=False)

    def _settle(self) -> None:
        with contextlib.suppress(TruenearError):
            self.result()

    def _start_copy(self, on_host: bool) -> Link | None:
        """Queues the copy of the results, once. Returns the link unless that is known to have ended."""
        if self._error is not None:
            raise copy.copy(self._error)
        if (link := self._link) is None or self._is_copying:
            return link
        stream = self._queries.stream

        def send_again() -> Message:
            link.check()
            return link.send(self._request, self._attempts).result()

        try:
            persist(self._attempts, send_again, self._future.result)
            link.check()
            if on_host:
                _poll(link, link.done)
            else:
                self._card.wait(stream, link.done)
        except TruenearError as error:
            # A copy, since a traceback would hold the link.
            self._link, self._error = None, copy.copy(error)
            raise
        if self._address is not None:
            self._card.copy(self._address, link.results_address, self._size, stream)
        elif on_host:
            self._link = None
            return None
        self._card.record(link.copied, stream)
        self._is_copying = True
        return link


def _poll(link: Link, event: int) -> None:
    """Unlike the driver's own wait, it can be interrupted, and it notices a server that has died."""
    started = time.monotonic()
    while not link.card.is_done(event):
        if time.monotonic() - started > _SPIN_SECONDS:
            time.sleep(_PAUSE_SECONDS)
            link.check()
