"""What a session holds: its own connection, the call that keeps it open, and the imported handles."""

import contextlib
import itertools
import weakref

from .._blocking import persist
from .._channel import Endpoint
from .._direct import Connection, Stream, address_of
from .._schema import Message
from .._status import Attempts
from ..errors import InvalidRequestError, NotFoundError
from ._driver import card_at


class Link:
    """It is released with the last object that can still reach the buffer, and the server then frees that."""

    def __init__(self, endpoint: Endpoint, timeout: float | None, request: Message) -> None:
        self._endpoint, self._timeout, self._turns = endpoint, timeout, itertools.count(1)
        self._cleanup = cleanup = contextlib.ExitStack()
        release = weakref.finalize(self, cleanup.close)
        release.atexit = False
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
            release()
            raise
        self.queries_address: int = self.address + self.opened.queries.offset
        self.results_address: int = self.address + self.opened.results.offset

    def _open(self, request: bytes, attempts: Attempts) -> Message:
        address, timeout = address_of(self._endpoint.target), attempts.timeout()
        if not isinstance(address, str):
            cause = "device input needs a client whose address is unix:PATH, for the server's --unix-socket"
            raise InvalidRequestError("no_device_input", cause)
        self.connection = Connection(address, self._endpoint.metadata, timeout)
        self._cleanup.callback(self.connection.close)
        self._call = self.connection.start("OpenDeviceSession", [request], timeout, stays_open=True)
        return self._call.result(stays_open=True)

    def attempts(self) -> Attempts:
        return Attempts(self._endpoint.retries, self._timeout)

    def check(self) -> None:
        """The events must not be used once the server has destroyed them."""
        if not self._call.is_open():
            raise NotFoundError(
                "session_not_found", "the server has ended the device session; open a new one"
            )

    def send(self, request: Message, attempts: Attempts) -> Stream:
        request.session, request.turn = self.opened.session, next(self._turns)
        return self.connection.start("SearchDevice", [request.SerializeToString()], attempts.timeout())
