"""What the server's refusals become. Arguments that cannot be sent raise ValueError or TypeError instead."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .results import SearchResult


class TruenearError(Exception):
    """A failed call."""

    code: str
    """A stable word such as "dimension_mismatch". It is "unreachable" if no server answered."""
    message: str
    """The server's own text."""
    retry_after: float | None
    """The seconds after which the same call may succeed, or None if it will not."""
    completed: int = 0
    """Of a write that was split, the leading points or ids whose parts were acknowledged."""

    def __init__(self, code: str, message: str, retry_after: float | None = None) -> None:
        super().__init__(code, message, retry_after)
        self.code, self.message, self.retry_after = code, message, retry_after

    @property
    def retryable(self) -> bool:
        return self.retry_after is not None

    def __str__(self) -> str:
        done = f"; the first {self.completed} were done" if self.completed else ""
        return f"{self.message} [{self.code}]{done}"


class InvalidRequestError(TruenearError):
    """Bad input, or input past a limit."""


class QueryError(InvalidRequestError):
    """Some queries of a search were refused. It describes the first."""

    result: "SearchResult"
    """The hits of the others, and every refusal."""


class AccessError(TruenearError):
    """The key or token is missing or wrong, or does not allow the call."""


class NotFoundError(TruenearError):
    """There is no such collection, alias, point, job or session."""


class ConflictError(TruenearError):
    """The name or id is taken."""


class FullError(TruenearError):
    """The disk, a memory budget or the collection's quota is full. Nothing was stored."""


class UnavailableError(TruenearError):
    """The server is busy, starting, stopping or out of reach, and the retries have run out."""


class DeadlineExceededError(TruenearError):
    """The timeout passed. A write may still have committed."""


class JobError(TruenearError):
    """A job that was waited for failed or was cancelled."""


class CudaError(TruenearError):
    """This process's NVIDIA driver is missing, or refused a call."""


def refuse(argument: str, value: Any, expected: str) -> TypeError:
    return TypeError(f"`{argument}` must be {expected}, not {type(value).__name__}")
