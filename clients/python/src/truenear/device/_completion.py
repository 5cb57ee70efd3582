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

from .._blocking import with_retries
from .._schema import Message
from ..errors import TruenearError
from ._arrays import DeviceArray, Queries, stream_handle
from ._buffer import SharedBuffer

# Poll without sleeping for this long, since a sleep takes longer than most searches.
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

    def __init__(self, buffer: SharedBuffer, queries: Queries, request: Message, is_copied: bool) -> None:
        # Dropped at the end, so that a finished search does not keep its session open.
        self._buffer: SharedBuffer | None = buffer
        self._card, self._queries, self._request, self._attempts = (
            buffer.card,
            queries,
            request,
            buffer.attempts(),
        )
        self._future = buffer.start_search(request, self._attempts)
        self._lock = threading.Lock()
        self._error: TruenearError | None = None
        self._is_copying = False

        each, k = queries.shape[:-1], request.options.k
        self._size = math.prod(each) * (12 * k + 8)
        self._address: int | None = None
        if is_copied:
            block, self._address = queries.allocate(self._size)
        else:
            block = queries.wrap(DeviceArray(buffer.results_address, (self._size,), "uint8", buffer))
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
            if buffer := self._start_copy(on_host=True):
                _poll(buffer, buffer.copied)
                self._buffer = None
        return self._result

    def __await__(self) -> Generator[Any, None, DeviceResult]:
        return asyncio.to_thread(self.result).__await__()

    def wait(self, stream: Any = None) -> DeviceResult:
        """Makes a stream, by default the current one, wait for the results, and returns them at once.

        The host waits only until the server has queued the search, which it does once the queries are ready.
        """
        waiting = self._queries.current_stream() if stream is None else stream_handle(stream)
        with self._lock, self._card:
            if (buffer := self._start_copy(on_host=False)) and waiting != self._queries.stream:
                self._card.wait(waiting, buffer.copied)
        return self._result

    def _free_buffer(self) -> None:
        """Queues the copy of its results, so that work queued after that may reuse the shared buffer."""
        if self._buffer is not None:
            with self._lock, self._card, contextlib.suppress(TruenearError):
                self._start_copy(on_host=False)

    def _finish(self) -> None:
        """Waits for it to end. Any error is kept for `result`."""
        with contextlib.suppress(TruenearError):
            self.result()

    def _start_copy(self, on_host: bool) -> SharedBuffer | None:
        """Queues the copy of the results, once. Returns the buffer, or None if the copy is done."""
        if self._error is not None:
            raise copy.copy(self._error)
        if (buffer := self._buffer) is None or self._is_copying:
            return buffer
        stream = self._queries.stream

        def send_again() -> Message:
            buffer.check_open()
            return buffer.start_search(self._request, self._attempts).result()

        try:
            with_retries(self._attempts, send_again, self._future.result)
            buffer.check_open()
            if on_host:
                _poll(buffer, buffer.done)
            else:
                self._card.wait(stream, buffer.done)
        except TruenearError as error:
            # A copy, since a traceback would hold the buffer.
            self._buffer, self._error = None, copy.copy(error)
            raise
        if self._address is not None:
            self._card.copy(self._address, buffer.results_address, self._size, stream)
        elif on_host:
            self._buffer = None
            return None
        self._card.record(buffer.copied, stream)
        self._is_copying = True
        return buffer


def _poll(buffer: SharedBuffer, event: int) -> None:
    """Unlike the driver's own wait, it can be interrupted, and it notices a server that has died."""
    started = time.monotonic()
    while not buffer.card.is_done(event):
        if time.monotonic() - started > _SPIN_SECONDS:
            time.sleep(_PAUSE_SECONDS)
            buffer.check_open()
