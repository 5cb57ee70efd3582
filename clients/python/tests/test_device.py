"""Device input, on the card that TRUENEAR_TEST_DEVICE names. It may be an emulated one."""

import asyncio
import contextlib
import ctypes
import gc
import os
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import gpu
import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from servers import READER, WRITER, key_is, nearest, random_rows, refused, serving, wait_for

import truenear
from truenear import NO_ID, QueryStatus
from truenear._channel import stub
from truenear._schema import pb
from truenear._status import error_of
from truenear.device._driver import card_at

DEVICE = os.environ.get("TRUENEAR_TEST_DEVICE", "")
ROWS, DIMENSION = 3000, 24
VECTORS = random_rows(ROWS, DIMENSION)
SCATTERED = np.random.default_rng(0).permutation(4 * ROWS)[:ROWS].astype(np.uint64)
SCATTERED[7] = 2**64 - 2

pytestmark = pytest.mark.skipif(
    not DEVICE.startswith("cuda"), reason="TRUENEAR_TEST_DEVICE names no NVIDIA card"
)


@pytest.fixture(scope="module")
def server():
    with serving(f"--device={DEVICE}", "--device-memory=6GiB") as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with server.client() as opened:
        for name, ids in ("numbered", range(100, 100 + ROWS)), ("scattered", SCATTERED):
            opened.create_collection(name, DIMENSION, "dot").upsert(
                ids, VECTORS, [{"n": n % 3} for n in range(ROWS)]
            )
        yield opened


@pytest.fixture(scope="module")
def card(client):
    return card_at(client.list_devices().devices[0].pci_bus_id)


@pytest.fixture(params=[gpu.Plain, gpu.Dlpack, gpu.Torch, gpu.Cupy])
def arrays(request, card):
    return request.param(card)


@pytest.fixture
def plain(card):
    return gpu.Plain(card)


def used_bytes(client):
    return client.list_devices().devices[0].memory_used


def used_at_rest(client):
    """Once the sessions of earlier tests are gone, and the caches of a search are there."""
    gc.collect()
    client.collection("numbered").search(VECTORS[:2])
    time.sleep(0.3)
    return used_bytes(client)


def assert_same(arrays, found, expected):
    assert_array_equal(arrays.get(found.ids), expected.ids)
    assert_array_equal(arrays.get(found.scores), expected.scores)
    assert_array_equal(arrays.get(found.counts), expected.counts)
    assert_array_equal(arrays.get(found.statuses) == QueryStatus.TRUNCATED, expected.truncated)


@pytest.mark.parametrize("name", ["numbered", "scattered"])
def test_results_equal_those_through_the_host(client, arrays, name):
    docs, queries = client.collection(name), random_rows(20, DIMENSION, seed=1)
    with docs.device_session(queries_max=20, k_max=300) as session:
        excluded = docs.search(queries, 2).ids.ravel()
        for options in (
            {},
            {"k": 300},
            {"k": 4, "offset": 3, "threshold": 14, "filter": key_is("n", 1), "exclude": excluded},
        ):
            assert_same(
                arrays,
                session.search(arrays.put(queries), **options).result(),
                docs.search(queries, **options),
            )
        assert_same(arrays, session.search(arrays.put(queries[3])).wait(), docs.search(queries[3]))


def test_a_tenants_token_finds_only_its_own_points(server, client, plain):
    make = [server.command[0], "token", f"--api-key={WRITER}", "--collection=scattered", '--payload={"n":1}']
    queries, own = random_rows(5, DIMENSION, seed=2), key_is("n", 1)
    with server.client(api_key=subprocess.check_output(make, text=True).strip()) as tenant:
        with tenant.collection("scattered").device_session() as session:
            expected = client.collection("scattered").search(queries, filter=own)
            assert_same(plain, session.search(plain.put(queries)).result(), expected)
            others = session.search(plain.put(queries), filter=key_is("n", 2)).result()
            assert not plain.get(others.counts).any()
        with pytest.raises(truenear.AccessError):
            tenant.collection("numbered").device_session()


def test_a_recall_is_checked_on_queries_that_stay_on_the_device(client, plain, name):
    docs, queries = client.create_collection(name, DIMENSION, "dot"), random_rows(64, DIMENSION, seed=3)
    docs.upsert(range(ROWS), VECTORS)
    client.wait_for_job(docs.create_index(lists=32))
    exact = docs.search(queries).ids
    with docs.device_session(queries_max=64) as session:

        def search():
            return plain.get(session.search(plain.put(queries), recall=0.6).result().ids)

        wait_for("checks", lambda: search() is not None and docs.info().cells[0].checked_queries >= 128)
        assert np.mean([len(set(own) & set(true)) for own, true in zip(search(), exact, strict=True)]) >= 6
    assert docs.info().cells[0].measured_recall >= 0.6


def test_results_may_stay_in_the_buffer_until_the_next_search(client, arrays):
    docs = client.collection("scattered")
    with docs.device_session() as session:
        first = session.search(arrays.put(VECTORS[:3]), copy=False).result()
        assert_same(arrays, first, docs.search(VECTORS[:3]))
        second = session.search(arrays.put(VECTORS[3:6]), copy=False).wait()
    for found in second, first:
        assert_same(arrays, found, docs.search(VECTORS[3:6]))


def test_a_search_waits_for_queries_that_take_long_to_make(client, plain):
    docs, queries = client.collection("numbered"), plain.put(np.zeros((2, DIMENSION), np.float32))
    source = plain.put(VECTORS[:2])
    with docs.device_session() as session:
        with plain.card as card:
            card.call(
                "cuLaunchHostFunc", ctypes.c_void_p(1), ctypes.CDLL(None).usleep, ctypes.c_void_p(200_000)
            )
            card.copy(queries.address, source.address, VECTORS[:2].nbytes, 1)
        assert_same(plain, session.search(queries).result(), docs.search(VECTORS[:2]))


def test_more_queries_than_a_batch_land_in_their_places(client, plain, name):
    docs, queries = client.create_collection(name, DIMENSION, "dot"), random_rows(1100, DIMENSION, seed=2)
    docs.upsert(range(40), VECTORS[:40])
    with docs.device_session(queries_max=2000, k_max=3) as session:
        ids, _ = session.search(plain.put(queries), 3).result()
    assert_array_equal(plain.get(ids), nearest(VECTORS[:40], queries, 3)[0])


def test_each_query_has_its_own_status(client, plain, name):
    queries = np.array([[1, 0], [np.nan, 0], [0, 0], [1e20, 0], [0, -np.inf]], np.float32)
    for metric, statuses in ("cosine", [0, 2, 4, 0, 2]), ("l2", [0, 2, 0, 3, 2]):
        docs = client.create_collection(name + metric, 2, metric, storage="f16")
        with docs.device_session(queries_max=5, k_max=3) as session:
            assert plain.get(session.search(plain.put(queries), 3).result().ids).tolist() == [[NO_ID] * 3] * 5
            docs.upsert([5, 3], [[1, 0], [0, 1]])
            found = session.search(plain.put(queries), 3).result()
        assert plain.get(found.statuses).tolist() == statuses
        assert_same(plain, found, docs.search(queries, 3, on_error="keep"))


@pytest.mark.parametrize("name", ["numbered", "scattered"])
def test_the_bitmap_is_updated_in_place_between_searches(client, arrays, name):
    docs, queries = client.collection(name), random_rows(4, DIMENSION, seed=3)
    is_out = np.zeros(3 * ROWS + 5, bool)
    with docs.device_session(queries_max=4, k_max=10, exclusion_ids=len(is_out)) as session:
        for share in 0, 0.5, 0.999, 1:
            is_out |= np.random.default_rng(1).random(len(is_out)) < share
            if share:
                arrays.write(session.exclusion, np.packbits(is_out, bitorder="little"))
            for options in {}, {"filter": key_is("n", 0)}:
                expected = docs.search(queries, exclude=np.flatnonzero(is_out), **options)
                assert_same(arrays, session.search(arrays.put(queries), **options).wait(), expected)


def test_a_session_sees_writes_and_refuses_string_ids_while_there_are_any(client, plain, name):
    docs, query = client.create_collection(name, 1, "l2"), plain.put(np.zeros(1, np.float32))
    with docs.device_session(queries_max=1, k_max=2) as session:

        def found():
            return plain.get(session.search(query, 2).result().ids).tolist()

        docs.upsert([10, 11], [[5], [6]])
        assert found() == [10, 11]
        docs.upsert([3], [[1]])
        assert found() == [3, 10]
        docs.delete([3])
        docs.upsert(["text", 2**63], [[0], [2]])
        with refused(truenear.InvalidRequestError, "no_device_input", "string ids"):
            found()
        docs.delete("text")
        assert found() == [2**63, 10]
        client.delete_collection(name)
        client.create_collection(name, 2, "l2")
        with refused(truenear.InvalidRequestError, "dimension_mismatch"):
            found()


def test_completions_keep_their_own_results_and_can_be_awaited(server, client, arrays, loop):
    batches = [random_rows(3, DIMENSION, seed) for seed in range(4)]

    async def search():
        async with truenear.AsyncClient(server.address, api_key=READER) as own:
            session = await own.collection("numbered").device_session()
        with session:
            given = [arrays.put(queries) for queries in batches]
            return await asyncio.gather(*[session.search(queries) for queries in given])

    for found, queries in zip(loop.run_until_complete(search()), batches, strict=True):
        assert_same(arrays, found, client.collection("numbered").search(queries))


def test_torch_streams_order_the_work_and_any_tensor_serves(client, card):
    arrays, docs = gpu.Torch(card), client.collection("numbered")
    torch, source = arrays.torch, arrays.put(random_rows(DIMENSION, 64, seed=4))
    with docs.device_session() as session:
        for dtype in torch.float32, torch.bfloat16, torch.float16, torch.float64:
            making, using = torch.cuda.Stream(), torch.cuda.Stream()
            with torch.cuda.stream(making):
                # The first use of a kernel or of a stream's memory waits for the card.
                session.search(torch.zeros_like(source, dtype=dtype).copy_(source).T).result()
                queries = torch.zeros_like(source, dtype=dtype)
                torch.cuda._sleep(400_000_000)
                completion = session.search(queries.copy_(source).T.requires_grad_())
                assert not making.query()
            with torch.cuda.stream(using):
                ids = completion.wait().ids.clone()
            using.synchronize()
            assert_array_equal(arrays.get(ids), docs.search(queries.T.float().cpu().numpy()).ids)
        with pytest.raises(TypeError, match="NVIDIA"):
            session.search(source.cpu())
        with pytest.raises(TypeError, match="device_session"):
            docs.search(source)


def test_what_does_not_fit_the_session_is_refused(client, plain):
    docs = client.collection("numbered")
    with docs.device_session(queries_max=2, k_max=10) as session:
        for shape, k, cause in (
            ((3, DIMENSION), 1, "queries_max"),
            ((0, DIMENSION), 1, "0 queries"),
            ((1, 5), 1, "shape"),
            ((DIMENSION,), 11, "k_max"),
        ):
            with pytest.raises(ValueError, match=cause):
                session.search(plain.put(np.ones(shape, np.float32)), k)
        for queries in VECTORS[:1], plain.put(np.ones(DIMENSION)):
            with pytest.raises(TypeError, match="queries"):
                session.search(queries)
        rows = plain.put(VECTORS[:4])
        gapped = rows.__cuda_array_interface__ | {"shape": (2, DIMENSION), "strides": (8 * DIMENSION, 4)}
        with pytest.raises(ValueError, match="contiguous"):
            session.search(SimpleNamespace(__cuda_array_interface__=gapped))
        with refused(truenear.InvalidRequestError, "invalid_filter"):
            session.search(plain.put(VECTORS[:1]), filter={"mist": []}).wait()
        assert_same(plain, session.search(plain.put(VECTORS[:1])).result(), docs.search(VECTORS[:1]))
    with pytest.raises(ValueError, match="closed"):
        session.search(plain.put(VECTORS[:1]))


def test_the_server_checks_a_search_whatever_the_client_does(client):
    def code_of(channel, key=READER, **members):
        request = pb.SearchDeviceRequest(
            **{"collection": "numbered", "session": buffer.opened.session, "queries": 1, **members}
        )
        try:
            stub(channel, "SearchDevice")(request.SerializeToString(), 60, [("api-key", key)])
        except grpc.RpcError as failure:
            return error_of(failure).code
        return "ok"

    with client.collection("numbered").device_session(queries_max=2, k_max=10) as session:
        buffer = session._buffer
        own, other = buffer.channel, client._transport._channels._channels[0]
        assert (
            code_of(own, turn=1, queries=3) == code_of(own, turn=1, options={"offset": 1}) == "limit_exceeded"
        )
        assert (
            code_of(own, turn=1, queries=0)
            == code_of(own, turn=1, options={"with_payload": True})
            == "invalid_request"
        )
        assert code_of(other, "wrong", turn=1) == "unauthenticated"
        assert code_of(other, turn=1) == code_of(own, turn=1, session=1) == "session_not_found"
        # The `ready` event has never been recorded.
        assert [code_of(own, turn=turn) for turn in (5, 5, 4, 6)] == [
            "ok",
            "invalid_request",
            "invalid_request",
            "ok",
        ]


def test_sessions_are_charged_bounded_and_freed(client, plain):
    docs, before = client.collection("numbered"), used_at_rest(client)
    with refused(truenear.FullError, "memory_full", "limit"):
        docs.device_session(exclusion_ids=2**64 - 1)
    with (
        contextlib.ExitStack() as held,
        refused(truenear.InvalidRequestError, "limit_exceeded", "64 device sessions"),
    ):
        for _ in range(65):
            held.enter_context(docs.device_session(queries_max=1, k_max=1))
    wait_for("the sessions to be freed", lambda: used_bytes(client) <= before)
    with docs.device_session(exclusion_ids=2**29) as session:
        bitmap = session.exclusion
    assert not plain.get(bitmap).any() and used_bytes(client) > before + 2**25
    del bitmap
    wait_for("the session to be freed", lambda: used_bytes(client) <= before)


def test_a_stuck_client_holds_nobody_up_and_is_freed_when_it_dies(server, client, plain):
    docs = client.collection("numbered")
    used_at_rest(client)
    command, never = (
        [sys.executable, gpu.__file__, server.address, READER, "numbered"],
        {"EMULATOR_DELAY_MS": "600000"},
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | never) as stuck:
        try:
            assert stuck.stdout.readline() == "stuck\n"
            with_stuck = used_bytes(client)
            with docs.device_session() as session:
                for _ in range(5):
                    assert_same(
                        plain, session.search(plain.put(VECTORS[:2])).result(), docs.search(VECTORS[:2])
                    )
        finally:
            stuck.kill()
    wait_for("its session to be freed", lambda: used_bytes(client) <= with_stuck - 2**21)
    assert docs.search(VECTORS[:2]).counts.tolist() == [10, 10]


def test_scribbling_on_the_buffer_harms_only_its_own_search(client, plain):
    docs, queries, stop = (
        client.collection("scattered"),
        random_rows(16, DIMENSION, seed=5),
        threading.Event(),
    )
    expected = docs.search(queries)
    with (
        docs.device_session(queries_max=16, k_max=10, exclusion_ids=4 * ROWS) as session,
        docs.device_session() as other,
    ):
        end = session._buffer.opened.exclusion
        whole = truenear.DeviceArray(
            session._buffer.address, (end.offset + end.size,), "uint8", session._buffer
        )

        def scribble():
            generator = np.random.default_rng(6)
            while not stop.wait(0.0001):
                plain.write(whole, generator.integers(256, size=whole.shape, dtype=np.uint8))

        scribbler = threading.Thread(target=scribble)
        scribbler.start()
        try:
            for _ in range(10):
                spoilt = session.search(plain.put(queries))
                assert_array_equal(docs.search(queries).ids, expected.ids)
                assert_same(plain, other.search(plain.put(queries)).result(), expected)
                spoilt.result()
        finally:
            stop.set()
            scribbler.join()
        plain.write(session.exclusion, np.zeros(end.size, np.uint8))
        assert_same(plain, session.search(plain.put(queries)).result(), expected)


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_a_session_ends_with_its_server(plain, ending):
    with (
        serving(f"--device={DEVICE}", "--device-memory=512MiB", "--drain-seconds=600") as server,
        server.client() as client,
    ):
        query = plain.put(np.ones(1, np.float32))
        with client.create_collection("docs", 1, "dot").device_session() as session:
            found = session.search(query).result()
            getattr(server.process, ending)()
            server.process.wait(120)
            with refused(truenear.NotFoundError, "session_not_found"):
                session.search(query).result()
        assert plain.get(found.counts) == 0


def test_a_collection_on_several_devices_is_refused():
    with (
        serving(f"--device={DEVICE}", "--device=cpu", "--device-memory=64MiB") as server,
        server.client() as client,
    ):
        docs = client.create_collection("docs", 4096, "dot")
        while len(docs.info().placement) < 2:
            docs.upsert(range(docs.count(), docs.count() + 100), np.ones((100, 4096), np.float32))
        with refused(truenear.InvalidRequestError, "no_device_input", "one card.*2 devices"):
            docs.device_session()
