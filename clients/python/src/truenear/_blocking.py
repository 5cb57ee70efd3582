"""Runs plans on the calling thread."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import grpc

from ._channel import PARTS_IN_FLIGHT, Channels, Endpoint, pieces_of
from ._plan import Call, Calls, Download, Plan, Sleep, Step, T, Upload
from ._schema import Message
from ._status import Attempts


def with_retries(attempts: Attempts, attempt: Callable[[], T], first: Callable[[], T] | None = None) -> T:
    """`first` waits for a first attempt that is already under way."""
    finish = first or attempt
    while True:
        try:
            return finish()
        except grpc.RpcError as failure:
            time.sleep(attempts.pause_after(failure))
        finish = attempt


class BlockingTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self._channels = endpoint, Channels(endpoint.addresses, grpc)

    def close(self) -> None:
        self._channels.close()

    def run(self, plan: Plan[T], timeout: float | None) -> T:
        try:
            step = next(plan)
            while True:
                try:
                    answer = self._run_step(step, timeout)
                except BaseException as error:
                    step = plan.throw(error)
                else:
                    step = plan.send(answer)
        except StopIteration as end:
            result: T = end.value
            return result

    def _run_step(self, step: Step, timeout: float | None) -> Any:
        retries = self.endpoint.retries
        match step:
            case Call():
                attempts = Attempts(retries, timeout, step.repeatable, step.first, self._channels)
                return with_retries(attempts, lambda: self._send(step, attempts))
            case Calls():
                return self._overlap(step.calls, timeout)
            case Download():
                attempts = Attempts(retries, timeout, channels=self._channels)
                return with_retries(attempts, lambda: self._download(step, attempts))
            case Upload():
                attempts = Attempts(retries, timeout, repeatable=False, channels=self._channels)
                return with_retries(attempts, lambda: self._upload(step, attempts))
            case Sleep():
                time.sleep(step.seconds)
        return None

    def _send(self, call: Call, attempts: Attempts) -> Message:
        send = self._channels.stub(attempts.place, call.method)
        return send(b"".join(call.request), attempts.timeout(), self.endpoint.metadata)

    def _overlap(self, calls: Iterable[Call], timeout: float | None) -> list[Message]:
        replies: list[Message] = []
        in_flight: deque[tuple[Call, Attempts, Any]] = deque()

        def finish_oldest() -> None:
            call, attempts, future = in_flight[0]
            replies.append(with_retries(attempts, lambda: self._send(call, attempts), future.result))
            in_flight.popleft()

        try:
            for call in calls:
                if len(in_flight) == PARTS_IN_FLIGHT:
                    finish_oldest()
                attempts = Attempts(
                    self.endpoint.retries, timeout, call.repeatable, call.first, self._channels
                )
                start = self._channels.stub(attempts.place, call.method).future
                future = start(b"".join(call.request), attempts.timeout(), self.endpoint.metadata)
                in_flight.append((call, attempts, future))
            while in_flight:
                finish_oldest()
        finally:
            for *_, future in in_flight:
                future.cancel()
        return replies

    def _download(self, step: Download, attempts: Attempts) -> None:
        replies = self._channels.stub(attempts.place, step.method, "unary_stream")(
            step.request, attempts.timeout(), self.endpoint.metadata
        )
        try:
            with step.path.open("wb") as file:
                file.writelines(reply.data for reply in replies)
        finally:
            replies.cancel()

    def _upload(self, step: Upload, attempts: Attempts) -> Message:
        requests = map(step.request_of, pieces_of(step.path))
        send = self._channels.stub(attempts.place, step.method, "stream_unary")
        return send(requests, attempts.timeout(), self.endpoint.metadata)
