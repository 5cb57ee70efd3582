"""The client's side of HTTP/2 (RFC 9113), as far as calls with one request need it."""

import functools
import itertools
import os
import re
import select
import socket
import struct
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from grpc import StatusCode

from .._schema import path_of
from .._wire import Buffers
from . import headers
from .stream import Stream

Address = str | tuple[str, int]

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW, _CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
_END_STREAM, _ACK, _END_HEADERS, _PADDED, _PRIORITY = 1, 1, 4, 8, 0x20
_TABLE_SIZE, _PUSH, _INITIAL_WINDOW, _FRAME_SIZE = 1, 2, 4, 5
_CANCEL = 8
_HEAD_BYTES, _FIRST_WINDOW, _FIRST_FRAME_SIZE, _NUMBER_MAX = 9, 65_535, 16_384, 2**31 - 1
_OUR_SETTINGS = {_TABLE_SIZE: 0, _PUSH: 0, _INITIAL_WINDOW: _NUMBER_MAX, _FRAME_SIZE: 1 << 20}
_BUFFERS_AT_ONCE = 256
_TENDING_SECONDS = 0.25


def address_of(target: str) -> Address | None:
    """Only of a target on this host."""
    if not hasattr(select, "poll"):
        return None
    if found := re.fullmatch(r"unix:(?://)?([^%?#]+)", target):
        return found[1]
    found = re.fullmatch(r"(localhost|127\.\d+\.\d+\.\d+|\[::1\]):(\d+)", target)
    return (found[1].strip("[]"), int(found[2])) if found else None


@functools.cache
def _path_header(method: str) -> bytes:
    return headers.encode([(":path", path_of(method))])


def _head(kind: int, flags: int, stream: int, length: int) -> bytes:
    return struct.pack(">IBI", length << 8 | kind, flags, stream)


class Connection:
    """Whichever thread waits for a call does the reading and writing. A failure ends every call."""

    def __init__(
        self, address: Address, metadata: tuple[tuple[str, str], ...], timeout: float | None
    ) -> None:
        self._lock, self._process = threading.RLock(), os.getpid()
        self._streams: dict[int, Stream] = {}
        self._next_id, self._is_leaving, self._loss = 1, False, ""
        self._settings = {_INITIAL_WINDOW: _FIRST_WINDOW, _FRAME_SIZE: _FIRST_FRAME_SIZE}
        self._window, self._unreturned_bytes = _FIRST_WINDOW, 0
        self._incoming, self._scratch = bytearray(), memoryview(bytearray(1 << 18))
        self._outgoing: deque[bytes | memoryview] = deque([b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"])
        self._queue(_SETTINGS, 0, 0, b"".join(struct.pack(">HI", *pair) for pair in _OUR_SETTINGS.items()))
        self._queue(_WINDOW, 0, 0, struct.pack(">I", _NUMBER_MAX - _FIRST_WINDOW))
        usual = [("content-type", "application/grpc"), ("te", "trailers"), *metadata]
        self._headers = headers.encode(
            [(":method", "POST"), (":scheme", "http"), (":authority", "localhost"), *usual]
        )
        try:
            self._socket = _connect(address, timeout)
        except OSError as error:
            self._loss = f"cannot connect to {address}: {error}"
            return
        weakref.finalize(self, self._socket.close)
        threading.Thread(target=_tend, args=(weakref.ref(self),), name="truenear", daemon=True).start()

    def is_usable(self) -> bool:
        self.refresh()
        return not (self._loss or self._is_leaving) and self._process == os.getpid()

    def close(self, reason: str = "the connection was closed") -> None:
        with self._lock:
            if not self._loss:
                self._loss = reason
                self._socket.close()
            self._outgoing.clear()
            for stream in list(self._streams.values()):
                self._end(stream, (StatusCode.UNAVAILABLE, self._loss))

    def start(self, method: str, request: Buffers, timeout: float | None, stays_open: bool = False) -> Stream:
        """Returns once the request has been sent. With `stays_open`, the timeout ends at the first reply."""
        with self._lock:
            stream = Stream(
                self, self._next_id, method, None if timeout is None else time.monotonic() + timeout
            )
            self._streams[stream.id], self._next_id = stream, stream.id + 2
            if self._loss or stream.id > _NUMBER_MAX:
                self.close("the connection has run out of calls")
                return stream
            block = _path_header(method) + self._headers
            if timeout is not None and timeout < 1e5 and not stays_open:
                block += headers.encode([("grpc-timeout", f"{int(timeout * 1e3) + 1}m")])
            try:
                self._queue(_HEADERS, _END_HEADERS, stream.id, block)
                self._send_body(stream, deque([struct.pack(">BI", 0, sum(map(len, request))), *request]))
                self.drive(stream, lambda: not self._outgoing)
            except BaseException:
                self.close("a request was interrupted")
                raise
            return stream

    def _send_body(self, stream: Stream, pieces: deque[bytes | memoryview]) -> None:
        def room() -> int:
            own = self._settings[_INITIAL_WINDOW] + stream.granted_bytes - stream.sent_bytes
            return min(own, self._window, self._settings[_FRAME_SIZE])

        left = sum(map(len, pieces))
        while left:
            self.drive(stream, lambda: room() > 0)
            if stream.has_ended:
                # The server refused it early, and must not wait for the rest.
                self._queue(_RESET, 0, stream.id, struct.pack(">I", _CANCEL))
                return
            size = min(room(), left)
            left, self._window, stream.sent_bytes = left - size, self._window - size, stream.sent_bytes + size
            self._outgoing.append(_head(_DATA, 0 if left else _END_STREAM, stream.id, size))
            self._outgoing += _take(pieces, size)

    def drive(self, stream: Stream, is_enough: Callable[[], bool]) -> None:
        """Reads and writes until that is enough, the stream ends or its deadline passes."""
        with self._lock:
            while not (stream.has_ended or is_enough()):
                left = None if stream.deadline is None else stream.deadline - time.monotonic()
                if not (self._outgoing and self._write()) and not stream.has_ended:
                    poll = select.poll()
                    poll.register(self._socket, select.POLLIN | (select.POLLOUT if self._outgoing else 0))
                    if poll.poll(None if left is None else 1e3 * min(max(left, 0), 3600)):
                        self._read()
                    elif left is not None and left <= 0:
                        self.reset(stream, StatusCode.DEADLINE_EXCEEDED, "the timeout has passed")

    def refresh(self) -> bool:
        """Takes what has come and answers it, unless another thread is at work. False once closed."""
        if self._process == os.getpid() and self._lock.acquire(blocking=False):
            try:
                while not self._loss and (self._read() or (self._outgoing and self._write())):
                    pass
            finally:
                self._lock.release()
        return not self._loss

    def reset(self, stream: Stream, status: Any, message: str) -> None:
        with self._lock:
            if not stream.has_ended:
                self._end(stream, (status, message))
                self._queue(_RESET, 0, stream.id, struct.pack(">I", _CANCEL))
                self._write()

    def _queue(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        self._outgoing.append(_head(kind, flags, stream, len(payload)) + payload)

    def _end(self, stream: Stream, broken: tuple[Any, str] | None = None) -> None:
        stream.has_ended, stream.broken = True, broken
        del self._streams[stream.id]

    def _write(self) -> bool:
        try:
            _take(self._outgoing, self._socket.sendmsg(itertools.islice(self._outgoing, _BUFFERS_AT_ONCE)))
        except BlockingIOError:
            return False
        except OSError as error:
            self.close(f"the connection broke: {error}")
        return True

    def _read(self) -> bool:
        try:
            count = self._socket.recv_into(self._scratch)
            self._incoming += self._scratch[:count]
            while len(self._incoming) >= _HEAD_BYTES:
                first, flags, id = struct.unpack_from(">IBI", self._incoming)
                if first >> 8 > _OUR_SETTINGS[_FRAME_SIZE]:
                    raise ValueError("the other end does not speak plain HTTP/2")
                if len(self._incoming) < (end := _HEAD_BYTES + (first >> 8)):
                    break
                payload = self._incoming[_HEAD_BYTES:end]
                del self._incoming[:end]
                self._accept(first & 0xFF, flags, id & _NUMBER_MAX, payload)
            if count == 0:
                self.close("the server closed the connection")
        except BlockingIOError:
            return False
        except (OSError, ValueError, IndexError, struct.error) as error:
            self.close(f"the connection broke: {error}")
        except BaseException:
            self.close("a reply was interrupted")
            raise
        return True

    def _accept(self, kind: int, flags: int, id: int, payload: bytearray) -> None:
        if kind == _DATA:
            self._unreturned_bytes += len(payload)
            if self._unreturned_bytes > _NUMBER_MAX // 2:
                self._queue(_WINDOW, 0, 0, struct.pack(">I", self._unreturned_bytes))
                self._unreturned_bytes = 0
        if id in self._streams:
            self._accept_for(self._streams[id], kind, flags, payload)
        elif kind == _WINDOW and id == 0:
            self._window += struct.unpack(">I", payload)[0] & _NUMBER_MAX
        elif kind == _SETTINGS and not flags & _ACK:
            self._settings.update(struct.iter_unpack(">HI", payload))
            self._queue(_SETTINGS, _ACK, 0, b"")
        elif kind == _PING and not flags & _ACK:
            self._queue(_PING, _ACK, 0, bytes(payload))
        elif kind == _GO_AWAY:
            self._is_leaving, last = True, struct.unpack_from(">I", payload)[0] & _NUMBER_MAX
            for stream in [stream for stream in self._streams.values() if stream.id > last]:
                self._end(stream, (StatusCode.UNAVAILABLE, "the server is closing the connection"))

    def _accept_for(self, stream: Stream, kind: int, flags: int, payload: bytearray) -> None:
        if kind in (_DATA, _HEADERS) and flags & _PADDED:
            payload = payload[1 : len(payload) - payload[0]]
        if kind == _DATA:
            stream.received += payload
        elif kind == _HEADERS:
            stream.headers = bytes(payload[5 if flags & _PRIORITY else 0 :])
        elif kind == _CONTINUATION:
            stream.headers += payload
        elif kind == _WINDOW:
            stream.granted_bytes += struct.unpack(">I", payload)[0] & _NUMBER_MAX
        elif kind == _RESET:
            self._end(stream, (StatusCode.UNAVAILABLE, "the server reset the call"))
        stream.is_ending |= kind in (_DATA, _HEADERS) and bool(flags & _END_STREAM)
        if stream.is_ending and not stream.has_ended and (kind == _DATA or flags & _END_HEADERS):
            self._end(stream)


def _connect(address: Address, timeout: float | None) -> socket.socket:
    if isinstance(address, str):
        made = socket.socket(socket.AF_UNIX)
        try:
            # It does not grow by itself, as TCP's does.
            made.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
            made.settimeout(timeout)
            made.connect(address)
        except OSError:
            made.close()
            raise
    else:
        made = socket.create_connection(address, timeout)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    made.setblocking(False)
    return made


def _take(pieces: deque[bytes | memoryview], size: int) -> Buffers:
    """Removes the first `size` bytes, without copying them."""
    taken: Buffers = []
    while pieces and len(pieces[0]) <= size:
        taken.append(pieces.popleft())
        size -= len(taken[-1])
    if size:
        whole = memoryview(pieces[0])
        taken.append(whole[:size])
        pieces[0] = whole[size:]
    return taken


def _tend(reference: "weakref.ref[Connection]") -> None:
    """A server that is stopping waits for an answer to its ping, also from an idle client."""
    while (connection := reference()) is not None and connection.refresh():
        del connection
        time.sleep(_TENDING_SECONDS)
