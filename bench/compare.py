#!/usr/bin/env python3
"""Compares Truenear with FAISS, cuVS and PyTorch, on the same data in one run.

search: exact top k, from queries in host memory to results in host memory, with recall against float64.
pool:   pooled lookup against PyTorch's embedding_bag, kernel against kernel, on the same bags.

A peer that is not installed is skipped. See docs/bench.md.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import peers
import subject
import workload
from peers import Job

T = TypeVar("T")
Row = dict[str, Any]

SEARCH_PEERS = {"faiss": peers.search_faiss, "cuvs": peers.search_cuvs, "torch": peers.search_torch}
HELD_OUT_MAX = 16_384
QUERIES_MAX = 1 << 17


@dataclass
class Comparison:
    setup: Row
    results: list[Row] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    def run_peer(self, name: str, measure: Callable[[Job], T], job: Job) -> T | None:
        print(f"measuring {name}", file=sys.stderr)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            try:
                return process.submit(measure, job).result()
            except peers.Unavailable as reason:
                self.skipped[name] = str(reason)
            except Exception as error:
                self.failed[name] = repr(error)
        return None


def compare_search(comparison: Comparison, ours: list[Row], job: Job, names: list[str]) -> None:
    vectors, queries = workload.load(job.vectors)[: job.rows], workload.load(job.queries)[: job.check]
    scores = workload.true_scores(vectors, queries, job.metric)
    rows = [{"batch": r["batch"], "truenear_ms": r["p50_ms"], "truenear_recall": r["recall"]} for r in ours]
    for name in names:
        if theirs := comparison.run_peer(name, SEARCH_PEERS[name], job):
            comparison.setup[name] = theirs.version
            for row, median_ms, found in zip(rows, theirs.median_ms, theirs.found, strict=True):
                row |= {f"{name}_ms": median_ms, f"{name}_recall": workload.recall(scores, found)}
    for row in rows:
        if times := [row[f"{name}_ms"] for name in names if f"{name}_ms" in row]:
            row["speedup_over_best"] = min(times) / row["truenear_ms"]
    comparison.results = rows


def compare_pool(comparison: Comparison, ours: list[Row], job: Job, names: list[str]) -> None:
    comparison.results = [
        {"bags": r["bags"], "length": r["length"], "truenear_ms": r["kernel_ms"]} for r in ours
    ]
    if "torch" in names and (theirs := comparison.run_peer("torch", peers.pool_torch, job)):
        comparison.setup["torch"] = theirs.version
        if theirs.id_sums != [row["id_sum"] for row in ours]:
            comparison.failed["torch"] = "it looked up other ids than Truenear did"
            return
        for row, median_ms in zip(comparison.results, theirs.median_ms, strict=True):
            row |= {"torch_ms": median_ms, "speedup": median_ms / row["truenear_ms"]}


def shape_of(args: argparse.Namespace) -> tuple[str, workload.Clusters]:
    given = {
        name: value
        for name, value in [("count", args.clusters), ("spread", args.spread)]
        if value is not None
    }
    if args.vectors and given:
        raise ValueError("--clusters and --spread shape generated data, so they cannot go with --vectors")
    return "clustered" if given else args.data, workload.Clusters(**given)


def describe_data(args: argparse.Namespace) -> Row:
    kind, clusters = shape_of(args)
    far: Row = {"queries": "far"} if args.far_queries else {}
    if kind == "clustered" and not args.vectors:
        return {"data": "clustered", "clusters": clusters.count, "spread": clusters.spread} | far
    return {"data": str(args.vectors or args.data)} | far


def lay_out_data(args: argparse.Namespace, scratch: Path) -> tuple[Path, Path, int]:
    """The files of vectors and of queries, and how many rows of the first are stored."""
    kind, clusters = shape_of(args)
    vectors_file, queries_file = args.vectors, scratch / "queries.npy"
    if vectors_file:
        vectors = workload.load(vectors_file)
        rows = args.rows or len(vectors) - (0 if args.queries else min(len(vectors) // 10, HELD_OUT_MAX))
        if rows + (not args.queries) > len(vectors):
            raise ValueError(f"{vectors_file} has {len(vectors)} rows, too few for {rows} and the queries")
    else:
        searching = args.workload == "search"
        rows, dimension = args.rows or 1_000_000, args.dimension or (768 if searching else 128)
        fresh = (args.calls + 1) * max(args.batch) if searching else 1
        vectors = workload.generate(
            kind, rows + fresh, dimension, args.seed, vectors_file := scratch / "vectors.npy", clusters
        )
    queries = workload.load(args.queries) if args.queries else vectors[rows:][:QUERIES_MAX]
    np.save(queries_file, workload.far_from(queries, args.seed) if args.far_queries else queries)
    return vectors_file, queries_file, rows


def peer_gpu(device: str) -> int | None:
    """The card that the peers take: the one with the same number, whichever back end Truenear uses."""
    kind, _, number = device.partition(":")
    if device != "cpu" and not (kind in ("cuda", "hip", "wgpu") and number.isdigit()):
        raise ValueError(f"the peers run on the CPU or on one card, not on {device}")
    return int(number) if number else None


def job_of(args: argparse.Namespace, device: str, scratch: Path) -> Job:
    gpu = peer_gpu(device)
    vectors, queries, rows = lay_out_data(args, scratch)
    return Job(
        vectors=vectors,
        queries=queries,
        rows=rows,
        metric=args.metric,
        gpu=gpu,
        k=min(args.k, rows),
        batches=args.batch,
        bags=args.bags,
        pool_mode=args.pool_mode,
        calls=args.calls,
        seconds=args.seconds,
        check=args.check,
        seed=args.seed,
        are_unit=not args.vectors,
    )


def compare(args: argparse.Namespace, scratch: Path) -> Comparison:
    device = subject.default_device(args.binary) if args.device == "auto" else args.device
    job = job_of(args, device, scratch)
    ours = subject.measure(args.binary, device, args.workload, job, {})
    setup = {
        key: ours.report["setup"][key] for key in ("device", "device_name", "rows", "dimension", "metric")
    }
    setup |= describe_data(args)
    raw_bytes = 4 * job.rows * setup["dimension"]
    setup["raw_mib"] = raw_bytes / 2**20
    if ours.driver_bytes is not None:
        setup["truenear_driver_mib"] = ours.driver_bytes / 2**20
        setup["truenear_driver_over_raw"] = ours.driver_bytes / raw_bytes
    comparison = Comparison(setup)
    run = compare_search if args.workload == "search" else compare_pool
    run(comparison, ours.report["results"][args.workload], job, args.peers)
    return comparison


def render(comparison: Comparison) -> str:
    def text(value: object) -> str:
        return f"{value:.{0 if value >= 1000 else 4}f}" if isinstance(value, float) else str(value)

    lines = [list(comparison.results[0]), *([text(v) for v in row.values()] for row in comparison.results)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        [
            *(f"{key}: {text(value)}" for key, value in comparison.setup.items()),
            "",
            *("  ".join(map(str.rjust, line, widths)) for line in lines),
            *(f"{name} skipped: {reason}" for name, reason in comparison.skipped.items()),
            *(f"{name} FAILED: {reason}" for name, reason in comparison.failed.items()),
        ]
    )


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return number


def sizes(text: str) -> list[int]:
    return [positive(part) for part in text.split(",")]


def shapes(text: str) -> list[tuple[int, int]]:
    return [(positive(bags), positive(length)) for bags, length in (s.split("x") for s in text.split(","))]


def add_shared_arguments(
    parser: argparse.ArgumentParser, data: str, batch: str, peer_names: list[str]
) -> None:
    add = parser.add_argument
    add("--binary", default=os.environ.get("TRUENEAR_BINARY", "target/release/truenear"))
    add("--device", default="auto", help="auto, cpu, cuda:N, hip:N or wgpu:N")
    add("--peers", nargs="*", choices=peer_names, default=peer_names)
    add("--data", choices=["gaussian", "clustered"], default=data)
    add("--clusters", type=positive, help="centres to gather the rows around (256); implies clustered data")
    add("--spread", type=float, help="a row's distance from its centre, over the centre's length (0.5)")
    add("--vectors", type=Path, help="a float32 .npy matrix to use in place of generated data")
    add("--queries", type=Path, help="a float32 .npy matrix; by default, rows that are not stored")
    add("--far-queries", action="store_true", help="add noise as long as itself to each query")
    add("--rows", type=positive, help="rows to store (1,000,000 of generated data)")
    add("--dimension", type=positive, help="of generated data (768 for search, 128 for pool)")
    add("--metric", choices=["cosine", "dot", "l2"], default="cosine")
    add("--batch", type=sizes, default=batch, help="queries in a call (%(default)s)")
    add("--calls", type=positive, default=100, help="the most timed calls in a case (%(default)s)")
    add("--seconds", type=float, default=2, help="the most time for a case (%(default)s)")
    add("--check", type=positive, default=32, help="queries compared with float64 (%(default)s)")
    add("--seed", type=positive, default=1)
    add("--scratch-dir", type=Path, help="for generated data; Truenear's own files go under TMPDIR")
    add("--json", action="store_true")


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("workload", nargs="?", choices=["search", "pool"], default="search")
    add_shared_arguments(parser, data="gaussian", batch="1,64,1024", peer_names=list(SEARCH_PEERS))
    add("--k", type=positive, default=10)
    add("--bags", type=shapes, default="1024x16,4096x64,16384x32", help="bags x ids (%(default)s)")
    add("--pool-mode", choices=["sum", "mean"], default="sum")
    return parser.parse_args()


def run(args: argparse.Namespace, measure: Callable[[argparse.Namespace, Path], Comparison]) -> int:
    try:
        with tempfile.TemporaryDirectory(prefix="truenear-compare-", dir=args.scratch_dir) as scratch:
            comparison = measure(args, Path(scratch))
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    print(json.dumps(vars(comparison), indent=2) if args.json else render(comparison))
    return 1 if comparison.failed else 0


if __name__ == "__main__":
    sys.exit(run(parse_args(), compare))
