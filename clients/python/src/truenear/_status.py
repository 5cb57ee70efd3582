"""From a gRPC status to an error, and whether to try again."""

import random
import re
import time

import grpc

from . import errors
from ._channel import Channels
from ._schema import pb
from .errors import TruenearError

_FIRST_BACKOFF_SECONDS = 0.2
_BACKOFF_SECONDS_MAX = 10.0
# grpcio takes a much longer one as already passed.
_TIMEOUT_SECONDS_MAX = 1e9
_CLASSES: dict[str, type[TruenearError]] = {
    "INVALID_ARGUMENT": errors.InvalidRequestError,
    "OUT_OF_RANGE": errors.InvalidRequestError,
    "UNAUTHENTICATED": errors.AccessError,
    "PERMISSION_DENIED": errors.AccessError,
    "NOT_FOUND": errors.NotFoundError,
    "ALREADY_EXISTS": errors.ConflictError,
    "UNAVAILABLE": errors.UnavailableError,
    "DEADLINE_EXCEEDED": errors.DeadlineExceededError,
}
# These refuse a call before it has done anything. After any other failure it may have taken effect.
_NO_EFFECT_CODES = ("queue_full", "rate_limited", "starting", "no_leader", "bucket_unavailable")
# Only its words tell whether grpcio failed before it sent anything.
_UNSENT = re.compile(r"failed to connect to all addresses|DNS resolution failed|errors resolving")


def renumber(message: str, first: int) -> str:
    """Counts a query or a bag from the start of the caller's input, rather than from that of its part."""
    return re.sub(r"\b(query|bag) (\d+)", lambda item: f"{item[1]} {first + int(item[2])}", message, count=1)


def error_of(failure: grpc.RpcError, first: int = 0) -> TruenearError:
    status, code, retry_after, hint = failure.code().name, None, None, ""
    for key, value in failure.trailing_metadata() or ():
        for detail in pb.RpcStatus.FromString(value).details if key == "grpc-status-details-bin" else ():
            if detail.type_url.endswith("/google.rpc.ErrorInfo"):
                code = pb.RpcErrorInfo.FromString(detail.value).reason
            elif detail.type_url.endswith("/google.rpc.RetryInfo"):
                delay = pb.RpcRetryInfo.FromString(detail.value).retry_delay
                retry_after = delay.seconds + delay.nanos / 1e9
    if code is None:
        code = "unreachable" if status == "UNAVAILABLE" else status.lower()
        hint = "; is this the gRPC port (6334 by default)?" if status == "UNIMPLEMENTED" else ""
        retry_after = _FIRST_BACKOFF_SECONDS if status in ("UNAVAILABLE", "DEADLINE_EXCEEDED") else None
    kind = _CLASSES.get(status, TruenearError)
    if status == "RESOURCE_EXHAUSTED":
        kind = errors.FullError if retry_after is None else errors.UnavailableError
    return kind(code, renumber(failure.details() or status, first) + hint, retry_after)


class Attempts:
    """The tries and the time that one call has left. A try goes round all the addresses if it must."""

    def __init__(
        self,
        retries: int,
        timeout: float | None,
        repeatable: bool = True,
        first: int = 0,
        channels: Channels | None = None,
    ) -> None:
        self._retries, self._repeatable, self._first = retries, repeatable, first
        self._deadline = None if timeout is None else time.monotonic() + min(timeout, _TIMEOUT_SECONDS_MAX)
        self._channels, self._failures, self._moves = channels, 0, 0
        # The place in the list of addresses to which the next request goes.
        self.place = channels.current if channels else 0

    def timeout(self) -> float | None:
        """The time for the next try."""
        left = self._left()
        if left is not None and left <= 0:
            raise errors.DeadlineExceededError("deadline_exceeded", "the timeout has passed", 0.0)
        return left

    def _left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def _move_on(self) -> bool:
        """Goes to the next address, and says whether this try has yet to ask it."""
        if self._channels is None:
            return False
        self.place, self._moves = self._channels.leave(self.place), self._moves + 1
        return self._moves % self._channels.count != 0

    def pause_after(self, failure: grpc.RpcError) -> float:
        """The seconds to wait before the next try. Raises the error if there is to be none."""
        error, left = error_of(failure, self._first), self._left()
        is_unsent = error.code == "unreachable" and _UNSENT.match(error.message)
        is_safe = self._repeatable or error.code in _NO_EFFECT_CODES or is_unsent
        is_untried = failure.code().name in ("UNAVAILABLE", "DEADLINE_EXCEEDED") and self._move_on()
        if error.retry_after is None or not is_safe:
            raise error from None
        if is_untried and (left is None or left > 0):
            return 0.0
        if self._failures >= self._retries:
            raise error from None
        backoff = min(_FIRST_BACKOFF_SECONDS * 2 ** min(self._failures, 16), _BACKOFF_SECONDS_MAX)
        # The system's generator, since the caller may have seeded the module's.
        pause = max(error.retry_after, backoff) * random.SystemRandom().uniform(1, 1.25)
        if left is not None and pause >= left:
            raise error from None
        self._failures += 1
        return pause
