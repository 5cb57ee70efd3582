"""A private server, which lives no longer than the process that starts it."""

import atexit
import importlib.metadata
import json
import logging
import os
import secrets
import shutil
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from ._catalogue import FilePath
from .client import Client
from .errors import UnavailableError

Setting = str | int | bool | os.PathLike[str] | Sequence[str] | None

# These would open the server to others, or hide from its log that it is ready.
_FIXED = {
    *("api_key", "api_key_file", "read_only_api_key", "read_only_api_key_file", "open_metrics"),
    *("http", "grpc", "unix_socket", "tls_cert", "tls_key", "bucket", "config"),
    *("data_dir", "log_format", "log_level", "stop_with_stdin"),
}
_LEVELS = {"ERROR": logging.ERROR, "WARN": logging.WARNING, "INFO": logging.INFO}
# The server's own drain and close take at most 25 s, unless `drain_seconds` is raised.
_STOP_SECONDS = 30
_log = logging.getLogger("truenear.server")
# By the process that started them, which a fork is not, and by their data directory and flags.
_running: dict[tuple[int, Path, tuple[str, ...]], "LocalServer"] = {}
_stdins: weakref.WeakSet[IO[str]] = weakref.WeakSet()


def _close_stdins() -> None:
    """A fork, such as a pool's worker, would keep the servers running after their owner was killed."""
    for stdin in _stdins:
        stdin.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_stdins)


def serve(path: FilePath | None = None, **settings: Setting) -> "LocalServer":
    """Starts a server on the data directory `path`, and returns a client of it once it is ready.

    Without a path, the data is temporary. `settings` are the flags of `truenear serve`, as in `device="cpu"`.
    The server stops at `close()`, at the end of a `with` block, or with this process. Until then, a call with
    the same arguments gives the same client, so a notebook's cell can be run again.
    """
    flags = tuple(flag for name, value in sorted(settings.items()) for flag in _flags(name, value))
    if path is None:
        return LocalServer(None, flags)
    data_dir = Path(path).expanduser().resolve()
    key = (os.getpid(), data_dir, flags)
    if key not in _running or not _running[key]._process.is_running():
        _running[key] = LocalServer(data_dir, flags)
    return _running[key]


class LocalServer(Client):
    """A client that owns its server. No other user can reach the socket, and the ports need `api_key`."""

    address: str
    """The server's Unix socket, for another Client or an AsyncClient."""
    url: str
    """Its HTTP port on loopback, for REST, Qdrant's clients, the commands and the console."""
    api_key: str

    def __init__(self, data_dir: Path | None, flags: Sequence[str]) -> None:
        self.api_key = secrets.token_hex(24)
        self._process = _Process(data_dir, flags, self.api_key)
        self.address, self.url = f"unix:{self._process.socket}", self._process.url
        super().__init__(self.address, api_key=self.api_key)

    def close(self) -> None:
        """Stops the server, and waits until its data directory is free."""
        super().close()
        self._process.stop()

    def __enter__(self) -> "LocalServer":
        return self


class _Process:
    def __init__(self, data_dir: Path | None, flags: Sequence[str], key: str) -> None:
        command = [
            _binary(),
            "serve",
            "--http=127.0.0.1:0",
            "--grpc=127.0.0.1:0",
            "--log-format=json",
            *flags,
        ]
        self._owner, self._folder = os.getpid(), Path(tempfile.mkdtemp(prefix="truenear-"))
        self.socket, self.url = self._folder / "socket", ""
        command += [f"--data-dir={data_dir or self._folder / 'data'}", f"--unix-socket={self.socket}"]
        try:
            self._child = subprocess.Popen(
                # The system closes the pipe even if this process is killed.
                [*command, "--stop-with-stdin"],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=_environment(key),
                encoding="utf-8",
                errors="replace",
                # Ctrl-C, or a notebook's interrupt, is meant for the caller alone.
                start_new_session=True,
            )
        except OSError:
            shutil.rmtree(self._folder)
            raise
        atexit.register(self.stop)
        if self._child.stdin:
            _stdins.add(self._child.stdin)
        self._is_settled, self._last_lines = threading.Event(), list[str]()
        self._reader = threading.Thread(target=self._read_log, name="truenear-log", daemon=True)
        self._reader.start()
        try:
            self._is_settled.wait()
            if not self.url:
                cause = " ".join(self._last_lines) or f"it exited with {self._child.wait()}"
                raise UnavailableError("unreachable", f"the server did not start: {cause}")
        except BaseException:
            self.stop()
            raise

    def is_running(self) -> bool:
        return self._child.poll() is None

    def stop(self) -> None:
        if os.getpid() != self._owner:
            return
        atexit.unregister(self.stop)
        self._child.terminate()
        try:
            self._child.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.kill()
        self._reader.join()
        # Leaving the block closes the pipes and reaps the process.
        with self._child:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _read_log(self) -> None:
        """Passes the log on to `logging`, and settles the start when the server is ready or has exited."""
        try:
            for line in self._child.stderr or ():
                self._read_line(line.strip())
        finally:
            self._is_settled.set()

    def _read_line(self, line: str) -> None:
        try:
            fields = json.loads(line)
            level, message, _ = fields.pop("level"), fields.pop("message"), fields.pop("timestamp")
        except (ValueError, LookupError, AttributeError):
            # The reason for an exit, or a driver's own words.
            if self.url:
                _log.warning("%s", line)
            elif line:
                self._last_lines.append(line.removeprefix("error: "))
            return
        details = "".join(f" {name}={value}" for name, value in fields.items())
        _log.log(_LEVELS.get(level, logging.DEBUG), "%s%s", message, details)
        if message == "ready":
            self.url = fields["console"].removesuffix("/ui")
            self._is_settled.set()


def _flags(name: str, value: Setting) -> list[str]:
    if name in _FIXED:
        raise ValueError(f"a private server cannot be given `{name}`; run `truenear serve` for that")
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [f"--{name.replace('_', '-')}={str(v).lower() if isinstance(v, bool) else v}" for v in values]


def _environment(key: str) -> dict[str, str]:
    """Without the caller's settings, which could name a cluster or other keys. Other users can read flags."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TRUENEAR_")}
    # The driver's usual cache, so that a test's new data directory need not compile the kernels again.
    if os.access(home := inherited.get("HOME", ""), os.W_OK):
        inherited.setdefault("CUDA_CACHE_PATH", f"{home}/.nv/ComputeCache")
    return {**inherited, "TRUENEAR_API_KEY": key}


def _binary() -> str:
    """Asks the package before the PATH, since a notebook's virtual environment is often not on that."""
    if named := os.environ.get("TRUENEAR_BINARY"):
        return named
    for package in importlib.metadata.distributions(name="truenear-server"):
        for file in package.files or ():
            if file.name == "truenear":
                return str(file.locate())
    if found := shutil.which("truenear"):
        return found
    raise FileNotFoundError(
        "serve() needs the server: install the wheel truenear_server, put `truenear` on the PATH,"
        " or name it in TRUENEAR_BINARY"
    )
