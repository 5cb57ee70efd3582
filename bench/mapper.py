"""Makes maps through a server's REST API."""

import contextlib
import http.client
import io
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from workload import Floats

COLLECTION = "/v1/collections/points"
UPLOAD_BYTES = 32 << 20
POLL_SECONDS = 0.005
TIMEOUT_SECONDS = 3600


@dataclass(frozen=True)
class Mapped:
    xy: Floats
    # From the request until the last byte of the result.
    seconds: float
    device: str


def npy(matrix: Floats) -> bytes:
    file = io.BytesIO()
    np.save(file, matrix)
    return file.getvalue()


class Mapper:
    def __init__(self, address: str) -> None:
        self.connection = http.client.HTTPConnection(address, timeout=TIMEOUT_SECONDS)

    def ask(self, method: str, path: str, body: bytes = b"") -> bytes:
        self.connection.request(method, path, body)
        reply = self.connection.getresponse()
        text = reply.read()
        if reply.status != 200:
            raise RuntimeError(f"{method} {path}: {text.decode()}")
        return text

    @contextlib.contextmanager
    def holding(self, vectors: Floats, metric: str) -> Iterator[None]:
        # The server closes a connection that has been idle for long. A closed one reopens when it is used.
        self.connection.close()
        self.ask("PUT", COLLECTION, json.dumps({"dimension": vectors.shape[1], "metric": metric}).encode())
        step = UPLOAD_BYTES // vectors[0].nbytes
        for first in range(0, len(vectors), step):
            self.ask("PUT", f"{COLLECTION}/points?first_id={first}", npy(vectors[first : first + step]))
        yield
        self.ask("DELETE", COLLECTION)

    def map(self, seed: int, meanwhile: Callable[[], object] = lambda: time.sleep(POLL_SECONDS)) -> Mapped:
        started = time.perf_counter()
        job: dict[str, Any] = json.loads(self.ask("POST", f"{COLLECTION}/map", b'{"seed":%d}' % seed))
        while job["state"] == "running" and time.perf_counter() - started < TIMEOUT_SECONDS:
            meanwhile()
            text = self.ask("GET", f"/v1/jobs/{job['id']}")
            seconds = time.perf_counter() - started
            job = json.loads(text)
        if job["state"] != "done":
            raise RuntimeError(f"the map was not made: {job}")
        return Mapped(np.array(job["result"]["xy"], np.float32), seconds, job["result"]["device"])

    def search_ms(self, query: bytes) -> float:
        started = time.perf_counter()
        self.ask("POST", f"{COLLECTION}/search/batch", query)
        return 1000 * (time.perf_counter() - started)
