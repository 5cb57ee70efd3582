"""Each operation is written once, as a generator of steps that a blocking or an async transport runs."""

import copy
import functools
from collections.abc import Callable, Coroutine, Generator, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

from ._schema import Message
from ._wire import Buffers

T = TypeVar("T")
P = ParamSpec("P")
H = TypeVar("H", bound="Handle")


@dataclass
class Call:
    """One call. The generator is sent its reply."""

    method: str
    request: Buffers
    # Whether to send it again when it may already have taken effect.
    repeatable: bool = True
    # The place of its first query or bag in the caller's input.
    first: int = 0


@dataclass
class Calls:
    """Calls that may overlap, each encoded just before it is sent. The generator is sent their replies."""

    calls: Iterable[Call]


@dataclass
class Download:
    """A call whose replies each have `data`, which goes to a file."""

    method: str
    request: bytes
    path: Path


@dataclass
class Upload:
    """A call with a request for each piece of a file. The generator is sent its reply."""

    method: str
    path: Path
    request_of: Callable[[bytes], bytes]


@dataclass
class Sleep:
    seconds: float


Step = Call | Calls | Download | Upload | Sleep
# A step that fails raises its error inside the generator.
Plan = Generator[Step, Any, T]


def call(method: str, request: Message, repeatable: bool = True) -> Call:
    return Call(method, [request.SerializeToString()], repeatable)


class Handle:
    """The base of clients and collections."""

    def __init__(self, transport: Any, timeout: float | None) -> None:
        self._transport, self._timeout = transport, timeout

    def with_timeout(self: H, seconds: float | None) -> H:
        """A copy on the same connection, each of whose calls may take this long, retries included."""
        other = copy.copy(self)
        other._timeout = seconds
        return other

    def with_consistency(
        self: H, consistency: Literal["fresh", "local"], min_sequence: int | None = None
    ) -> H:
        """A copy on the same connection, whose reads in a cluster have this consistency.

        `fresh` sees every acknowledged write. `local` sees what its node holds, without asking the leader,
        and the collection at `min_sequence` or later.
        """
        options = {"truenear-consistency": consistency, "truenear-min-sequence": min_sequence}
        other, endpoint = copy.copy(self), self._transport.endpoint
        metadata = {**dict(endpoint.metadata), **options}.items()
        other._transport = copy.copy(self._transport)
        other._transport.endpoint = replace(
            endpoint, metadata=tuple((name, str(value)) for name, value in metadata if value is not None)
        )
        return other


class CollectionHandle(Handle):
    """The base of the blocking and the async collection."""

    def __init__(self, client: Handle, name: str) -> None:
        super().__init__(client._transport, client._timeout)
        self.name = name

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def blocking(operation: Callable[Concatenate[H, P], Plan[T]]) -> Callable[Concatenate[H, P], T]:
    @functools.wraps(operation)
    def method(self: H, /, *args: P.args, **kwargs: P.kwargs) -> T:
        answer: T = self._transport.run(operation(self, *args, **kwargs), self._timeout)
        return answer

    return method


def awaitable(
    operation: Callable[Concatenate[H, P], Plan[T]],
) -> Callable[Concatenate[H, P], Coroutine[Any, Any, T]]:
    @functools.wraps(operation)
    async def method(self: H, /, *args: P.args, **kwargs: P.kwargs) -> T:
        answer: T = await self._transport.run(operation(self, *args, **kwargs), self._timeout)
        return answer

    return method
