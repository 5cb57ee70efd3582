"""Real processes on loopback, for the tests of this folder."""

import contextlib
import json
import os
import re
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WRITER, READER = "writer-key", "reader-key"
PATIENCE_SECONDS = 120
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("TRUENEAR_")}


def need(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is missing")
    return found


def binary():
    return Path(need(os.environ.get("TRUENEAR_BINARY"), "TRUENEAR_BINARY")).resolve()


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, timeout=600, **options)


def passes(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wait_for(what, attempt):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if found := attempt():
                return found
        time.sleep(0.05)
    pytest.fail(f"gave up waiting for {what}")


def fetch(url, method="GET", body=None, tls=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"api-key": WRITER}, method=method)
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
    )
    with opener.open(request, timeout=PATIENCE_SECONDS) as reply:
        return reply.read().decode()


@contextlib.contextmanager
def started(command, log):
    with log.open("w") as errors:
        process = subprocess.Popen(command, stderr=errors, env=ENVIRONMENT)
    try:
        yield process
        assert process.poll() is None, log.read_text()
    finally:
        process.kill()
        process.wait()


class Server:
    def __init__(self, process, log, tls):
        self.process, self.log, self.tls = process, log, tls
        listening = json.loads(
            wait_for("the ports", lambda: re.search('.*"listening".*\n', log.read_text()))[0]
        )
        self.http, self.grpc = listening["http"], listening["grpc"]
        self.url = f"{'https' if tls else 'http'}://{self.http}"

    def ask(self, method, path, body=None):
        return fetch(self.url + path, method, body, self.tls)


@contextlib.contextmanager
def empty_server(folder, *options, tls=None):
    """A server with a JSON log, no key and no data."""
    command = [binary(), "serve", "--device=cpu", f"--data-dir={folder}/data", "--log-format=json"]
    command += ["--http=127.0.0.1:0", "--grpc=127.0.0.1:0", *options]
    with started(command, folder / "log") as process:
        server = Server(process, folder / "log", tls)
        wait_for("the load", lambda: server.ask("GET", "/readyz"))
        yield server


@contextlib.contextmanager
def serving(folder, *options, tls=None):
    """A server with keys, whose collection `docs` has ten points."""
    keys = [f"--api-key={WRITER}", f"--read-only-api-key={READER}"]
    with empty_server(folder, *keys, *options, tls=tls) as server:
        fields = {"image": {"dimension": 1, "metric": "dot", "storage": "f16"}}
        server.ask("PUT", "/v1/collections/docs", {"dimension": 2, "metric": "l2", "fields": fields})
        points = [
            {"id": n, "vector": [n, 1], "vectors": {"image": [n]}, "payload": {"n": n}} for n in range(9)
        ]
        server.ask("PUT", "/v1/collections/docs/points", {"points": [*points, {"id": "bare"}]})
        yield server
