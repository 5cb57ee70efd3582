"""A real server on loopback, and Qdrant's own client on each of its transports."""

import base64
import contextlib
import hmac
import json
import os
import re
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass

import httpx
import pytest
from qdrant_client import QdrantClient

# The frameworks read these as they are imported.
os.environ |= {
    "HAYSTACK_TELEMETRY_ENABLED": "False",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "no_proxy": "127.0.0.1",
}

HOST = "127.0.0.1"
attempts_to_leave = []


def stay_on_loopback(event, args):
    # A hook cannot be removed, and the tutorial's test downloads a model.
    if "test_the_tutorial" in os.environ.get("PYTEST_CURRENT_TEST", ""):
        return
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event == "socket.connect" and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if host is not None and os.fsdecode(host) not in (HOST, "localhost", "::1"):
        attempts_to_leave.append(host)
        raise ConnectionRefusedError(f"the tests stay on loopback, and {host} is not")


sys.addaudithook(stay_on_loopback)


@dataclass
class Server:
    http_port: int
    grpc_port: int

    @property
    def url(self):
        return f"http://{HOST}:{self.http_port}"

    def options(self, transport):
        """What a client needs to reach it, by the names that qdrant-client gives them."""
        return {
            "url": self.url,
            "port": self.http_port,
            "grpc_port": self.grpc_port,
            "prefer_grpc": transport == "grpc",
        }

    def client(self, transport, **more):
        return QdrantClient(**self.options(transport), **more)


@contextlib.contextmanager
def serving(folder, *options):
    if "TRUENEAR_BINARY" not in os.environ:
        pytest.skip("TRUENEAR_BINARY is not set")
    log = folder / "log"
    ports = [f"--http={HOST}:0", f"--grpc={HOST}:0"]
    command = [os.environ["TRUENEAR_BINARY"], "serve", "--device=cpu", f"--data-dir={folder / 'data'}"]
    with log.open("w") as errors:
        process = subprocess.Popen([*command, *ports, *options], stderr=errors)
    try:
        deadline = time.monotonic() + 60
        while not re.search(r"\bready\b", log.read_text()):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.01)
        yield Server(*(int(re.search(rf"{port}=\S+:(\d+)", log.read_text())[1]) for port in ["http", "grpc"]))
    finally:
        process.kill()
        process.wait()
    assert "panicked" not in log.read_text(), log.read_text()


@pytest.fixture
def start_server(tmp_path):
    """Starts servers of a test's own, one after another, on the same data."""
    return lambda *options: serving(tmp_path, *options)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server")) as server:
        yield server
    assert not attempts_to_leave


@pytest.fixture(scope="session", params=["rest", "grpc"])
def transport(request):
    return request.param


@pytest.fixture(scope="session")
def client(server, transport):
    with contextlib.closing(server.client(transport)) as client:
        yield client


@pytest.fixture(scope="session")
def http(server):
    with httpx.Client(base_url=server.url) as http:
        yield http


@pytest.fixture
def token():
    """Makes a token with one grant. Its `key` is the one to start the server with."""

    def text(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

    def make(collection, access, **more):
        parts = [{"alg": "HS256"}, {"access": [{"collection": collection, "access": access} | more]}]
        signed = ".".join(text(json.dumps(part).encode()) for part in parts)
        return f"{signed}.{text(hmac.digest(make.key.encode(), signed.encode(), 'sha256'))}"

    make.key = "a-key-that-is-only-for-these-tests"
    return make


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex}"
