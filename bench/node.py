"""A `truenear serve` on loopback that keeps its directory and its ports from one start to the next."""

import contextlib
import http.client
import json
import re
import subprocess
import time
from pathlib import Path
from typing import Any, Self

from bucket import START_SECONDS_MAX, environment, free_port


class Node:
    """Entering starts it, and leaving kills it. `bucket_port` is that of the store which `--bucket` means."""

    def __init__(self, binary: str | Path, folder: Path, bucket_port: int, *options: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.http, self.grpc = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        self.url, self.log, self._environment = (
            f"http://{self.http}",
            folder / "log",
            environment(bucket_port),
        )
        self._command = [str(binary), "serve", f"--data-dir={folder}/data", "--log-format=json", *options]
        self._command += [f"--http={self.http}", f"--grpc={self.grpc}"]

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        """Returns once it is ready, and sets `start_seconds`."""
        started = time.monotonic()
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self._command, stderr=log, env=self._environment)
        while self.process.poll() is None and time.monotonic() < started + START_SECONDS_MAX:
            with contextlib.suppress(OSError):
                self.request("GET", "/readyz")
                self.start_seconds = time.monotonic() - started
                return
            time.sleep(0.01)
        self.kill()
        raise RuntimeError(f"the node did not start:\n{self.log.read_text()}")

    def stop(self) -> None:
        self.process.terminate()
        if self.process.wait(START_SECONDS_MAX) != 0:
            raise RuntimeError(f"the node failed as it stopped:\n{self.log.read_text()}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def request(self, method: str, path: str, body: object = None) -> str:
        """Any failure is an OSError."""
        with contextlib.closing(
            http.client.HTTPConnection(self.http, timeout=START_SECONDS_MAX)
        ) as connection:
            connection.request(method, path, None if body is None else json.dumps(body).encode())
            reply = connection.getresponse()
            text = reply.read().decode()
        if reply.status != 200:
            raise OSError(f"{method} {path} gave {reply.status}: {text}")
        return text

    def ask(self, method: str, route: str, body: object = None) -> Any:
        """A request under /v1, and its JSON."""
        return json.loads(self.request(method, f"/v1/{route}", body))

    def leads(self) -> bool:
        return bool(self.ask("GET", "cluster")["leader"] == self.grpc)

    def metric(self, series: str) -> float:
        [value] = re.findall(rf"^{re.escape(series)} (\S+)$", self.request("GET", "/metrics"), re.MULTILINE)
        return float(value)
