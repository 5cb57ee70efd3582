"""Runs plans on the calling thread."""

import functools
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import grpc

from ._channel import PARTS_IN_FLIGHT, Endpoint, pieces_of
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
        self.endpoint, self.channel = endpoint, endpoint.connect(grpc)
        self._stubs: dict[str, Any] = {}

    def stub(self, method: str, shape: str = "unary_unary") -> Any:
        if method not in self._stubs:
            self._stubs[method] = getattr(self.channel, shape)(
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
        return self.stub(call.method)(call.request, attempts.timeout(), self.endpoint.metadata)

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
                future = self.stub(call.method).future(
                    call.request, attempts.timeout(), self.endpoint.metadata
                )
                flying.append((call, attempts, future))
            while flying:
                land()
        finally:
            for *_, future in flying:
                future.cancel()
        return replies

    def _download(self, step: Download, attempts: Attempts) -> None:
        replies = self.stub(step.method, "unary_stream")(
            step.request, attempts.timeout(), self.endpoint.metadata
        )
        try:
            with step.path.open("wb") as file:
                file.writelines(reply.data for reply in replies)
        finally:
            replies.cancel()

    def _upload(self, step: Upload, attempts: Attempts) -> Message:
        requests = map(step.request_of, pieces_of(step.path))
        return self.stub(step.method, "stream_unary")(requests, attempts.timeout(), self.endpoint.metadata)
