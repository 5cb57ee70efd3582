#!/usr/bin/env python3
"""Times exact MaxSim search in PyTorch float32 and in Truenear, on the same vectors and the same device.

The files hold each point's unit rows in turn, and each query's, as `embeddings.py tokens` writes them. With
--generate they are written first, with Gaussian rows. See docs/bench.md.
"""

import argparse
import functools
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import workload

K = 10
CANDIDATES = 1000
GENERATED_QUERIES = 256
# PyTorch gets the quickest of these sizes for the matrix of products that it makes at a time.
PRODUCT_BYTES = [32 << 20, 512 << 20, 4 << 30]
SECONDS = 0.4


def rows_first(points: Any, vectors: Any) -> Any:
    return (points.flatten(0, 1) @ vectors.T).view(*points.shape[:2], -1).amax(1).T


def vectors_first(points: Any, vectors: Any) -> Any:
    return (vectors @ points.flatten(0, 1).T).view(-1, *points.shape[:2]).amax(2)


def search(
    points: Any, queries: Any, best_products: Callable[[Any, Any], Any], product_bytes: int, among: Any
) -> Any:
    """The top k of each query. As for Truenear, the queries come from the host and the hits go there."""
    vectors = queries.to(points.device).flatten(0, 1)
    chosen = points if among is None else points[among.to(points.device)]
    step = max(1, product_bytes // (4 * len(vectors) * points.shape[1]))
    bests = torch.cat([best_products(part, vectors) for part in chosen.split(step)], dim=1)
    top = bests.view(*queries.shape[:2], -1).sum(1).topk(min(K, len(chosen)))
    return top.indices.cpu(), top.values.cpu()


def median_ms(call: Callable[[], Any]) -> float:
    call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def time_torch(args: argparse.Namespace) -> dict[tuple[int, int], float]:
    """The time for each number of candidates and size of batch. A rerank is timed for one query."""
    torch.set_float32_matmul_precision("highest")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    points = torch.from_numpy(np.load(args.vectors, mmap_mode="c")).to(device)
    points = points.view(-1, args.point_vectors, points.shape[1])
    queries = torch.from_numpy(np.load(args.queries)).view(-1, args.query_vectors, points.shape[2])

    def quickest(batch: int, among: Any = None) -> float:
        ways = [(order, size) for order in (rows_first, vectors_first) for size in PRODUCT_BYTES]
        return min(median_ms(functools.partial(search, points, queries[:batch], *way, among)) for way in ways)

    candidates = torch.randperm(len(points))[:CANDIDATES]
    times = {(len(candidates), 1): quickest(1, candidates)}
    return times | {(len(points), batch): quickest(batch) for batch in args.batch}


def time_truenear(args: argparse.Namespace) -> list[dict[str, Any]]:
    options = {
        "vectors": args.vectors,
        "queries": args.queries,
        "point-vectors": args.point_vectors,
        "query-vectors": args.query_vectors,
        "batch": ",".join(map(str, args.batch)),
        "candidates": CANDIDATES,
        "k": K,
        "check": args.check,
    }
    command = [args.truenear, "bench", "multivectors", "--json", *(f"--{a}={b}" for a, b in options.items())]
    cases: list[dict[str, Any]] = json.loads(subprocess.check_output(command))["results"]["multivectors"]
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("queries", type=Path)
    parser.add_argument("--generate", type=int, metavar="POINTS")
    parser.add_argument("--dimension", type=int, default=128, help="of generated rows")
    parser.add_argument("--point-vectors", type=int, default=128)
    parser.add_argument("--query-vectors", type=int, default=32)
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--check", type=int, default=2, help="Truenear's answers to compare with float64")
    parser.add_argument("--truenear", default="target/release/truenear")
    args = parser.parse_args()
    if args.generate:
        workload.generate("gaussian", args.generate * args.point_vectors, args.dimension, 1, args.vectors)
        workload.generate("gaussian", GENERATED_QUERIES * args.query_vectors, args.dimension, 2, args.queries)
    cases, peer = time_truenear(args), time_torch(args)
    print("| candidates | batch | Truenear, ms | PyTorch f32, ms | times as fast | points scored | wrong |")
    print("|---|---|---|---|---|---|---|")
    for case in cases:
        if theirs := peer.get((case["candidates"], case["batch"])):
            figures = f"{case['p50_ms']:.3f} | {theirs:.3f} | {theirs / case['p50_ms']:.1f}"
            checks = f"{case['scored']:.0f} | {case['wrong']} of {case['checked']}"
            print(f"| {case['candidates']} | {case['batch']} | {figures} | {checks} |")


if __name__ == "__main__":
    main()
