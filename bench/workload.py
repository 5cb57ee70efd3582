"""The data that every system in a comparison gets, and the float64 answers that judge them."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ids = NDArray[np.int64]

CHUNK_ROWS = 4096
# Float64 scores this close, relative to their size, are one score summed in two orders.
TIE = 1e-12


@dataclass(frozen=True)
class Clusters:
    count: int = 256
    # A row's distance from its centre, over the centre's length.
    spread: float = 0.5


CLUSTERS = Clusters()


def in_chunks(rows: int, work: Callable[[slice], None]) -> None:
    """Calls `work` on every core, which NumPy allows while it computes."""
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(work, (slice(start, start + CHUNK_ROWS) for start in range(0, rows, CHUNK_ROWS))))


def generate(
    kind: str, rows: int, dimension: int, seed: int, path: Path | None = None, clusters: Clusters = CLUSTERS
) -> Floats:
    """Unit rows in Gaussian directions or around `clusters` of them, made in memory or in an .npy file."""
    centres = np.random.default_rng(seed).standard_normal((clusters.count, dimension), np.float32)
    shape = (rows, dimension)
    vectors: Floats = (
        np.lib.format.open_memmap(path, "w+", np.float32, shape) if path else np.empty(shape, np.float32)
    )

    def fill(part: slice) -> None:
        random, chunk = np.random.default_rng([seed, 1, part.start]), vectors[part]
        random.standard_normal(dtype=np.float32, out=chunk)
        if kind == "clustered":
            chunk *= clusters.spread
            chunk += centres[random.integers(clusters.count, size=len(chunk))]
        chunk /= lengths(chunk)

    in_chunks(rows, fill)
    return vectors


def far_from(queries: Floats, seed: int) -> Floats:
    """Each query plus noise as long as itself, so that it has no close neighbour."""
    noise = generate("gaussian", len(queries), queries.shape[1], seed + 1)
    return np.asarray(queries + noise * lengths(queries), np.float32)


def load(path: Path) -> Floats:
    vectors: Floats = np.load(path, mmap_mode="r")
    if vectors.ndim != 2 or vectors.dtype != np.float32 or not vectors.size:
        raise ValueError(f"{path} holds {vectors.dtype} of shape {vectors.shape}, not a float32 matrix")
    return vectors


def lengths(vectors: Floats | Doubles) -> Floats | Doubles:
    """A column of the rows' lengths to divide by, so 1 for a zero row."""
    column: Floats | Doubles = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    column[column == 0] = 1
    return column


def true_scores(vectors: Floats, queries: Floats, metric: str) -> Doubles:
    """Every query against every row in float64. Higher is better, and only a query's order is kept."""
    wide_queries = queries.astype(np.float64)
    # Distances do not depend on the origin, and one among the data keeps their digits.
    origin = wide_queries.mean(axis=0)
    scores = np.empty((len(queries), len(vectors)))

    def score(rows: slice) -> None:
        chunk = vectors[rows].astype(np.float64)
        if metric == "l2":
            chunk -= origin
            part = (wide_queries - origin) @ chunk.T - np.einsum("ij,ij->i", chunk, chunk) / 2
        else:
            part = wide_queries @ chunk.T
        scores[:, rows] = part / lengths(chunk).T if metric == "cosine" else part

    in_chunks(len(vectors), score)
    return scores


def recall(scores: Doubles, found: Ids) -> float:
    """The share of the true top k in `found`, one row a query. Any of several tied rows counts."""
    k, right = found.shape[1], 0
    for row, ids in zip(scores, found, strict=False):
        kth = np.partition(row, -k)[-k]
        right += int((row[np.unique(ids[ids >= 0])] >= kth - TIE * abs(kth)).sum())
    return right / int(found[: len(scores)].size)


def bag_ids(seed: int, call: int, count: int, rows: int) -> Ids:
    """The ids that `truenear bench pool` looks up in one call: SplitMix64, modulo the rows."""
    state = np.arange(call * count + 1, (call + 1) * count + 1, dtype=np.uint64)
    state = state * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((state ^ (state >> np.uint64(31))) % np.uint64(rows)).astype(np.int64)
