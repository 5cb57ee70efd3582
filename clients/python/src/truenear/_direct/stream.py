"""One call on a direct connection."""

import base64
import contextlib
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import grpc

from .._schema import Message, reply_type
from . import headers

if TYPE_CHECKING:
    from .connection import Connection

# A flag, and then the message's length.
PREFIX_BYTES = 5
_STATUSES = {str(status.value[0]): status for status in grpc.StatusCode}


class Failure(grpc.RpcError):  # type: ignore[misc]
    """It has the methods of grpcio's own failures."""

    def __init__(self, status: Any, message: str, details: bytes = b"") -> None:
        super().__init__(status, message, details)

    def code(self) -> Any:
        return self.args[0]

    def details(self) -> Any:
        return self.args[1]

    def trailing_metadata(self) -> list[tuple[str, bytes]]:
        return [("grpc-status-details-bin", self.args[2])]


class Stream:
    def __init__(self, connection: "Connection", id: int, method: str, deadline: float | None) -> None:
        self.id, self.deadline, self._method, self._connection = id, deadline, method, connection
        self.sent_bytes = self.granted_bytes = 0
        self.received = bytearray()
        # The last block of headers, which is read only if no message came.
        self.headers = b""
        self.is_ending = self.has_ended = False
        self.broken: tuple[Any, str] | None = None

    def has_message(self) -> bool:
        return len(self.received) >= PREFIX_BYTES + int.from_bytes(self.received[1:PREFIX_BYTES], "big")

    def result(self, stays_open: bool = False) -> Message:
        """Waits for the reply, or for the first of a stream of them."""
        self._connection.drive(self, lambda: stays_open and self.has_message())
        if self.has_message():
            return reply_type(self._method).FromString(bytes(memoryview(self.received)[PREFIX_BYTES:]))
        if self.broken is not None:
            raise Failure(*self.broken)
        with contextlib.suppress(IndexError, KeyError, ValueError):
            found = headers.decode(self.headers)
            details = base64.b64decode(found.get("grpc-status-details-bin", "") + "==")
            raise Failure(_STATUSES[found["grpc-status"]], unquote(found.get("grpc-message", "")), details)
        raise Failure(grpc.StatusCode.UNKNOWN, "the reply is not gRPC; is this the server's gRPC port?")

    def is_open(self) -> bool:
        self._connection.refresh()
        return not self.has_ended

    def cancel(self) -> None:
        self._connection.reset(self, grpc.StatusCode.CANCELLED, "the call was cancelled")
