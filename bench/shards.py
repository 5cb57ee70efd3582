#!/usr/bin/env python3
"""Compares a sharded cluster with one of its nodes alone, on the same rows and on a MinIO of its own.

Each node is pinned to its own cores, and the client and MinIO share the rest.
`truenear bench` checks the answers.
"""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import bucket
from node import Node

# So few that a search's time is all overhead.
FEW_ROWS = 1000
# So many that every case runs for its whole time.
CALLS_MAX = 100_000
# The load is meant to fill the nodes' queues, so they must not shed it.
PATIENT = "--queue-wait-ms=60000"
LONE = "lone query, few rows, ms"


def search(args: argparse.Namespace, node: Node, name: str, rows: int, *options: str) -> list[dict[str, Any]]:
    command = [args.binary, "bench", "search", "--json", f"--grpc=http://{node.grpc}", f"--collection={name}"]
    command += [f"--rows={rows}", f"--dimension={args.dimension}", "--storage=f16", *options]
    command += [f"--check={args.check}", f"--calls={CALLS_MAX}"]
    done = subprocess.run([*command, f"--seconds={args.seconds}"], stdout=subprocess.PIPE, check=True)
    results: list[dict[str, Any]] = json.loads(done.stdout)["results"]["search"]
    return results


def spare_cores(args: argparse.Namespace, cores: list[int]) -> list[int]:
    return cores[args.nodes * args.cores :] or cores


def measure(
    args: argparse.Namespace, folder: Path, port: int, cores: list[int], count: int
) -> dict[str, float]:
    """Each figure on this many nodes. A wrong answer fails it."""
    with contextlib.ExitStack() as stack:
        nodes = []
        for number in range(count):
            os.sched_setaffinity(0, cores[number * args.cores :][: args.cores] or cores)
            options = f"--bucket=s3://{bucket.BUCKET}/{count}", f"--device={args.device}", *args.serve
            node = Node(args.binary, folder / f"{count}-{number}", port, PATIENT, *options)
            nodes.append(stack.enter_context(node))
        os.sched_setaffinity(0, spare_cores(args, cores))
        while len(nodes[0].ask("GET", "cluster")["nodes"]) < count:
            time.sleep(0.1)
        definition = {"dimension": args.dimension, "metric": "cosine", "storage": "f16"}
        sharding = {"shards": count, "replicas": 1} if count > 1 else {}
        for name in ("few", "docs"):
            nodes[0].ask("PUT", f"collections/{name}", definition | sharding)
        [lone] = search(args, nodes[0], "few", FEW_ROWS, "--batch=1")
        figures = {LONE: lone["p50_ms"]}
        for row in search(args, nodes[0], "docs", args.rows, "--batch=1,64", f"--clients=1,{args.clients}"):
            figures[f"{row['clients']} clients, batch {row['batch']}, queries/s"] = row["queries_per_s"]
        figures["most on a node's disk, MB"] = (
            max(node.ask("GET", "collections/docs")["disk_bytes"] for node in nodes) / 1e6
        )
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/truenear")
    parser.add_argument("--minio", type=Path, default=Path(".tools/minio/bin/minio"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--scratch", type=Path, help="where the bucket and the nodes keep their data")
    parser.add_argument("--nodes", type=int, default=4)
    parser.add_argument("--cores", type=int, default=3, help="for each node")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dimension", type=int, default=768)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--check", type=int, default=4, help="queries in each case to compare with float64")
    parser.add_argument("--seconds", type=float, default=2.0, help="the time for each case")
    parser.add_argument("serve", nargs="*", help="more options for each node, after --")
    args, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, spare_cores(args, cores))
    with (
        tempfile.TemporaryDirectory(prefix="truenear-bench-", dir=args.scratch) as folder,
        bucket.minio(args.minio, Path(folder, "minio")) as port,
    ):
        one, all_nodes = (measure(args, Path(folder), port, cores, count) for count in (1, args.nodes))
    print(f"{'':<36}{'1 node':>10}{f'{args.nodes} nodes':>10}{'ratio':>8}")
    for name, alone in one.items():
        print(f"{name:<36}{alone:>10.3f}{all_nodes[name]:>10.3f}{all_nodes[name] / alone:>8.2f}")
    print(f"The fan-out costs a lone query {all_nodes[LONE] - one[LONE]:.3f} ms. Every check passed.")


if __name__ == "__main__":
    main()
