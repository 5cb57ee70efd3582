"""What a session holds: its own connection, the call that keeps it open, and the imported handles."""

import contextlib
import itertools
import threading
import weakref
from typing import Any

from .._blocking import BlockingTransport, persist
from .._channel import Endpoint
from .._schema import Message
from .._status import Attempts
from ..errors import DeadlineExceededError, NotFoundError
from ._driver import card_at


class Link:
    """It is released with the last object that can still reach the buffer, and the server then frees that."""

    def __init__(self, endpoint: Endpoint, timeout: float | None, request: Message) -> None:
        self.endpoint, self.timeout, self._turns = endpoint, timeout, itertools.count(1)
        self._transport = BlockingTransport(endpoint)
        cleanup = contextlib.ExitStack()
        self._release = weakref.finalize(self, cleanup.close)
        self._release.atexit = False
        cleanup.callback(_close_aside, self._transport.channel)
        try:
            attempts = self.attempts()
            self.opened = persist(attempts, lambda: self._open(request.SerializeToString(), attempts))
            self.card = card = card_at(self.opened.pci_bus_id)

            def own(handle: int, free: str) -> int:
                cleanup.callback(card.release, free, handle)
                return handle

            with card:
                self.address = own(card.open_memory(self.opened.memory), "cuIpcCloseMemHandle")
                self.ready = own(card.open_event(self.opened.ready_event), "cuEventDestroy_v2")
                self.done = own(card.open_event(self.opened.done_event), "cuEventDestroy_v2")
                self.copied = own(card.create_event(), "cuEventDestroy_v2")
        except BaseException:
            self._release()
            raise

    def _open(self, request: bytes, attempts: Attempts) -> Message:
        # A deadline on the call would end the session too.
        self._call = self._transport.stub("OpenDeviceSession", "unary_stream")(
            request, None, self.endpoint.metadata
        )
        left = attempts.timeout()
        timer = threading.Timer(threading.TIMEOUT_MAX if left is None else left, self._call.cancel)
        timer.start()
        try:
            return next(self._call)
        except Exception:
            if left is not None and self._call.cancelled():
                raise DeadlineExceededError(
                    "deadline_exceeded", "the session did not open in time", 0.0
                ) from None
            raise
        finally:
            timer.cancel()

    def attempts(self) -> Attempts:
        return Attempts(self.endpoint.retries, self.timeout)

    def check(self) -> None:
        """The events must not be used once the server has destroyed them."""
        if not self._call.is_active():
            raise NotFoundError(
                "session_not_found", "the server has ended the device session; open a new one"
            )

    def send(self, request: Message, attempts: Attempts) -> Any:
        self.check()
        request.session, request.turn = self.opened.session, next(self._turns)
        stub = self._transport.stub("SearchDevice")
        return stub.future(request.SerializeToString(), attempts.timeout(), self.endpoint.metadata)


def _close_aside(channel: Any) -> None:
    """Closing waits for gRPC's own thread, on which a garbage collection may be running this."""
    with contextlib.suppress(RuntimeError):
        threading.Thread(target=channel.close, name="truenear-close").start()
