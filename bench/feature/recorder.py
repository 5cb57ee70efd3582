"""Takes gRPC messages from a client, so that they can be sent again with none of the client's own work."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc

from .native import Call

NO_LIMITS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]


class Recorder:
    """Point a client at `port`. Each of its calls gets an empty message, and none reaches the server."""

    def __init__(self, server_address: str) -> None:
        self._channel = grpc.insecure_channel(server_address, NO_LIMITS)
        self._taken: list[tuple[str, bytes]] = []
        self._server = grpc.server(ThreadPoolExecutor(1), [self], options=NO_LIMITS)
        self.port: int = self._server.add_insecure_port("127.0.0.1:0")
        self._server.start()

    def close(self) -> None:
        self._server.stop(1).wait()
        self._channel.close()

    def service(self, details: Any) -> Any:
        def take(message: bytes, _: object) -> bytes:
            self._taken.append((details.method, message))
            return b""

        return grpc.unary_unary_rpc_method_handler(take)

    def replay(self, call: Call | None) -> Call | None:
        """What sends the messages of `call` to the server, all at once if the client made several."""
        if call is None:
            return None
        self._taken.clear()
        # A client may not make sense of the empty reply.
        with contextlib.suppress(ValueError, IndexError):
            call()
        sends = [(self._channel.unary_unary(method), message) for method, message in self._taken]
        if len(sends) > 1:
            return lambda: [reply.result() for reply in [send.future(message) for send, message in sends]]
        [(send, message)] = sends
        return lambda: send(message)
