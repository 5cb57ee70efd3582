#!/usr/bin/env python3
"""Measures clusters on a MinIO that it starts itself, with and without a delay on each request to the bucket.

`truenear bench` makes the load and checks the answers. docs/bench.md says what each figure is.
"""

import argparse
import contextlib
import itertools
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

import bucket
import numpy as np
from node import Node

SLOTS = 'truenear_bucket_requests_total{operation="put_slot"}'
BLOBS = 'truenear_bucket_requests_total{operation="put_data"}'
FETCHED = 'truenear_bucket_bytes_total{operation="get"}'
CPU = "process_cpu_seconds_total"
# The bucket's own rate is that of this many connections, with objects of this size.
CONNECTIONS, OBJECT_BYTES = 16, 4 << 20
OUTAGE_SECONDS_MAX = 120

Row = dict[str, Any]


def report(name: str, delay_ms: int | None, **figures: float) -> None:
    cells = [f"{key} {value:.{0 if abs(value) >= 1000 else 3}f}" for key, value in figures.items()]
    print(f"{name:<16} {'' if delay_ms is None else f'+{delay_ms} ms':>7}  {'  '.join(cells)}", flush=True)


def bench(args: argparse.Namespace, node: Node, workload: str, *options: str) -> list[Row]:
    command = [args.binary, "bench", workload, "--json", f"--grpc=http://{node.grpc}", "--check=4", *options]
    command += [f"--dimension={args.dimension}", f"--seconds={args.seconds}", f"--scratch-dir={args.scratch}"]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    rows: list[Row] = json.loads(done.stdout)["results"][workload]
    return rows


def bulk_rates(args: argparse.Namespace, node: Node) -> dict[str, float]:
    """Megabytes of vectors a second, from many writers and from one import, which keeps its order."""
    [row] = bench(args, node, "ingest", f"--writers={CONNECTIONS}", f"--rows={args.rows}")
    file, started = args.scratch / "rows.npy", time.perf_counter()
    command = [args.binary, "import", "imported", file, f"--url=http://{node.http}"]
    subprocess.run(command, capture_output=True, check=True)
    seconds = time.perf_counter() - started
    node.ask("DELETE", "collections/imported")
    return {"ingest": row["mb_per_s"], "import": file.stat().st_size / 1e6 / seconds}


@dataclass
class Cluster:
    args: argparse.Namespace
    delay_ms: int
    port: int
    stack: contextlib.ExitStack
    nodes: list[Node] = field(default_factory=list)
    # The bucket's own: the time of a small PUT, and megabytes a second.
    put_ms: float = 0
    put_rate: float = 0
    get_rate: float = 0

    def folder(self, number: int) -> Path:
        return Path(self.args.scratch, f"{self.delay_ms}-{number}")

    def add_node(self) -> Node:
        options = f"--bucket=s3://{bucket.BUCKET}/{self.delay_ms}", f"--device={self.args.device}"
        node = Node(self.args.binary, self.folder(len(self.nodes)), self.port, *options)
        self.nodes.append(self.stack.enter_context(node))
        return node

    def leader_and_follower(self) -> tuple[Node, Node]:
        running = [node for node in self.nodes if node.process.poll() is None]
        *followers, leader = sorted(running, key=Node.leads)
        return leader, followers[0]

    def measure_bucket(self) -> None:
        data = Random(0).randbytes(OBJECT_BYTES)

        def times(method: str, number: int, body: bytes) -> list[float]:
            with contextlib.closing(bucket.Client(self.port)) as client:
                marks = [time.perf_counter()]
                while len(marks) < 2 or marks[-1] < marks[0] + self.args.seconds / 2:
                    # The log's slots are new objects, which cost MinIO less than replacing old ones.
                    name = f"own/{self.delay_ms}/{number}/{len(marks) if method == 'PUT' else 1}"
                    client.request(method, name, body)
                    marks.append(time.perf_counter())
            return [end - start for start, end in itertools.pairwise(marks)]

        def rate(method: str, body: bytes) -> float:
            with ThreadPoolExecutor(CONNECTIONS) as threads:
                runs = list(threads.map(lambda number: times(method, number, body), range(CONNECTIONS)))
            return sum(len(run) / sum(run) for run in runs) * OBJECT_BYTES / 1e6

        self.put_ms = 1e3 * statistics.median(times("PUT", CONNECTIONS, data[: 4 * self.args.dimension]))
        self.put_rate, self.get_rate = rate("PUT", data), rate("GET", b"")
        report(
            "bucket",
            self.delay_ms,
            put_ms=self.put_ms,
            put_mb_per_s=self.put_rate,
            get_mb_per_s=self.get_rate,
        )

    def cold_start(self, name: str) -> Node:
        node = self.add_node()
        if (count := node.ask("GET", "collections/docs")["count"]) != self.args.rows:
            raise RuntimeError(f"a new node has {count} points")
        seconds, megabytes = node.start_seconds, node.metric(FETCHED) / 1e6
        rate = megabytes / seconds
        report(
            name,
            self.delay_ms,
            seconds=seconds,
            mb=megabytes,
            mb_per_s=rate,
            bucket_pct=100 * rate / self.get_rate,
        )
        return node

    def writers(self, count: int) -> None:
        leader, _ = self.leader_and_follower()
        before = leader.metric(SLOTS) + leader.metric(BLOBS)
        rows = min(self.args.rows, 65536 if count > 1 else 2000)
        [row] = bench(self.args, leader, "writers", f"--writers={count}", f"--rows={rows}")
        # Creating the collection and dropping it take one each.
        puts = leader.metric(SLOTS) + leader.metric(BLOBS) - before - 2
        figures = {key: row[key] for key in ("p50_ms", "p99_ms", "points_per_s")}
        figures |= {"writes_per_put": row["points"] / puts, "over_put_ms": row["p50_ms"] - self.put_ms}
        report(f"writers {count}", self.delay_ms, **figures)

    def ingest(self) -> None:
        """Like the bucket's own rate, this has the machine to itself: no follower runs meanwhile."""
        for name, rate in bulk_rates(self.args, self.nodes[0]).items():
            report(name, self.delay_ms, mb_per_s=rate, bucket_pct=100 * rate / self.put_rate)

    def fresh_reads(self) -> None:
        """A read on the leader asks nobody, so it stands for a `local` one."""
        pair, rows = self.leader_and_follower(), self.args.search_rows
        options = "clients", "--collection=small", f"--rows={rows}", "--batch=1"
        own, other = (bench(self.args, node, *options, "--clients=1")[0]["p50_ms"] for node in pair)
        report("fresh alone", self.delay_ms, leader_p50_ms=own, follower_p50_ms=other, added_ms=other - own)

        def at_full_load(node: Node) -> tuple[float, float]:
            """Queries a second, and the processor time that both nodes spend on each."""
            queries = f'truenear_queries_total{{device="{self.args.device}"}}'
            seconds, count = sum(one.metric(CPU) for one in pair), node.metric(queries)
            [row] = bench(self.args, node, *options, f"--clients={self.args.clients}")
            seconds, count = sum(one.metric(CPU) for one in pair) - seconds, node.metric(queries) - count
            return row["queries_per_s"], 1e6 * seconds / count

        (own_rate, own_cost), (rate, cost) = map(at_full_load, pair)
        figures = {
            "leader_per_s": own_rate,
            "follower_per_s": rate,
            "leader_cpu_us": own_cost,
            "follower_cpu_us": cost,
        }
        report("fresh at load", self.delay_ms, **figures, added_pct=100 * (cost / own_cost - 1))

    def outage(self, name: str, end: Callable[[Node], None]) -> Node:
        """Ends the leader under a writer that retries on a follower, and gives it."""
        leader, follower = self.leader_and_follower()
        term, deadline = follower.ask("GET", "cluster")["term"], time.monotonic() + OUTAGE_SECONDS_MAX
        acknowledged, failures = [time.monotonic()], 0

        def write() -> None:
            nonlocal failures
            while time.monotonic() < deadline:
                with contextlib.suppress(OSError):
                    follower.ask("PUT", f"collections/{name}/points", {"points": [{"id": len(acknowledged)}]})
                    return acknowledged.append(time.monotonic())
                failures += 1
                time.sleep(0.01)
            raise RuntimeError(f"writes did not resume after the {name}")

        follower.ask("PUT", f"collections/{name}", {"fields": {}})
        write()
        with ThreadPoolExecutor(1) as thread:
            ending = thread.submit(end, leader)
            while not ending.done() or follower.ask("GET", "cluster")["term"] == term:
                write()
            ending.result()
        write()
        if follower.ask("GET", f"collections/{name}")["count"] != len(acknowledged) - 1:
            raise RuntimeError(f"the {name} lost a write")
        gap = max(later - earlier for earlier, later in itertools.pairwise(acknowledged[1:]))
        report(name, self.delay_ms, longest_gap_s=gap, retries=failures)
        return leader

    def outages(self) -> None:
        self.outage("handover", Node.stop).start()
        self.outage("failover", Node.kill)


def run(args: argparse.Namespace, stack: contextlib.ExitStack) -> None:
    port = stack.enter_context(bucket.minio(args.minio, args.scratch / "minio"))
    with Node(args.binary, args.scratch / "lone", port, f"--device={args.device}") as lone:
        [row] = bench(args, lone, "writers", "--writers=1", f"--rows={min(args.rows, 2000)}")
        report("lone server", None, write_p50_ms=row["p50_ms"], empty_start_s=lone.start_seconds)
        rows = np.random.default_rng(0).random((args.rows, args.dimension), dtype=np.float32)
        np.save(args.scratch / "rows.npy", rows)
        for name, rate in bulk_rates(args, lone).items():
            report(f"lone {name}", None, mb_per_s=rate)
        bench(args, lone, "search", "--collection=docs", f"--rows={args.rows}", "--batch=1", "--calls=1")
        lone.stop()
    clusters = [
        Cluster(args, ms, stack.enter_context(bucket.delayed(port, ms / 1e3)), stack) for ms in args.delay_ms
    ]
    for cluster in clusters:
        cluster.measure_bucket()
        # The first node's directory becomes the checkpoint from which the others start.
        shutil.copytree(args.scratch / "lone/data", cluster.folder(0) / "data")
        cluster.add_node()
        (second := cluster.cold_start("cold checkpoint")).stop()
        cluster.ingest()
        cluster.cold_start("cold with log")
        second.start()
        cluster.writers(1)
        cluster.writers(args.writers)
    # No read goes to the bucket, so one cluster will do.
    clusters[0].fresh_reads()
    # These mostly wait, so they can share the machine.
    with ThreadPoolExecutor(len(clusters)) as threads:
        list(threads.map(Cluster.outages, clusters))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/truenear")
    parser.add_argument("--minio", type=Path, default=Path(".tools/minio/bin/minio"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--scratch", type=Path, help="where the bucket and the nodes keep their data")
    parser.add_argument("--delay-ms", type=int, nargs="+", default=[0, 50], help="added to each request")
    parser.add_argument("--rows", type=int, default=500_000, help="for ingest and cold starts")
    parser.add_argument("--search-rows", type=int, default=10_000)
    parser.add_argument("--dimension", type=int, default=768)
    parser.add_argument("--writers", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=256, help="the searchers of a full load")
    parser.add_argument("--seconds", type=float, default=2.0, help="the time for each case")
    args = parser.parse_args()
    with contextlib.ExitStack() as stack:
        args.scratch = Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="truenear-bench-", dir=args.scratch))
        )
        run(args, stack)


if __name__ == "__main__":
    main()
