"""Where the server is, and how to connect to it."""

import ipaddress
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc

from ._schema import path_of, reply_type

DEFAULT_ADDRESS = "127.0.0.1:6334"
# Parts of one operation that are under way at once.
PARTS_IN_FLIGHT = 4
_FILE_PIECE_BYTES = 1 << 20
_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_send_message_length", -1),
    # Otherwise channels to one address share a connection.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Large replies need not wait for the window to be probed open.
    ("grpc.http2.lookahead_bytes", 16 << 20),
    ("grpc.http2.max_frame_size", 1 << 20),
    # grpcio's own retries would keep a copy of each request, and the client has its own rules for them.
    ("grpc.enable_retries", 0),
)


@dataclass(frozen=True)
class Endpoint:
    target: str
    retries: int
    credentials: Any
    metadata: tuple[tuple[str, str], ...] = field(repr=False)

    @classmethod
    def parse(
        cls, address: str, api_key: str | None, ca_cert: str | os.PathLike[str] | None, retries: int
    ) -> "Endpoint":
        key = os.environ.get("TRUENEAR_API_KEY") if api_key is None else api_key
        if key and not re.fullmatch(r"[!-~]+", key):
            raise ValueError("an API key has only printable ASCII, and no spaces")
        scheme, _, target = address.rpartition("://")
        if address.startswith("unix:"):
            scheme, target = "", address
        if scheme not in ("", "http", "https") or not target:
            raise ValueError(f"{address!r} is not HOST:PORT, https://HOST:PORT or unix:PATH")
        if ca_cert is not None and scheme != "https":
            raise ValueError("`ca_cert` needs an address that begins with https://")
        roots = None if ca_cert is None else Path(ca_cert).read_bytes()
        credentials = grpc.ssl_channel_credentials(roots) if scheme == "https" else None
        return cls(target.rstrip("/"), retries, credentials, (("api-key", key),) if key else ())

    def connect(self, api: Any) -> Any:
        """A channel of `grpc` or of `grpc.aio`."""
        options: list[tuple[str, Any]] = list(_OPTIONS)
        if self.target.startswith("unix:"):
            # Some releases would send the socket's path as the host's name.
            options.append(("grpc.default_authority", "localhost"))
        if is_local(self.target):
            # grpcio would send even these calls, and their key, to a proxy that the environment names.
            options.append(("grpc.enable_http_proxy", 0))
        if self.credentials is None:
            return api.insecure_channel(self.target, options)
        return api.secure_channel(self.target, self.credentials, options)


def is_local(target: str) -> bool:
    """Whether a target is a Unix socket, or names this host by a loopback or unspecified address."""
    host = re.sub(r"^(dns|ipv4|ipv6):|:\d+$", "", target).strip("[]").rstrip(".").lower()
    try:
        address = ipaddress.ip_address(host.removeprefix("::ffff:"))
    except ValueError:
        return target.startswith("unix:") or host.rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def stub(channel: Any, method: str, shape: str = "unary_unary") -> Any:
    """A callable for one method, which takes an encoded request and decodes the reply."""
    return getattr(channel, shape)(path_of(method), None, reply_type(method).FromString)


def pieces_of(path: Path) -> Iterator[bytes]:
    """Gives at least one piece, so that even an empty file's request names its collection."""
    with path.open("rb") as file:
        yield file.read(_FILE_PIECE_BYTES)
        yield from iter(lambda: file.read(_FILE_PIECE_BYTES), b"")
