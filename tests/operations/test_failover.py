"""The Python client and the commands, while the nodes of a real cluster are restarted and killed."""

import asyncio
import contextlib
import itertools
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import bucket
import pytest
from node import Node
from running import PATIENCE_SECONDS, binary, run, wait_for

import truenear

PREFIXES = itertools.count()


@pytest.fixture
def nodes(tmp_path, minio):
    options = f"--bucket=s3://{bucket.BUCKET}/cluster-{next(PREFIXES)}", "--device=cpu"
    with contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(Node(binary(), tmp_path / name, minio, *options)) for name in "abc"]
        nodes[0].ask("PUT", "collections/docs", {"dimension": 1, "metric": "l2"})
        yield nodes


def restart_each(nodes, progress):
    """In the order that clients have them, so that each is in use when it stops."""
    for node in nodes:
        before = progress()
        wait_for("more work", lambda before=before: progress() > before)
        node.stop()
        node.start()


def test_qdrants_snapshots_shard_keys_and_strict_mode_are_the_same_through_every_node(nodes):
    def ask(node, method, path, body=None):
        return json.loads(nodes[node].request(method, f"/collections/keyed{path}", body))["result"]

    strict = {"enabled": True, "max_query_limit": 5}
    vectors = {"size": 1, "distance": "Dot"}
    ask(0, "PUT", "", {"vectors": vectors, "sharding_method": "custom", "strict_mode_config": strict})
    ask(1, "PUT", "/shards", {"shard_key": "eu"})
    ask(2, "PUT", "/points", {"shard_key": "eu", "points": [{"id": 1, "vector": [1]}]})
    nodes[0].ask("PUT", "aliases/now", {"collection": "keyed"})
    for node in range(3):
        snapshot = ask(node, "POST", "/snapshots")
        assert ask(node - 1, "GET", "/snapshots")[-1] == snapshot
        ask(node - 1, "POST", "/shards/delete", {"shard_key": "eu"})
        ask(node - 2, "PUT", "/snapshots/recover", {"location": f"file:///{snapshot['name']}"})
    nodes[1].stop()
    nodes[1].start()
    for node in range(3):
        page = ask(node, "POST", "/points/scroll", {"shard_key": "eu", "limit": 5})
        assert page["points"] == [{"id": 1, "payload": {}, "shard_key": "eu"}]
        assert nodes[node].ask("GET", "collections/now")["count"] == 1
        with pytest.raises(OSError, match="Limit exceeded"):
            ask(node, "POST", "/points/scroll", {"limit": 6})


def test_a_rolling_restart_fails_no_request_of_either_client(nodes):
    addresses, is_over, written = [node.grpc for node in nodes], threading.Event(), []

    def work_blocking():
        with truenear.Client(addresses) as client:
            docs = client.collection("docs")
            for point in itertools.takewhile(lambda _: not is_over.is_set(), itertools.count(0, 2)):
                docs.insert([point], [[point]])
                assert docs.search([point], k=1).ids.tolist() == [point]
                written.append(point)

    async def work_async():
        async with truenear.AsyncClient(addresses) as client:
            docs = client.collection("docs")
            for point in itertools.takewhile(lambda _: not is_over.is_set(), itertools.count(1, 2)):
                await docs.upsert([point], [[point]])
                assert (await docs.search([point], k=1)).ids.tolist() == [point]
                written.append(point)

    with ThreadPoolExecutor(2) as threads:
        workers = threads.submit(work_blocking), threads.submit(asyncio.run, work_async())
        try:
            restart_each(nodes, lambda: len(written))
        finally:
            is_over.set()
            for worker in workers:
                worker.result()
    assert {point % 2 for point in written} == {0, 1}
    assert [node.ask("GET", "collections/docs")["count"] for node in nodes] == [len(written)] * 3


@pytest.mark.parametrize("has_ids", [True, False])
def test_an_import_outlasts_a_rolling_restart_and_with_ids_a_crash(nodes, has_ids):
    urls, is_over = "--url=" + ",".join(node.url for node in nodes), threading.Event()

    def count():
        return max(
            node.ask("GET", "collections/docs")["count"] for node in nodes if node.process.poll() is None
        )

    def feed(pipe):
        row = 0
        with pipe:
            while not is_over.wait(0.02):
                point = {"vector": [row], "text": "x" * 200_000} | ({"id": row} if has_ids else {})
                pipe.write(json.dumps(point).encode() + b"\n")
                row += 1
        return row

    command = [binary(), "import", "docs", "-", "--format=jsonl", urls]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "env": bucket.environment(0)}
    with subprocess.Popen(command, **pipes) as importing, ThreadPoolExecutor(1) as thread:
        feeding = thread.submit(feed, importing.stdin)
        try:
            restart_each(nodes, count)
            if has_ids:
                next(filter(Node.leads, nodes)).kill()
        finally:
            is_over.set()
            assert importing.wait(4 * PATIENCE_SECONDS) == 0, importing.stderr.read()
    assert count() == feeding.result()


def test_commands_pass_over_an_address_that_is_down_and_soon_give_up_on_all(nodes):
    nodes[0].ask("PUT", "collections/docs/points", {"points": [{"id": 7, "vector": [1]}]})
    nodes[2].kill()
    urls = f"--url={nodes[2].url},{nodes[1].url}"
    file = nodes[1].log.with_name("docs.snapshot")
    for words, printed in [
        (["export", "docs", "-"], '"id":7'),
        (["search", "docs", "-", "--json"], '"id":7'),
        (["snapshot", "save", "docs", file], "saved"),
        (["snapshot", "restore", "copy", file], "with 1 points"),
    ]:
        done = run(binary(), *words, urls, input="[1]")
        assert printed in done.stdout, done.stderr
    nodes[1].kill()
    assert f"cannot reach a server at {nodes[1].url}" in run(binary(), "export", "docs", "-", urls).stderr
