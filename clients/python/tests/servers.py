"""Real servers on loopback, and what the tests compare them with."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import truenear

WRITER, READER = "writer-key", "reader-key"
PATIENCE_SECONDS = 120


def wait_for(what, attempt):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        if found := attempt():
            return found
        time.sleep(0.02)
    pytest.fail(f"gave up waiting for {what}")


class Server:
    """Its folder is short, as a socket's path must be."""

    def __init__(self, folder, *options, socket=True):
        self.folder, self.socket = Path(folder), Path(folder) / "socket"
        self.address = f"unix:{self.socket}"
        self.command = [
            os.environ["TRUENEAR_BINARY"],
            "serve",
            f"--data-dir={folder}/data",
            "--log-format=json",
        ]
        self.command += ["--http=127.0.0.1:0", "--grpc=127.0.0.1:0", f"--api-key={WRITER}"]
        self.command += [f"--read-only-api-key={READER}", *(options or ["--device=cpu"])]
        self.command += [f"--unix-socket={self.socket}"] if socket else []
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("TRUENEAR_")
        }

    def start(self):
        log = self.folder / "log"
        with log.open("w") as errors:
            self.process = subprocess.Popen(self.command, stderr=errors, env=self.environment)
        wait_for("the load", lambda: self.process.poll() is not None or '"ready"' in log.read_text())
        assert self.process.poll() is None, log.read_text()
        listening = json.loads(re.search('.*"listening".*\n', log.read_text())[0])
        self.tcp, self.http = listening["grpc"], listening["http"]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def client(self, **options):
        return truenear.Client(self.address, **{"api_key": WRITER, "timeout": PATIENCE_SECONDS, **options})


@contextlib.contextmanager
def serving(*options, socket=True):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder, *options, socket=socket)
        try:
            server.start()
            yield server
        finally:
            server.kill()


@contextlib.contextmanager
def refused(kind, code, mention=None):
    with pytest.raises(kind, match=mention) as caught:
        yield caught
    assert caught.value.code == code


def random_rows(count, dimension, seed=0):
    return np.random.default_rng(seed).standard_normal((count, dimension), np.float32)


def nearest(vectors, queries, k):
    """The rows and scores of a float64 search by dot product."""
    scores = queries.astype(np.float64) @ vectors.astype(np.float64).T
    rows = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return rows, np.take_along_axis(scores, rows, axis=1)


def key_is(key, value):
    return {"must": [{"key": key, "match": {"value": value}}]}
