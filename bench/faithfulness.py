"""How well a map keeps its data's neighbourhoods. Each score is exact for the points asked about."""

from collections.abc import Iterator

import numpy as np
from workload import Floats, Ids

K = 10
# Distances held at once.
VALUES_MAX = 1 << 25


def distances(points: Floats, asked: Ids) -> Iterator[Floats]:
    """For each point asked, numbers that rank all the others by Euclidean distance. Its own is infinite."""
    centred = points - points.mean(axis=0)
    # Two dimensions crowd points so closely that float32 products would misorder them.
    centred = centred.astype(np.float64) if points.shape[1] == 2 else centred
    halves, step = np.einsum("ij,ij->i", centred, centred) / 2, max(1, VALUES_MAX // len(points))
    for start in range(0, len(asked), step):
        own = asked[start : start + step]
        rows = halves - centred[own] @ centred.T
        rows[np.arange(len(own)), own] = np.inf
        yield from rows


def neighbours(xy: Floats, asked: Ids) -> Ids:
    return np.array([np.argpartition(row, K)[:K] for row in distances(xy, asked)])


def trustworthiness(vectors: Floats, asked: Ids, on_map: Ids) -> float:
    """Venna and Kaski's measure: 1 less a penalty for each neighbour on the map that is far in the data."""
    excess = 0
    for row, near in zip(distances(vectors, asked), on_map, strict=True):
        excess += sum(max(0, int(np.count_nonzero(row < row[other])) + 1 - K) for other in near)
    return 1 - 2 * excess / (len(asked) * K * (2 * len(vectors) - 3 * K - 1))


def label_accuracy(labels: Ids, asked: Ids, on_map: Ids) -> float:
    """The share of points whose label is the commonest among their neighbours on the map."""
    return float(np.mean(np.array([np.bincount(labels[near]).argmax() for near in on_map]) == labels[asked]))
