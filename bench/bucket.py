"""A MinIO of the benchmark's own on loopback, a proxy that delays its requests, and a bare S3 client."""

import contextlib
import hashlib
import hmac
import http.client
import os
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path

BUCKET, KEY, SECRET = "bench", "test-key", "test-secret"
START_SECONDS_MAX = 300
_PIECE_BYTES = 1 << 20


def environment(port: int) -> dict[str, str]:
    """The test keys and a loopback endpoint, and nothing else that could lead to a real store."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "TRUENEAR_", "MINIO_")) and not name.lower().endswith("_proxy")
    }
    endpoint = f"http://127.0.0.1:{port}"
    return {**kept, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_ENDPOINT": endpoint}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


@contextlib.contextmanager
def minio(binary: Path, folder: Path) -> Iterator[int]:
    """Gives the port of a server that has the empty bucket BUCKET."""
    port, deadline = free_port(), time.monotonic() + START_SECONDS_MAX
    (folder / "data" / BUCKET).mkdir(parents=True)
    settings = {f"MINIO_{name}": "off" for name in ("BROWSER", "UPDATE", "CALLHOME_ENABLE")}
    settings |= {**environment(port), "MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
    command = [
        str(binary.resolve()),
        "server",
        "--quiet",
        f"--address=127.0.0.1:{port}",
        "--certs-dir=certs",
        "data",
    ]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, env=settings, stdout=log, stderr=log) as server,
    ):
        try:
            while not _is_up(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"MinIO did not start:\n{(folder / 'log').read_text()}")
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


def _is_up(port: int) -> bool:
    with contextlib.suppress(OSError), contextlib.closing(Client(port)) as client:
        return bool(client.request("GET", ""))
    return False


class Client:
    """One connection. It signs its requests but not their bodies, so that it costs as little as it can."""

    def __init__(self, port: int) -> None:
        self._host = f"127.0.0.1:{port}"
        self._connection = http.client.HTTPConnection(self._host, timeout=START_SECONDS_MAX)

    def close(self) -> None:
        self._connection.close()

    def request(self, method: str, name: str, body: bytes = b"", query: str = "") -> bytes:
        """`name` must need no escaping, and `query` must be sorted and escaped."""
        path, now = f"/{BUCKET}/{name}", time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        headers = {"host": self._host, "x-amz-content-sha256": "UNSIGNED-PAYLOAD", "x-amz-date": now}
        names, scope = ";".join(headers), f"{now[:8]}/us-east-1/s3/aws4_request"
        lines = [method, path, query, *map(":".join, headers.items()), "", names, "UNSIGNED-PAYLOAD"]
        text = "\n".join(
            ["AWS4-HMAC-SHA256", now, scope, hashlib.sha256("\n".join(lines).encode()).hexdigest()]
        )
        signature = f"AWS4{SECRET}".encode()
        for part in [*scope.split("/"), text]:
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={KEY}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
        )
        self._connection.request(method, f"{path}?{query}", body, headers)
        reply = self._connection.getresponse()
        answer = reply.read()
        if reply.status >= 300:
            raise OSError(f"{method} {path} gave {reply.status}: {answer!r}")
        return answer


@contextlib.contextmanager
def delayed(port: int, seconds: float) -> Iterator[int]:
    """Gives a port on which each HTTP/1.1 request waits that long. With no delay it is the same port."""
    if seconds == 0:
        yield port
        return

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(
                    target=_relay, args=(listener.accept()[0], port, seconds), daemon=True
                ).start()

    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def _relay(client: socket.socket, port: int, seconds: float) -> None:
    """A request begins with the first bytes that the client sends after the server has spoken."""
    is_answered = True

    def copy(source: socket.socket, sink: socket.socket) -> None:
        nonlocal is_answered
        piece = memoryview(bytearray(_PIECE_BYTES))
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            while count := source.recv_into(piece):
                if source is client and is_answered:
                    time.sleep(seconds)
                is_answered = source is not client
                sink.sendall(piece[:count])
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    with client, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
        replies = threading.Thread(target=copy, args=(server, client), daemon=True)
        replies.start()
        copy(client, server)
        replies.join()
