import asyncio
import logging
import os
import signal
import stat
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from servers import refused, wait_for

import truenear


def status_of(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return opener.open(urllib.request.Request(url, headers=headers)).status
    except urllib.error.HTTPError as error:
        return error.code


def socket_of(address):
    return Path(address.removeprefix("unix:"))


def test_data_outlives_the_block_and_the_server_does_not(tmp_path, caplog):
    with caplog.at_level(logging.INFO), truenear.serve(tmp_path / "a b", device="cpu") as client:
        client.create_collection("docs", 1, "l2").upsert([7], [[1]])
    assert not socket_of(client.address).parent.exists()
    assert (
        any(message.startswith("ready") for message in caplog.messages) and caplog.messages[-1] == "stopped"
    )
    client.close()
    with truenear.serve(tmp_path / "a b", device=["cpu"], device_memory="64MiB", access_log=False) as client:
        assert client.collection("docs").search([0], k=1).ids.tolist() == [7]
        assert client.list_devices().devices[0].memory_budget == 64 << 20


def test_only_the_caller_can_reach_it_whatever_the_environment_says(monkeypatch):
    monkeypatch.setenv("TRUENEAR_READ_ONLY_API_KEY", "known")
    monkeypatch.setenv("TRUENEAR_OPEN_METRICS", "1")
    with truenear.serve(device="cpu") as client:
        assert stat.S_IMODE(socket_of(client.address).parent.stat().st_mode) == 0o700
        assert client.url.startswith("http://127.0.0.1:")
        keys = {}, {"api-key": "known"}, {"api-key": client.api_key}
        for path in "/v1/collections", "/metrics":
            assert [status_of(client.url + path, **key) for key in keys] == [401, 401, 200]
        assert client.api_key not in " ".join(client._process._child.args)

        async def names():
            async with truenear.AsyncClient(client.address, api_key=client.api_key) as other:
                return await other.list_collections()

        assert asyncio.run(names()) == []
    with pytest.raises(ValueError, match="`http`"):
        truenear.serve(http="127.0.0.1:1")


def test_a_cell_can_be_run_again(tmp_path):
    with truenear.serve(tmp_path, device="cpu") as client:
        assert truenear.serve(str(tmp_path), device="cpu") is client
        with refused(truenear.UnavailableError, "unreachable", "another server is using"):
            truenear.serve(tmp_path, device="cpu", queue_wait_ms=5)
        assert client.list_collections() == []


@pytest.mark.parametrize(
    ("settings", "cause"), [({"device": "cuda:99"}, "cuda:99"), ({"devise": "cpu"}, "--devise")]
)
def test_a_failed_start_gives_its_cause_and_leaves_nothing(settings, cause, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("t")
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    with refused(truenear.UnavailableError, "unreachable", cause):
        truenear.serve(**settings)
    assert not any(folder.iterdir())


def test_a_missing_server_says_how_to_get_one(monkeypatch):
    monkeypatch.delenv("TRUENEAR_BINARY")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(FileNotFoundError, match="truenear_server"):
        truenear.serve()


PROGRAM = """
import os, signal, sys, truenear
client = truenear.serve(sys.argv[1], device="cpu")
if os.fork() == 0:
    sys.exit()
os.wait()
signal.signal(signal.SIGINT, signal.SIG_IGN)
os.killpg(0, signal.SIGINT)
client.create_collection("made", 1, "dot")
print(client.address, flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("is_killed", [False, True])
def test_it_outlives_a_fork_and_an_interrupt_and_ends_with_its_process(is_killed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    command, environment = [sys.executable, "-c", PROGRAM, folder / "data"], {**os.environ, "TMPDIR": folder}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, env=environment, text=True, start_new_session=True) as program:
        socket = socket_of(program.stdout.readline().strip())
        assert socket.is_socket()
        if is_killed:
            program.kill()
    assert program.returncode == (-signal.SIGKILL if is_killed else 0)
    wait_for("the server to stop", lambda: not socket.exists())


ORPHANING = """
import os, signal, sys, truenear
client = truenear.serve(device="cpu")
print(client.address, flush=True)
if os.fork():
    os.kill(os.getpid(), signal.SIGKILL)
sys.stdin.read()
"""


def test_a_fork_that_lives_on_does_not_keep_it_running(tmp_path_factory):
    command, environment = (
        [sys.executable, "-c", ORPHANING],
        {**os.environ, "TMPDIR": tmp_path_factory.mktemp("t")},
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, env=environment, text=True) as program:
        socket = socket_of(program.stdout.readline().strip())
        assert program.wait() == -signal.SIGKILL
        wait_for("the server to stop", lambda: not socket.exists())
