#!/usr/bin/env python3
"""Compares Truenear's IVF index with FAISS's IVFFlat, on the same data in one run.

Each system gets the same number of lists, and the fewest probes at which it reaches each recall.
Both are judged by the same exact answers. See docs/bench.md.
"""

import argparse
import bisect
import functools
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import peers
import subject
import workload
from compare import Comparison, add_shared_arguments, describe_data, job_of, positive, run
from peers import Job

K = 10
# A score this close to the k-th exact one, relative to it, is a tie. `truenear bench ivf` has the same rule.
TIE = 2e-6
ADD_ROWS = 1 << 20
# FAISS trains on no more than this many rows for each list.
TRAINING_ROWS_A_LIST = 256
FAISS_GPU_PROBES_MAX = 2048


@dataclass(frozen=True)
class Goal:
    lists: int
    recalls: list[float]
    # Of the queries that follow the first `check`.
    kth_scores: list[float]


@dataclass(frozen=True)
class Reached:
    probes: int
    recall: float
    # For each batch size.
    median_ms: list[float]


@dataclass(frozen=True)
class Indexed:
    version: str
    train_s: float
    add_s: float
    # For each recall.
    reached: list[Reached]


def recall(
    vectors: workload.Floats, queries: workload.Floats, metric: str, found: workload.Ids, goal: Goal
) -> float:
    """The share of the hits whose float64 scores reach their query's k-th exact score."""
    rows, wide = vectors[found].astype(np.float64), queries.astype(np.float64)[:, None, :]
    if metric == "l2":
        signed_scores, kth = -np.linalg.norm(rows - wide, axis=2), -np.array(goal.kth_scores)
    else:
        signed_scores, kth = (rows * wide).sum(axis=2), np.array(goal.kth_scores)
    if metric == "cosine":
        signed_scores /= np.maximum(np.linalg.norm(rows, axis=2) * np.linalg.norm(wide, axis=2), 1e-300)
    return float(((found >= 0) & (signed_scores >= (kth - TIE * abs(kth))[:, None])).mean())


def fewest(most: int, is_enough: Callable[[int], bool]) -> int:
    """The least number up to `most` that is enough, or else `most`."""
    enough = 1
    while enough < most and not is_enough(enough):
        enough *= 2
    return bisect.bisect_left(range(most), True, enough // 2 + 1, min(enough, most), key=is_enough)


def open_index(job: Job, dimension: int, lists: int) -> tuple[Any, Any]:
    faiss = peers.open_faiss(job)
    metric = faiss.METRIC_L2 if job.metric == "l2" else faiss.METRIC_INNER_PRODUCT
    if job.gpu is None:
        return faiss, faiss.index_factory(dimension, f"IVF{lists},Flat", metric)
    config = faiss.GpuIndexIVFFlatConfig()
    config.device = job.gpu
    return faiss, faiss.GpuIndexIVFFlat(faiss.StandardGpuResources(), dimension, lists, metric, config)


def index_faiss(goal: Goal, job: Job) -> Indexed:
    vectors = workload.load(job.vectors)[: job.rows]
    faiss, index = open_index(job, vectors.shape[1], goal.lists)
    are_unit = np.allclose(workload.lengths(vectors[:: 1 + job.rows // 10_000]), 1)

    def seconds(work: Callable[[workload.Floats], None], rows: workload.Floats) -> float:
        ready = rows if are_unit else peers.prepared(rows, job.metric)
        start = time.perf_counter()
        work(ready)
        return time.perf_counter() - start

    step = max(1, job.rows // (TRAINING_ROWS_A_LIST * goal.lists))
    train_s = seconds(index.train, np.array(vectors[::step][: TRAINING_ROWS_A_LIST * goal.lists]))
    add_s = sum(
        seconds(index.add, vectors[start : start + ADD_ROWS]) for start in range(0, job.rows, ADD_ROWS)
    )

    queries = workload.load(job.queries)
    judged = queries[np.arange(job.check, job.check + len(goal.kth_scores)) % len(queries)]

    @functools.cache
    def recall_at(probes: int) -> float:
        index.nprobe = probes
        return recall(
            vectors, judged, job.metric, index.search(peers.prepared(judged, job.metric), job.k)[1], goal
        )

    def reach(wanted: float) -> Reached:
        most = goal.lists if job.gpu is None else min(goal.lists, FAISS_GPU_PROBES_MAX)
        probes = fewest(most, lambda probes: recall_at(probes) >= wanted)
        reached, index.nprobe = recall_at(probes), probes
        timed = peers.time_searches(job, faiss.__version__, lambda queries: index.search(queries, job.k)[1])
        return Reached(probes, reached, timed.median_ms)

    return Indexed(faiss.__version__, train_s, add_s, [reach(wanted) for wanted in goal.recalls])


def compare(args: argparse.Namespace, scratch: Path) -> Comparison:
    device = subject.default_device(args.binary) if args.device == "auto" else args.device
    job = job_of(args, device, scratch)
    options = {"recall": ",".join(map(str, args.recall)), "lists": args.lists}
    report = subject.measure(args.binary, device, "ivf", job, options).report
    ours = report["results"]["ivf"]

    setup = {key: report["setup"][key] for key in ("device", "device_name", "rows", "dimension", "metric")}
    setup |= {
        **describe_data(args),
        "lists": ours[0]["lists"],
        "build_s": ours[0]["build_s"],
    }
    kept = ("batch", "wanted", "probes", "recall", "p50_ms", "device_ms", "probed", "rescored", "exact_ms")
    comparison = Comparison(
        setup, [{key: row[key] for key in kept} | {"over_exact": row["speedup"]} for row in ours]
    )
    goal = Goal(ours[0]["lists"], args.recall, ours[0]["kth_scores"])
    if args.peers and (theirs := comparison.run_peer("faiss", functools.partial(index_faiss, goal), job)):
        setup |= {"faiss": theirs.version, "faiss_train_s": theirs.train_s, "faiss_add_s": theirs.add_s}
        for row in comparison.results:
            reached = theirs.reached[args.recall.index(row["wanted"])]
            median_ms = reached.median_ms[args.batch.index(row["batch"])]
            row |= {"faiss_probes": reached.probes, "faiss_recall": reached.recall, "faiss_ms": median_ms}
            row["over_faiss"] = median_ms / row["p50_ms"]
    return comparison


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_shared_arguments(parser, data="clustered", batch="1,1024", peer_names=["faiss"])
    add = parser.add_argument
    add("--lists", type=positive, help="by default, as many as Truenear chooses")
    add("--recall", type=lambda text: [float(part) for part in text.split(",")], default="0.95,0.99")
    parser.set_defaults(workload="search", k=K, bags=[(1, 1)], pool_mode="sum")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(run(parse_args(), compare))
