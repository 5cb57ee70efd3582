"""The GPU buffer that a session shares with the server, its events, and the call that keeps them alive."""

import contextlib
import itertools
import threading
import weakref
from typing import Any

import grpc

from .._blocking import with_retries
from .._channel import Endpoint, stub
from .._schema import Message
from .._status import Attempts
from ..errors import DeadlineExceededError, InvalidRequestError, NotFoundError
from ._driver import card_at


class SharedBuffer:
    """It is released with the last object that can still reach the memory, and the server then frees that."""

    def __init__(self, endpoint: Endpoint, timeout: float | None, request: Message) -> None:
        address = endpoint.addresses[0]
        if not address.target.startswith("unix:"):
            cause = "device input needs a client whose address is unix:PATH, for the server's --unix-socket"
            raise InvalidRequestError("no_device_input", cause)
        self._endpoint, self._timeout, self._turns = endpoint, timeout, itertools.count(1)
        # A session is valid only on the connection that opened it. grpcio closes a dropped channel.
        self.channel = address.connect(grpc)
        self._search = stub(self.channel, "SearchDevice")
        self._cleanup = cleanup = contextlib.ExitStack()
        release = weakref.finalize(self, cleanup.close)
        release.atexit = False
        try:
            attempts = self.attempts()
            self.opened = with_retries(attempts, lambda: self._open(request.SerializeToString(), attempts))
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
            release()
            raise
        self.queries_address: int = self.address + self.opened.queries.offset
        self.results_address: int = self.address + self.opened.results.offset

    def _open(self, request: bytes, attempts: Attempts) -> Message:
        timeout = attempts.timeout()
        call = stub(self.channel, "OpenDeviceSession", "unary_stream")(request, None, self._endpoint.metadata)
        self._call = call
        self._cleanup.callback(call.cancel)
        # The call lasts as long as the session, so a timer and not a deadline bounds the wait for its reply.
        timer = threading.Timer(timeout or threading.TIMEOUT_MAX, call.cancel)
        timer.start()
        try:
            return next(call)
        except grpc.RpcError:
            if call.cancelled():
                raise DeadlineExceededError("deadline_exceeded", "the timeout has passed", 0.0) from None
            raise
        finally:
            timer.cancel()

    def attempts(self) -> Attempts:
        return Attempts(self._endpoint.retries, self._timeout)

    def check_open(self) -> None:
        """The events must not be used once the server has destroyed them."""
        if not self._call.is_active():
            raise NotFoundError(
                "session_not_found", "the server has ended the device session; open a new one"
            )

    def start_search(self, request: Message, attempts: Attempts) -> Any:
        """Gives the future of the reply."""
        request.session, request.turn = self.opened.session, next(self._turns)
        return self._search.future(request.SerializeToString(), attempts.timeout(), self._endpoint.metadata)
