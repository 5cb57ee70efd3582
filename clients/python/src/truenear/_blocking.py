"""Runs plans on the calling thread."""

import functools
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import grpc

from ._channel import PARTS_IN_FLIGHT, Endpoint, pieces_of
from ._direct import Connection, address_of
from ._plan import Call, Calls, Download, Plan, Sleep, Step, T, Upload
from ._schema import Message, path_of, reply_type
from ._status import Attempts


def persist(attempts: Attempts, attempt: Callable[[], T], begun: Callable[[], T] | None = None) -> T:
    """`begun` finishes a first try that is already under way."""
    finish = begun or attempt
    while True:
        try:
            return finish()
        except grpc.RpcError as failure:
            time.sleep(attempts.pause_after(failure))
        finish = attempt


class BlockingTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self._channel = endpoint, endpoint.connect(grpc)
        self._stubs: dict[str, Any] = {}
        self._local_address = address_of(endpoint.target) if endpoint.credentials is None else None
        # Each thread that searches has its own.
        self._direct: weakref.WeakKeyDictionary[threading.Thread, Connection] = weakref.WeakKeyDictionary()

    def close(self) -> None:
        self._local_address = None
        self._channel.close()
        self._direct.clear()

    def _stub(self, method: str, shape: str = "unary_unary") -> Any:
        if method not in self._stubs:
            self._stubs[method] = getattr(self._channel, shape)(
                path_of(method), None, reply_type(method).FromString
            )
        return self._stubs[method]

    def run(self, plan: Plan[T], timeout: float | None) -> T:
        try:
            step = next(plan)
            while True:
                try:
                    answer = self._take(step, timeout)
                except BaseException as error:
                    step = plan.throw(error)
                else:
                    step = plan.send(answer)
        except StopIteration as end:
            result: T = end.value
            return result

    def _take(self, step: Step, timeout: float | None) -> Any:
        retries = self.endpoint.retries
        match step:
            case Call():
                attempts = Attempts(retries, timeout, step.repeatable, step.first)
                return persist(attempts, lambda: self._send(step, attempts))
            case Calls():
                return self._overlap(step.calls, timeout)
            case Download():
                attempts = Attempts(retries, timeout)
                return persist(attempts, lambda: self._download(step, attempts))
            case Upload():
                attempts = Attempts(retries, timeout, repeatable=False)
                return persist(attempts, lambda: self._upload(step, attempts))
            case Sleep():
                time.sleep(step.seconds)
        return None

    def _send(self, call: Call, attempts: Attempts) -> Message:
        if self._is_direct(call):
            return self._land(self._start(call, attempts))
        return self._stub(call.method)(b"".join(call.request), attempts.timeout(), self.endpoint.metadata)

    def _is_direct(self, call: Call) -> bool:
        return call.method == "SearchBatch" and self._local_address is not None

    def _start(self, call: Call, attempts: Attempts) -> Any:
        """Something with `result` and `cancel`."""
        timeout, metadata, address = attempts.timeout(), self.endpoint.metadata, self._local_address
        if address is None or not self._is_direct(call):
            return self._stub(call.method).future(b"".join(call.request), timeout, metadata)
        connection = self._direct.get(thread := threading.current_thread())
        if connection is None or not connection.is_usable():
            connection = self._direct[thread] = Connection(address, metadata, timeout)
        return connection.start(call.method, call.request, timeout)

    @staticmethod
    def _land(future: Any) -> Message:
        try:
            return future.result()
        finally:
            future.cancel()

    def _overlap(self, calls: Iterable[Call], timeout: float | None) -> list[Message]:
        replies: list[Message] = []
        flying: deque[tuple[Call, Attempts, Any]] = deque()

        def land() -> None:
            call, attempts, future = flying[0]
            replies.append(persist(attempts, functools.partial(self._send, call, attempts), future.result))
            flying.popleft()

        try:
            for call in calls:
                if len(flying) == PARTS_IN_FLIGHT:
                    land()
                attempts = Attempts(self.endpoint.retries, timeout, call.repeatable, call.first)
                flying.append((call, attempts, self._start(call, attempts)))
            while flying:
                land()
        finally:
            for *_, future in flying:
                future.cancel()
        return replies

    def _download(self, step: Download, attempts: Attempts) -> None:
        replies = self._stub(step.method, "unary_stream")(
            step.request, attempts.timeout(), self.endpoint.metadata
        )
        try:
            with step.path.open("wb") as file:
                file.writelines(reply.data for reply in replies)
        finally:
            replies.cancel()

    def _upload(self, step: Upload, attempts: Attempts) -> Message:
        requests = map(step.request_of, pieces_of(step.path))
        return self._stub(step.method, "stream_unary")(requests, attempts.timeout(), self.endpoint.metadata)
