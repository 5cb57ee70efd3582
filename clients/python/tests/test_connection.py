import asyncio
import select
import shutil
import socket
import string
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from servers import READER, WRITER, refused, serving

import truenear
from truenear._channel import is_local
from truenear._schema import path_of, pb

BUSY = (grpc.StatusCode.RESOURCE_EXHAUSTED, "queue_full", 0.01)
STOPPING = (grpc.StatusCode.UNAVAILABLE, "shutting_down", 0.01)
FULL = (grpc.StatusCode.RESOURCE_EXHAUSTED, "disk_full", None)


class Faulty(grpc.GenericRpcHandler):
    """Fails its next calls as `faults` say, and passes the others on to a real server."""

    def __init__(self, channel):
        self.channel, self.faults, self.calls = channel, [], 0

    def service(self, details):
        def handle(request, context):
            self.calls += 1
            if not self.faults or (fault := self.faults.pop(0)) is None:
                return self.channel.unary_unary(details.method)(request, metadata=[("api-key", WRITER)])
            status, code, delay = fault
            found = {"ErrorInfo": pb.RpcErrorInfo(reason=code)}
            if delay is not None:
                found["RetryInfo"] = pb.RpcRetryInfo(
                    retry_delay={"seconds": int(delay), "nanos": int(delay % 1 * 1e9)}
                )
            packed = [
                {"type_url": f"x/google.rpc.{kind}", "value": it.SerializeToString()}
                for kind, it in found.items()
            ]
            context.set_trailing_metadata(
                [("grpc-status-details-bin", pb.RpcStatus(details=packed).SerializeToString())]
            )
            return context.abort(status, "the server's wörds")

        return grpc.unary_unary_rpc_method_handler(handle)


@pytest.fixture
def faulty(server):
    with grpc.insecure_channel(server.tcp) as channel, ThreadPoolExecutor(1) as thread:
        handler = Faulty(channel)
        proxy = grpc.server(thread, [handler])
        handler.address = f"127.0.0.1:{proxy.add_insecure_port('127.0.0.1:0')}"
        proxy.start()
        yield handler
        proxy.stop(None).wait()


def test_only_retryable_errors_are_retried(connect, faulty, line):
    docs = connect(faulty.address, retries=1).collection(line.name)
    faulty.faults = [BUSY]
    assert (docs.count(), faulty.calls) == (10, 2)
    faulty.faults = [STOPPING, BUSY]
    with refused(truenear.UnavailableError, "queue_full", "the server's wörds") as caught:
        docs.count()
    assert (caught.value.retryable, caught.value.message, faulty.calls) == (True, "the server's wörds", 4)
    faulty.faults = [FULL]
    with refused(truenear.FullError, "disk_full") as caught:
        docs.upsert([1], [[1, 1]])
    assert (caught.value.retryable, faulty.calls) == (False, 5)


def test_an_insert_is_sent_again_only_if_it_cannot_have_happened(connect, faulty, line):
    docs = connect(faulty.address).collection(line.name)
    faulty.faults = [BUSY]
    assert docs.insert([20], [[1, 1]]).count == 1
    faulty.faults = [STOPPING]
    with refused(truenear.UnavailableError, "shutting_down"):
        docs.insert([21], [[1, 1]])
    assert faulty.calls == 3


@pytest.fixture
def closed():
    """An address that refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


def test_a_call_goes_on_to_the_next_address_and_later_ones_stay_there(connect, closed, faulty, server, line):
    for addresses in [closed, faulty.address, server.tcp], f"{closed}, {faulty.address},{server.address}":
        docs = connect(addresses, retries=0).collection(line.name)
        faulty.faults, faulty.calls = [STOPPING], 0
        assert docs.with_consistency("local").count() == docs.count() == 10
        assert faulty.calls == 1
    for addresses in [], f"{server.tcp},":
        with pytest.raises(ValueError, match=r"empty|HOST:PORT"):
            connect(addresses)


def test_each_retry_goes_round_all_the_addresses(connect, closed, faulty, line):
    faulty.faults = [STOPPING] * 3
    with refused(truenear.UnavailableError, "shutting_down"):
        connect([closed, faulty.address], retries=1).collection(line.name).count()
    assert faulty.calls == 2


def test_a_busy_server_is_not_left(connect, faulty, server, line):
    faulty.faults = [BUSY]
    assert (connect([faulty.address, server.tcp]).collection(line.name).count(), faulty.calls) == (10, 2)


def test_an_insert_goes_elsewhere_only_if_it_cannot_have_happened(connect, closed, faulty, server, line):
    for point, code in enumerate(["no_leader", "bucket_unavailable"], 20):
        docs = connect([closed, faulty.address, server.tcp], retries=0).collection(line.name)
        faulty.faults = [(grpc.StatusCode.UNAVAILABLE, code, 1)]
        assert docs.insert([point], [[1, 1]]).count == 1
    docs = connect([faulty.address, server.tcp]).collection(line.name)
    faulty.faults = [(grpc.StatusCode.UNAVAILABLE, "outcome_unknown", 1)]
    with refused(truenear.UnavailableError, "outcome_unknown"):
        docs.insert([30], [[1, 1]])
    assert (docs.count(), faulty.calls) == (12, 3)


def test_parts_and_snapshots_go_on_to_the_next_address(connect, closed, server, line, tmp_path):
    def client():
        return connect([closed, server.tcp], retries=0)

    queries = np.arange(600)[:, None] % 10 * [1, 0]
    assert client().collection(line.name).search(queries, k=1).ids[:, 0].tolist() == queries[:, 0].tolist()
    client().collection(line.name).save_snapshot(tmp_path / "file")
    assert client().restore_snapshot(f"{line.name}-copy", tmp_path / "file").count == 10


def test_a_server_that_never_answers_is_left(connect, server, line):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        addresses = [f"127.0.0.1:{silent.getsockname()[1]}", server.tcp]
        assert connect(addresses, retries=0).collection(line.name).count() == 10


def test_one_part_of_a_search_is_retried_in_its_place(connect, faulty, line):
    queries = np.arange(600)[:, None] % 10 * [1, 0]
    faulty.faults = [None, BUSY]
    found = (
        connect(faulty.address)
        .collection(line.name)
        .search(queries, k=1, offset=0, per_query=[{"k": 30_000}] * 600)
    )
    assert found.ids[:, 0].tolist() == queries[:, 0].tolist() and faulty.calls == 6


def test_the_timeout_covers_the_retries(connect, faulty, line):
    faulty.faults = [(grpc.StatusCode.RESOURCE_EXHAUSTED, "queue_full", 3600)]
    with refused(truenear.UnavailableError, "queue_full") as caught:
        connect(faulty.address).with_timeout(60).collection(line.name).count()
    assert (caught.value.retry_after, faulty.calls) == (3600, 1)
    with refused(truenear.DeadlineExceededError, "deadline_exceeded"):
        line.with_timeout(0).count()
    assert line.count() == 10


def test_an_endless_timeout_never_passes(line):
    assert line.with_timeout(float("inf")).count() == 10


def test_the_http_port_is_named_as_the_likely_mistake(connect, server):
    with pytest.raises(truenear.TruenearError, match="gRPC port"):
        connect(server.http).list_collections()


def test_keys_are_checked_on_the_port_and_on_the_socket(connect, server, line, monkeypatch):
    monkeypatch.setenv("TRUENEAR_API_KEY", READER)
    for address in server.tcp, f"http://{server.tcp}", server.address, f"unix://{server.socket}":
        with refused(truenear.AccessError, "unauthenticated"):
            connect(address, api_key="wrong").list_collections()
        reader = connect(address, api_key=None).collection(line.name)
        assert reader.count() == 10
        with refused(truenear.AccessError, "read_only"):
            reader.delete([1])
    with pytest.raises(ValueError, match="API key") as caught:
        connect(server.tcp, api_key="secret\n")
    assert "secret" not in str(caught.value)


def test_a_client_outlasts_a_killed_server_whose_socket_is_taken_over(connect):
    with serving("--device=cpu", "--drain-seconds=600") as server:
        docs = connect(server.address, retries=12).create_collection("docs", 1, "dot")
        docs.upsert([1], [[1]])
        docs.search([1])
        server.kill()
        with refused(truenear.UnavailableError, "unreachable"):
            connect(server.address, retries=0).collection("docs").search([1])
        restart = threading.Thread(target=lambda: (time.sleep(0.1), server.start()))
        restart.start()
        assert docs.search([1]).counts == docs.count() == 1
        restart.join()
        server.process.terminate()
        assert server.process.wait(120) == 0 and not server.socket.exists()


def test_a_socket_replaces_neither_a_file_nor_a_running_server(server, tmp_path):
    (tmp_path / "file").write_text("kept")
    for path, cause in (tmp_path / "file", "other than a socket"), (server.socket, "another process"):
        command = [
            server.command[0],
            "serve",
            "--http=127.0.0.1:0",
            "--grpc=127.0.0.1:0",
            f"--unix-socket={path}",
        ]
        done = subprocess.run(
            command, cwd=tmp_path, env=server.environment, capture_output=True, text=True, timeout=60
        )
        assert done.returncode != 0 and cause in done.stderr and "--unix-socket" in done.stderr
    with server.client() as client:
        assert client.list_devices().devices and (tmp_path / "file").read_text() == "kept"


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is missing")
def test_tls_trusts_only_the_given_certificate(connect, tmp_path):
    cert, key = tmp_path / "cert", tmp_path / "key"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    subprocess.run(
        [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert], check=True
    )
    with serving("--device=cpu", f"--tls-cert={cert}", f"--tls-key={key}") as server:
        assert connect(f"https://{server.tcp}", ca_cert=cert).list_collections() == []
        connect(server.address).create_collection("docs", 1024, "l2").upsert([7], np.ones(1024))
        secure = connect(f"https://{server.tcp}", ca_cert=cert).collection("docs")
        assert secure.search(np.ones((600, 1024)), k=1).ids.tolist() == [[7]] * 600
        with refused(truenear.UnavailableError, "unreachable"):
            connect(server.tcp, retries=0).collection("docs").search(np.ones(1024))
        with refused(truenear.UnavailableError, "unreachable"):
            connect(f"https://{server.tcp}", retries=0).list_collections()
        with pytest.raises(ValueError, match="https://"):
            connect(server.tcp, ca_cert=cert)


def test_threads_and_tasks_share_a_client(server, name, loop):
    async def gather():
        async with truenear.AsyncClient(server.address, api_key=READER) as client:
            return await asyncio.gather(*(client.collection(name).search([n], k=1) for n in range(50)))

    with server.client() as client, ThreadPoolExecutor(8) as threads:
        docs = client.create_collection(name, 1, "l2")
        list(threads.map(lambda n: docs.upsert(n, [n]), range(50)))
    assert [result.hits()[0].id for result in loop.run_until_complete(gather())] == list(range(50))


def test_the_server_itself_refuses_device_input_on_its_port(server):
    with grpc.insecure_channel(server.tcp) as channel, pytest.raises(grpc.RpcError, match="--unix-socket"):
        next(channel.unary_stream(path_of("OpenDeviceSession"))(b"", metadata=[("api-key", WRITER)]))


def test_device_input_says_why_it_cannot_serve(connect, server, line):
    with refused(truenear.InvalidRequestError, "no_device_input", "--unix-socket"):
        line.device_session()
    local = connect(server.address).collection(line.name)
    with refused(truenear.InvalidRequestError, "no_device_input", "NVIDIA card.*on cpu"):
        local.device_session()
    with refused(truenear.AccessError, "unauthenticated"):
        connect(server.address, api_key="wrong").collection(line.name).device_session()
    with refused(truenear.InvalidRequestError, "limit_exceeded", "queries_max"):
        local.device_session(queries_max=65_537)
    local.upsert(["text"], [[0, 0]])
    with refused(truenear.InvalidRequestError, "no_device_input", "integer ids, and 1 of"):
        local.device_session()
    local.delete("text")
    with refused(truenear.InvalidRequestError, "no_device_input", "NVIDIA card"):
        local.device_session()


def test_an_error_keeps_every_character(client):
    for name in string.ascii_letters + string.digits, string.punctuation.replace("/", ""), "ünï 語":
        with pytest.raises(truenear.NotFoundError) as usual:
            client.collection(name).count()
        with refused(truenear.NotFoundError, "collection_not_found") as search:
            client.collection(name).search([1])
        assert search.value.message == usual.value.message and name[:5] in search.value.message


def test_requests_past_the_windows_and_early_refusals_leave_the_connection_usable(server, name):
    queries = np.ones((700, 16_384), np.float32)
    with server.client() as client, server.client(api_key="k" * 1000) as stranger:
        docs = client.create_collection(name, 16_384, "dot")
        for _ in range(2):
            with refused(truenear.AccessError, "unauthenticated"):
                stranger.collection(name).search(queries)
            with refused(truenear.InvalidRequestError, "too_large"):
                docs.search(queries[0], exclude=np.arange(9_000_000))
            assert docs.search(queries).counts.tolist() == [0] * 700


def test_a_server_that_never_answers_meets_the_timeout(connect):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        docs = connect(f"127.0.0.1:{silent.getsockname()[1]}", timeout=0.1).collection("docs")
        for rows in 1, 2000:
            with refused(truenear.DeadlineExceededError, "deadline_exceeded"):
                docs.search(np.ones((rows, 768)))


def test_a_proxy_variable_gets_no_call_that_is_meant_for_this_host(connect, server, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for variable in "grpc_proxy", "https_proxy", "http_proxy":
            monkeypatch.setenv(variable, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for variable in "no_grpc_proxy", "no_proxy":
            monkeypatch.delenv(variable, raising=False)
        for address in server.tcp, server.tcp.replace("127.0.0.1", "localhost"), server.address:
            assert connect(address, timeout=30).list_devices().devices
        assert select.select([proxy], [], [], 0)[0] == []


def test_every_spelling_of_this_host_is_local():
    local = "LOCALHOST a.localhost. 127.9.0.1 [::1]:1 [::ffff:127.0.0.1]:1 0.0.0.0:1 ipv4:127.0.0.1:1 unix:a"
    assert [target for target in local.split() if not is_local(target)] == []
    assert not any(map(is_local, ["localhost.example:1", "192.0.2.1:1", "[2001:db8::1]:1"]))


def test_opening_a_device_session_meets_the_timeout():
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as silent:
        silent.bind(f"{folder}/socket")
        silent.listen()
        with (
            truenear.Client(f"unix:{folder}/socket", timeout=0.1) as client,
            refused(truenear.DeadlineExceededError, "deadline_exceeded"),
        ):
            client.collection("docs").device_session()
