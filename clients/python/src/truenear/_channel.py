"""Where the servers are, and how to connect to them."""

import ipaddress
import os
import re
import threading
from collections.abc import Iterator, Sequence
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
# A machine that is lost closes no connection. Where there is another to turn to, these find that out.
_FAILOVER_OPTIONS = (
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Despite its name, this is how long connecting may take.
    ("grpc.min_reconnect_backoff_ms", 5_000),
)


@dataclass(frozen=True)
class Address:
    target: str
    credentials: Any

    @classmethod
    def parse(cls, address: str, ca_cert: str | os.PathLike[str] | None) -> "Address":
        scheme, _, target = address.rpartition("://")
        if address.startswith("unix:"):
            scheme, target = "", address
        if scheme not in ("", "http", "https") or not target:
            raise ValueError(f"{address!r} is not HOST:PORT, https://HOST:PORT or unix:PATH")
        if ca_cert is not None and scheme != "https":
            raise ValueError("`ca_cert` needs an address that begins with https://")
        roots = None if ca_cert is None else Path(ca_cert).read_bytes()
        return cls(target.rstrip("/"), grpc.ssl_channel_credentials(roots) if scheme == "https" else None)

    def connect(self, api: Any, is_one_of_several: bool = False) -> Any:
        """A channel of `grpc` or of `grpc.aio`."""
        options: list[tuple[str, Any]] = [*_OPTIONS, *(_FAILOVER_OPTIONS if is_one_of_several else ())]
        if self.target.startswith("unix:"):
            # Some releases would send the socket's path as the host's name.
            options.append(("grpc.default_authority", "localhost"))
        if is_local(self.target):
            # grpcio would send even these calls, and their key, to a proxy that the environment names.
            options.append(("grpc.enable_http_proxy", 0))
        if self.credentials is None:
            return api.insecure_channel(self.target, options)
        return api.secure_channel(self.target, self.credentials, options)


@dataclass(frozen=True)
class Endpoint:
    addresses: tuple[Address, ...]
    retries: int
    metadata: tuple[tuple[str, str], ...] = field(repr=False)

    @classmethod
    def parse(
        cls,
        address: str | Sequence[str],
        api_key: str | None,
        ca_cert: str | os.PathLike[str] | None,
        retries: int,
    ) -> "Endpoint":
        key = os.environ.get("TRUENEAR_API_KEY") if api_key is None else api_key
        if key and not re.fullmatch(r"[!-~]+", key):
            raise ValueError("an API key has only printable ASCII, and no spaces")
        if isinstance(address, str):
            # A comma in a socket's path, or in one of gRPC's own lists, is part of the address.
            is_whole = address.startswith(("unix:", "ipv4:", "ipv6:"))
            address = [address] if is_whole else [one.strip() for one in address.split(",")]
        if not (addresses := tuple(Address.parse(one, ca_cert) for one in address)):
            raise ValueError("`address` is an empty list")
        return cls(addresses, retries, (("api-key", key),) if key else ())


class Channels:
    """A channel to each address, and which is in use. The copies of a client share them."""

    def __init__(self, addresses: Sequence[Address], api: Any) -> None:
        self._addresses, self._api, self._lock = addresses, api, threading.Lock()
        # An async channel belongs to the loop that made it, so each is made by its first call.
        self._channels: dict[int, Any] = {}
        self._stubs: dict[tuple[int, str], Any] = {}
        self._is_closed = False
        self.count, self.current = len(addresses), 0

    def stub(self, place: int, method: str, shape: str = "unary_unary") -> Any:
        """A callable for one method of the server at this place in the list."""
        with self._lock:
            if self._is_closed:
                raise ValueError("the client is closed")
            if place not in self._channels:
                self._channels[place] = self._addresses[place].connect(self._api, self.count > 1)
            if (place, method) not in self._stubs:
                self._stubs[place, method] = stub(self._channels[place], method, shape)
            return self._stubs[place, method]

    def leave(self, place: int) -> int:
        """Gives the next place, where new calls go too, unless another call has already led them away."""
        following = (place + 1) % self.count
        with self._lock:
            if self.current == place:
                self.current = following
        return following

    def close(self) -> list[Any]:
        """Gives what each channel's `close` does, which for async ones must be awaited."""
        with self._lock:
            self._is_closed = True
        return [channel.close() for channel in self._channels.values()]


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
