"""Approximate peers, each tuned to the quickest setting that reaches a recall."""

import bisect
import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import peers
import workload
from peers import Job, Search

# A score this close to the k-th exact one, relative to it, is a tie. `truenear bench` has the same rule.
TIE = 2e-6
# Each effort of a sweep is this many times the one before.
EFFORT_STEP = 1.06
ADD_ROWS = 1 << 20

CAGRA_WIDTHS = [1, 2, 4]
CAGRA_LIST_MAX = {"single_cta": 512, "multi_cta": 1024}
# Steps from the random entry points to the query's neighbourhood.
CAGRA_APPROACH_STEPS = 6
HNSW_LINKS, HNSW_BUILD_LIST, HNSW_LIST_MAX = 32, 128, 2048
# FAISS trains on no more than this many rows for each list.
IVF_TRAINING_ROWS_A_LIST = 256
IVF_GPU_PROBES_MAX = 2048


@dataclass(frozen=True)
class Goal:
    recalls: list[float]
    # Of the queries that follow the first `check`.
    kth_scores: list[float]


@dataclass(frozen=True)
class Setting:
    name: str
    # Makes the search. The one before it may then no longer be used.
    open: Callable[[], Search]


@dataclass(frozen=True)
class Index:
    version: str
    # Each sweep lists settings from the least effort to the most.
    sweeps: list[list[Setting]]


@dataclass(frozen=True)
class Reached:
    setting: str
    recall: float
    median_ms: float


@dataclass(frozen=True)
class Tuned:
    version: str
    build_s: float
    # By recall and batch size. A recall that no setting reaches is left out.
    best: dict[tuple[float, int], Reached]


def efforts(least: int, most: int) -> list[int]:
    steps = math.ceil(math.log(max(1, most / least), EFFORT_STEP))
    return sorted({min(most, round(least * EFFORT_STEP**step)) for step in range(steps + 1)})


def build_cagra(job: Job) -> Index:
    cuvs = peers.Cuvs(job, np.float16)
    from cuvs.neighbors import cagra

    # Unit rows rank by distance as they do by cosine.
    options = cagra.IndexParams(metric="inner_product" if job.metric == "dot" else "sqeuclidean")
    index = cagra.build(options, cuvs.table)

    def setting(algo: str, width: int, effort: int) -> Setting:
        # The list's length is a multiple of 32, so finer efforts come from ending the walk sooner.
        chosen = {"itopk_size": 32 * math.ceil(effort / 32), "search_width": width}
        if algo == "single_cta":
            chosen["max_iterations"] = math.ceil(effort / width) + CAGRA_APPROACH_STEPS
        search = functools.partial(cagra.search, cagra.SearchParams(algo=algo, **chosen), index)
        return Setting(
            ":".join([algo, *map(str, chosen.values())]), lambda: cuvs.host_to_host(search, np.uint32)
        )

    single = efforts(job.k, CAGRA_LIST_MAX["single_cta"])
    sweeps = [[setting("single_cta", width, effort) for effort in single] for width in CAGRA_WIDTHS]
    multi = range(32 * math.ceil(job.k / 32), CAGRA_LIST_MAX["multi_cta"] + 1, 32)
    return Index(cuvs.version, [*sweeps, [setting("multi_cta", 1, effort) for effort in multi]])


def faiss_sweep(job: Job, index: Any, owner: Any, name: str, values: list[int]) -> list[Setting]:
    def search_at(value: int) -> Search:
        setattr(owner, name, value)
        return lambda queries: index.search(queries, job.k)[1]

    return [Setting(f"{name}:{value}", functools.partial(search_at, value)) for value in values]


def build_hnsw(job: Job) -> Index:
    if job.gpu is not None:
        raise peers.Unavailable("it runs only on the CPU")
    faiss, vectors = peers.open_faiss(job), peers.table_of(job)
    index = faiss.IndexHNSWFlat(vectors.shape[1], HNSW_LINKS, peers.faiss_metric(faiss, job))
    index.hnsw.efConstruction = HNSW_BUILD_LIST
    index.add(vectors)
    return Index(
        faiss.__version__, [faiss_sweep(job, index, index.hnsw, "efSearch", efforts(job.k, HNSW_LIST_MAX))]
    )


def build_ivf(job: Job) -> Index:
    faiss, vectors = peers.open_faiss(job), workload.load(job.vectors)[: job.rows]
    lists, metric = 1 << round(math.log2(job.rows) / 2), peers.faiss_metric(faiss, job)
    if job.gpu is None:
        index, most = faiss.index_factory(vectors.shape[1], f"IVF{lists},Flat", metric), lists
    else:
        config = faiss.GpuIndexIVFFlatConfig()
        config.device = job.gpu
        index = faiss.GpuIndexIVFFlat(faiss.StandardGpuResources(), vectors.shape[1], lists, metric, config)
        most = min(lists, IVF_GPU_PROBES_MAX)
    index.train(
        peers.prepared(vectors[:: max(1, job.rows // (IVF_TRAINING_ROWS_A_LIST * lists))], job.metric)
    )
    for start in range(0, job.rows, ADD_ROWS):
        index.add(peers.prepared(vectors[start : start + ADD_ROWS], job.metric))
    return Index(faiss.__version__, [faiss_sweep(job, index, index, "nprobe", efforts(1, most))])


BUILDERS = {"cagra": build_cagra, "hnsw": build_hnsw, "ivf": build_ivf}


def recall(job: Job, queries: workload.Floats, found: workload.Ids, goal: Goal) -> float:
    """The share of the hits whose float64 scores reach their query's k-th exact score."""
    is_row = (found >= 0) & (found < job.rows)
    rows = workload.load(job.vectors)[np.where(is_row, found, 0)].astype(np.float64)
    wide = queries.astype(np.float64)[:, None, :]
    if job.metric == "l2":
        signed_scores, kth = -np.linalg.norm(rows - wide, axis=2), -np.array(goal.kth_scores)
    else:
        signed_scores, kth = np.vecdot(rows, wide), np.array(goal.kth_scores)
    if job.metric == "cosine":
        signed_scores /= np.sqrt(np.maximum(np.vecdot(rows, rows) * np.vecdot(wide, wide), 1e-300))
    return float((is_row & (signed_scores >= (kth - TIE * abs(kth))[:, None])).mean())


def tune(name: str, goal: Goal, job: Job) -> Tuned:
    """Times each sweep at the least effort that reaches each recall, and keeps the quickest of those."""
    start = time.perf_counter()
    index = BUILDERS[name](job)
    build_s = time.perf_counter() - start
    queries = workload.load(job.queries)
    judged = queries[np.arange(job.check, job.check + len(goal.kth_scores)) % len(queries)]

    @functools.cache
    def recall_at(setting: Setting) -> float:
        return recall(job, judged, setting.open()(peers.prepared(judged, job.metric)), goal)

    best: dict[tuple[float, int], Reached] = {}
    for wanted in goal.recalls:
        for sweep in index.sweeps:
            if (at := bisect.bisect_left(sweep, wanted, key=recall_at)) == len(sweep):
                continue
            times = peers.time_searches(job, index.version, sweep[at].open()).median_ms
            for batch, median_ms in zip(job.batches, times, strict=True):
                if (wanted, batch) not in best or median_ms < best[wanted, batch].median_ms:
                    best[wanted, batch] = Reached(sweep[at].name, recall_at(sweep[at]), median_ms)
    return Tuned(index.version, build_s, best)
