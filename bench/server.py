"""A `truenear serve` of the benchmark's own, on loopback, with a temporary data directory."""

import contextlib
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

START_SECONDS_MAX = 600


@contextlib.contextmanager
def serving(
    binary: str, device: str, scratch: Path | None, *options: str, log: Path | None = None
) -> Iterator[dict[str, Any]]:
    """Gives the server's log line that names its addresses, under `http` and `grpc`."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        log, deadline = log or Path(folder, "log"), time.monotonic() + START_SECONDS_MAX
        command = [binary, "serve", f"--device={device}", f"--data-dir={folder}/data", "--log-format=json"]
        command += ["--http=127.0.0.1:0", "--grpc=127.0.0.1:0", *options]
        with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as server:
            try:
                while '"ready"' not in log.read_text():
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"the server did not start:\n{log.read_text()}")
                    time.sleep(0.05)
                yield json.loads(next(line for line in log.read_text().splitlines() if '"listening"' in line))
            finally:
                server.kill()
