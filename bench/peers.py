"""FAISS, cuVS and PyTorch, measured the way that `truenear bench` measures Truenear.

Each measurement runs in a process of its own, so that it has the whole card and a crash harms no other.
"""

import contextlib
import functools
import itertools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from workload import Floats, Ids, bag_ids, lengths, load

Search = Callable[[Floats], Ids]

WARM_UP_CALLS = 3
WARM_UP_SHARE = 0.05
CALLS_MIN = 3
UPLOAD_ROWS = 1 << 18
# About a millisecond, which is ample for the host to queue what follows.
HOLD_CYCLES = 2_000_000


class Unavailable(Exception):
    """The peer is not installed, or cannot use the device."""


@dataclass(frozen=True)
class Job:
    vectors: Path
    queries: Path
    rows: int
    metric: str
    gpu: int | None
    k: int
    batches: list[int]
    bags: list[tuple[int, int]]
    pool_mode: str
    calls: int
    seconds: float
    check: int
    seed: int
    # Whether the rows were made with a length of 1.
    are_unit: bool


@dataclass(frozen=True)
class Searched:
    version: str
    median_ms: list[float]
    # For each batch size, the hits of the first queries.
    found: list[Ids]


@dataclass(frozen=True)
class Pooled:
    version: str
    median_ms: list[float]
    # For each shape, the sum of the first call's ids.
    id_sums: list[int]


def open_torch(job: Job) -> tuple[Any, str]:
    try:
        import torch
    except ImportError as error:
        raise Unavailable(str(error)) from error
    torch.set_float32_matmul_precision("highest")  # No TF32.
    torch.set_grad_enabled(False)
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # Nothing writes to one.
    if job.gpu is None:
        return torch, "cpu"
    if not torch.cuda.is_available():
        raise Unavailable("this PyTorch has no CUDA device")
    torch.cuda.set_device(job.gpu)
    return torch, f"cuda:{job.gpu}"


def prepared(vectors: Floats, metric: str) -> Floats:
    """A copy in memory. Under cosine the peers get unit rows before the clock starts."""
    return np.asarray(vectors / lengths(vectors), np.float32) if metric == "cosine" else np.array(vectors)


def table_of(job: Job) -> Floats:
    """The stored rows, uncopied if they are ready as they are."""
    rows = load(job.vectors)[: job.rows]
    return rows if job.are_unit and job.gpu is not None else prepared(rows, job.metric)


def search_torch(job: Job) -> Searched:
    torch, device = open_torch(job)
    table = torch.from_numpy(table_of(job)).to(device)
    bias = -0.5 * table.square().sum(dim=1) if job.metric == "l2" else None

    def search(queries: Floats) -> Ids:
        batch = torch.from_numpy(queries).to(device)
        scores = batch @ table.T if bias is None else torch.addmm(bias, batch, table.T)
        best = scores.topk(job.k, dim=1)
        best.values.cpu()
        ids: Ids = best.indices.cpu().numpy()
        return ids

    return time_searches(job, torch.__version__, search)


def open_faiss(job: Job) -> Any:
    if job.gpu is not None:
        # A FAISS that brings no cuBLAS uses the one that PyTorch loads.
        with contextlib.suppress(Unavailable):
            open_torch(job)
    try:
        import faiss
    except ImportError as error:
        raise Unavailable(str(error)) from error
    if job.gpu is not None and not hasattr(faiss, "StandardGpuResources"):
        raise Unavailable("this FAISS has no GPU support")
    return faiss


def faiss_metric(faiss: Any, job: Job) -> Any:
    return faiss.METRIC_L2 if job.metric == "l2" else faiss.METRIC_INNER_PRODUCT


def search_faiss(job: Job) -> Searched:
    faiss = open_faiss(job)
    vectors = table_of(job)
    if job.gpu is None:
        index = faiss.IndexFlat(vectors.shape[1], faiss_metric(faiss, job))
    else:
        resources, config = faiss.StandardGpuResources(), faiss.GpuIndexFlatConfig()
        config.device = job.gpu
        flat = faiss.GpuIndexFlatL2 if job.metric == "l2" else faiss.GpuIndexFlatIP
        index = flat(resources, vectors.shape[1], config)
    index.add(vectors)
    return time_searches(job, faiss.__version__, lambda queries: index.search(queries, job.k)[1])


class Cuvs:
    """The rows on the card, and what makes cuVS quick: a memory pool, and a lasting handle and buffers."""

    def __init__(self, job: Job, element: type[np.floating[Any]]) -> None:
        if job.gpu is None:
            raise Unavailable("it runs only on a card")
        open_torch(job)  # cuVS uses the CUDA libraries that PyTorch loads.
        try:
            import cupy
            import cuvs.common
            import rmm
        except ImportError as error:
            raise Unavailable(str(error)) from error
        self.cupy, self.k, self.version = cupy, job.k, cuvs.__version__
        cupy.cuda.Device(job.gpu).use()
        rmm.mr.set_current_device_resource(rmm.mr.PoolMemoryResource(rmm.mr.CudaMemoryResource(), 1 << 30))
        # This is the stream that cuVS takes by default. Naming one crashes cuVS 26.10.
        stream, self.resources = cupy.cuda.Stream.ptds.use(), cuvs.common.Resources()
        rows = load(job.vectors)[: job.rows]
        self.table = cupy.empty(rows.shape, element)
        for start in range(0, job.rows, UPLOAD_ROWS):
            part = cupy.asarray(rows[start : start + UPLOAD_ROWS])
            if job.metric == "cosine":
                part /= cupy.maximum(cupy.linalg.norm(part, axis=1, keepdims=True), 1e-30)
            self.table[start : start + UPLOAD_ROWS] = part
        stream.synchronize()

    def host_to_host(self, search: Callable[..., object], id_type: type[np.integer[Any]]) -> Search:
        @functools.cache
        def buffers(count: int) -> list[Any]:
            queries = [
                self.cupy.empty((count, self.table.shape[1]), kind) for kind in (np.float32, self.table.dtype)
            ]
            return [*queries, *(self.cupy.empty((count, self.k), kind) for kind in (id_type, np.float32))]

        def run(queries: Floats) -> Ids:
            given, converted, ids, scores = buffers(len(queries))
            given.set(queries)
            converted[...] = given
            search(converted, self.k, ids, scores, resources=self.resources)
            self.resources.sync()
            scores.get()
            found: Ids = ids.get().astype(np.int64)
            return found

        return run


def search_cuvs(job: Job) -> Searched:
    cuvs = Cuvs(job, np.float32)
    from cuvs.neighbors import brute_force

    index = brute_force.build(cuvs.table, "sqeuclidean" if job.metric == "l2" else "inner_product")
    return time_searches(
        job, cuvs.version, cuvs.host_to_host(functools.partial(brute_force.search, index), np.int64)
    )


def time_searches(job: Job, version: str, search: Search) -> Searched:
    queries = prepared(load(job.queries), job.metric)
    medians, found = [], []
    for batch in job.batches:
        calls = range(job.calls)
        requests = [queries[np.arange(call * batch, (call + 1) * batch) % len(queries)] for call in calls]
        spare = queries[np.arange(-batch, 0) % len(queries)]
        for _ in warm_up(job):
            search(spare)
        times, answers = [], []
        for call in timed_calls(job):
            start = time.perf_counter()
            answers.append(search(requests[call]))
            times.append(time.perf_counter() - start)
        medians.append(1e3 * statistics.median(times))
        found.append(np.concatenate(answers)[: job.check])
    return Searched(version, medians, found)


def pool_torch(job: Job) -> Pooled:
    torch, device = open_torch(job)
    table = torch.from_numpy(np.array(load(job.vectors)[: job.rows])).to(device)

    def look_up_ms(ids: Any, offsets: Any) -> float:
        if job.gpu is None:
            start = time.perf_counter()
            torch.nn.functional.embedding_bag(ids, table, offsets, mode=job.pool_mode)
            return 1e3 * (time.perf_counter() - start)
        before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # With the stream held busy, the events bracket kernels and none of the host's dispatch.
        torch.cuda._sleep(HOLD_CYCLES)
        before.record()
        torch.nn.functional.embedding_bag(ids, table, offsets, mode=job.pool_mode)
        after.record()
        after.synchronize()
        return float(before.elapsed_time(after))

    def median_ms(bags: int, length: int, width: Any) -> float:
        def ids(call: int) -> Any:
            return torch.from_numpy(bag_ids(job.seed, call, bags * length, job.rows)).to(device, width)

        offsets, spare = torch.arange(0, bags * length, length, dtype=width, device=device), ids(job.calls)
        for _ in warm_up(job):
            look_up_ms(spare, offsets)
        return statistics.median(look_up_ms(ids(call), offsets) for call in timed_calls(job))

    medians = [min(median_ms(*shape, width) for width in (torch.int32, torch.int64)) for shape in job.bags]
    id_sums = [int(bag_ids(job.seed, 0, bags * length, job.rows).sum()) for bags, length in job.bags]
    return Pooled(torch.__version__, medians, id_sums)


def warm_up(job: Job) -> Iterator[int]:
    yield from range(WARM_UP_CALLS)
    end = time.monotonic() + WARM_UP_SHARE * job.seconds
    yield from itertools.takewhile(lambda _: time.monotonic() < end, itertools.count())


def timed_calls(job: Job) -> Iterator[int]:
    end = time.monotonic() + job.seconds
    return itertools.takewhile(lambda call: call < CALLS_MIN or time.monotonic() < end, range(job.calls))
