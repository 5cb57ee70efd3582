"""The clients and the commands on a sharded collection of a real cluster."""

import contextlib

import bucket
import numpy as np
import pytest
from node import Node
from qdrant_client import QdrantClient
from running import binary, run, wait_for

import truenear

ROWS = np.random.default_rng(0).standard_normal((600, 8)).astype(np.float16)


@pytest.fixture(scope="module")
def nodes(tmp_path_factory, minio):
    options = f"--bucket=s3://{bucket.BUCKET}/shards", "--device=cpu", "--device-memory=256MiB"
    with contextlib.ExitStack() as stack:
        folders = [tmp_path_factory.mktemp("node") for _ in range(2)]
        nodes = [stack.enter_context(Node(binary(), folder, minio, *options)) for folder in folders]
        wait_for("both nodes", lambda: len(nodes[0].ask("GET", "cluster")["nodes"]) == 2)
        with truenear.Client(nodes[1].grpc) as client:
            docs = client.create_collection("docs", 8, "dot", storage="f16", shards=4, replicas=1)
            docs.upsert(np.arange(len(ROWS)), ROWS)
        yield nodes


@pytest.mark.parametrize("prefer_grpc", [False, True])
def test_qdrants_client_shows_them_as_local_and_remote(nodes, prefer_grpc):
    grpc_port = int(nodes[1].grpc.rpartition(":")[2])
    options = {"grpc_port": grpc_port, "prefer_grpc": prefer_grpc, "check_compatibility": False}
    with contextlib.closing(QdrantClient(nodes[1].url, **options)) as client:
        status, info = client.cluster_status(), client.collection_cluster_info("docs")
    assert (status.status, status.raft_info.role, status.peer_id) == ("enabled", "Follower", info.peer_id)
    assert status.peers[str(status.raft_info.leader)].uri == nodes[0].grpc
    assert {shard.peer_id for shard in info.remote_shards} == {status.raft_info.leader}
    assert {shard.shard_id for shard in info.local_shards + info.remote_shards} == {0, 1, 2, 3}


def test_a_backup_and_an_export_have_every_shard(nodes, tmp_path):
    def command(*arguments):
        done = run(binary(), *arguments, f"--url={nodes[1].url}")
        assert done.returncode == 0, done.stderr

    command("backup", "save", tmp_path / "backup")
    nodes[0].ask("DELETE", "collections/docs")
    command("backup", "restore", tmp_path / "backup")
    command("export", "docs", tmp_path / "rows.npy")
    assert np.array_equal(np.load(tmp_path / "rows.npy"), ROWS)
    assert len(nodes[1].ask("GET", "collections/docs")["shards"]) == 4


def test_the_python_client_shows_the_shards_and_drains_a_node(nodes):
    with truenear.Client(nodes[1].grpc) as client:
        shards = client.get_cluster().shards["docs"]
        assert sum(shard.points for shard in shards) == len(ROWS)
        assert sorted(shard.loaded for shard in shards) == sorted([[node.grpc] for node in nodes] * 2)
        for draining in (True, False):
            node = client.drain_node(nodes[0].grpc, draining=draining).nodes[nodes[0].grpc]
            assert (node.draining, node.memory_bytes) == (draining, 256 << 20)
