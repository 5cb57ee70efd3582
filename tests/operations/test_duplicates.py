"""The `duplicates` command, against a real server."""

import json
import signal
import subprocess

import numpy as np
import pyarrow.parquet as pq
from running import READER, passes, wait_for

# Under l2. Three lie in a chain, two coincide, and one is alone.
PLACES = {1: 0, 2: 0.5, 3: 1.25, "a": 9, "b": 9, 7: 20}


def load(docs, points):
    docs.ask("PUT", "", {"dimension": 1, "metric": "l2"})
    docs.ask("PUT", "/points", {"points": points})


def test_pairs_groups_and_the_graph_come_in_each_format(docs, tmp_path):
    load(docs, [{"id": id, "vector": [x], "payload": {"x": x}} for id, x in PLACES.items()])
    table = passes(*docs.command("duplicates", "--threshold=1", key=READER))
    assert table == 'id\tduplicate\tscore\n1\t2\t0.5\n2\t3\t0.75\n"a"\t"b"\t0.0\n'
    lines = docs.do("duplicates", "--threshold=1", "--groups", "--json").splitlines()
    members = [(1, 1), (1, 2), (1, 3), ("a", "a"), ("a", "b")]
    assert list(map(json.loads, lines)) == [{"group": group, "id": id} for group, id in members]
    summary = docs.do("duplicates", "--threshold=1", "--groups", "--out=groups.jsonl")
    assert "compared 6 points" in summary and "2 groups of 5 points" in summary
    assert (tmp_path / "groups.jsonl").read_text().splitlines() == lines

    docs.ask("POST", "/points/delete", {"ids": ["a", "b"]})
    low = '--filter={"must":{"key":"x","range":{"lt":9}}}'
    assert "wrote 3 neighbours" in docs.do("duplicates", "-k1", low, "--out=graph.parquet")
    graph = {"id": [1, 2, 3], "neighbour": [2, 1, 2], "score": [0.5, 0.5, 0.75]}
    assert pq.read_table("graph.parquet").to_pydict() == graph
    assert "wrote 0 pairs" in docs.do("duplicates", "--threshold=0", "--out=none.parquet")
    assert pq.read_table("none.parquet").to_pydict() == {"id": [], "duplicate": [], "score": []}


def test_every_pair_of_many_copies_is_written_once(docs):
    load(docs, [{"id": id, "vector": [1]} for id in range(800)])
    docs.do("duplicates", "--threshold=0", "--out=pairs.parquet")
    pairs = pq.read_table("pairs.parquet")
    assert np.array_equal([pairs["id"], pairs["duplicate"]], np.triu_indices(800, 1))


def test_a_refusal_leaves_no_file_and_a_signal_cancels_the_job(docs, tmp_path):
    load(docs, [{"id": id, "vector": [1]} for id in range(9000)])
    for words, cause in [
        (["--out=pairs.npy"], ".parquet or .jsonl"),
        (["--out=pairs.jsonl", "--field=other"], "other"),
        (["--out=pairs.jsonl", "--filter={"], "filter"),
    ]:
        assert cause in docs.refuses("duplicates", "--threshold=0", *words)

    def states():
        return [
            job["state"]
            for job in json.loads(docs.server.ask("GET", "/v1/jobs"))["jobs"]
            if job["collection"] == docs.name
        ]

    with subprocess.Popen(docs.command("duplicates", "--threshold=0", "--out=pairs.jsonl")) as command:
        wait_for("some pairs", lambda: any(file.stat().st_size for file in tmp_path.iterdir()))
        command.send_signal(signal.SIGINT)
    assert (command.returncode, states(), list(tmp_path.iterdir())) == (1, ["cancelled"], [])
