"""Runs plans on an asyncio loop."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any

import grpc
import grpc.aio

from ._channel import PARTS_IN_FLIGHT, Channels, Endpoint, pieces_of
from ._plan import Call, Calls, Download, Plan, Sleep, Step, T, Upload
from ._schema import Message
from ._status import Attempts


async def with_retries(attempts: Attempts, attempt: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await attempt()
        except grpc.RpcError as failure:
            await asyncio.sleep(attempts.pause_after(failure))


class AsyncTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self._channels = endpoint, Channels(endpoint.addresses, grpc.aio)

    async def close(self) -> None:
        await asyncio.gather(*self._channels.close())

    async def run(self, plan: Plan[T], timeout: float | None) -> T:
        try:
            step = next(plan)
            while True:
                try:
                    answer = await self._run_step(step, timeout)
                except BaseException as error:
                    step = plan.throw(error)
                else:
                    step = plan.send(answer)
        except StopIteration as end:
            result: T = end.value
            return result

    def _start(self, method: str, shape: str, request: Any, attempts: Attempts) -> Any:
        return self._channels.stub(attempts.place, method, shape)(
            request, timeout=attempts.timeout(), metadata=self.endpoint.metadata
        )

    async def _run_step(self, step: Step, timeout: float | None) -> Any:
        retries = self.endpoint.retries
        match step:
            case Call():
                attempts = Attempts(retries, timeout, step.repeatable, step.first, self._channels)
                return await with_retries(
                    attempts,
                    lambda: self._start(step.method, "unary_unary", b"".join(step.request), attempts),
                )
            case Calls():
                return await self._overlap(step.calls, timeout)
            case Download():
                attempts = Attempts(retries, timeout, channels=self._channels)
                return await with_retries(attempts, lambda: self._download(step, attempts))
            case Upload():
                attempts = Attempts(retries, timeout, repeatable=False, channels=self._channels)
                return await with_retries(
                    attempts, lambda: self._start(step.method, "stream_unary", _requests(step), attempts)
                )
            case Sleep():
                await asyncio.sleep(step.seconds)
        return None

    async def _overlap(self, calls: Iterable[Call], timeout: float | None) -> list[Message]:
        replies: list[Message] = []
        in_flight: deque[asyncio.Task[Message]] = deque()
        try:
            for call in calls:
                if len(in_flight) == PARTS_IN_FLIGHT:
                    replies.append(await in_flight.popleft())
                in_flight.append(asyncio.create_task(self._run_step(call, timeout)))
                # Let it start sending while the next request is encoded.
                await asyncio.sleep(0)
            while in_flight:
                replies.append(await in_flight.popleft())
        finally:
            for task in in_flight:
                task.cancel()
            await asyncio.gather(*in_flight, return_exceptions=True)
        return replies

    async def _download(self, step: Download, attempts: Attempts) -> None:
        replies = self._start(step.method, "unary_stream", step.request, attempts)
        try:
            with step.path.open("wb") as file:
                async for reply in replies:
                    await asyncio.to_thread(file.write, reply.data)
        finally:
            replies.cancel()


async def _requests(step: Upload) -> AsyncIterator[bytes]:
    pieces = pieces_of(step.path)
    while (piece := await asyncio.to_thread(next, pieces, None)) is not None:
        yield step.request_of(piece)
