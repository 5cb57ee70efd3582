"""What searches, reads and writes return."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import QueryError

# uint64, or objects if any id is a string.
IdArray = NDArray[Any]
Floats = NDArray[np.float32]
Payload = dict[str, Any]
# Values by index.
Sparse = dict[int, float]

NO_ID = 2**64 - 1
"""What pads integer ids past a query's count. A point may have this id too, so the count decides."""


@dataclass(frozen=True)
class Hit:
    id: int | str
    score: float
    payload: Payload | None


@dataclass(frozen=True)
class Group:
    value: int | str
    """What its points have under `group_by`."""
    hits: list[Hit]


@dataclass(frozen=True, eq=False)
class SearchResult:
    """Each query's hits, best first, padded to `k`. It unpacks as `ids, scores`.

    After a search with a single vector or bag, no array has the first axis.
    """

    ids: IdArray
    """[queries, k], padded with NO_ID; or, if any is a string, objects padded with None."""
    scores: Floats
    """[queries, k], padded with NaN."""
    counts: NDArray[np.int64]
    """[queries]: how many hits each has."""
    truncated: NDArray[np.bool_]
    """[queries]: whether more points met the threshold."""
    errors: dict[int, QueryError]
    """The queries that were refused, by position."""
    payloads: NDArray[np.object_] | None
    """[queries, k] dicts, padded with None, if asked for."""
    vectors: Floats | None
    """[queries, k, dimension] in the default field, with NaN where there is none. None if no hit gave one."""
    named_vectors: dict[str, Floats]
    """The same for each named field in which any hit has a vector."""
    sparse: dict[str, NDArray[np.object_]]
    """For each sparse field in which any hit has a vector, [queries, k] dicts of values by index, or None."""

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return iter((self.ids, self.scores))

    def hits(self, query: int | None = None) -> list[Hit]:
        """One query's hits as Python objects, without the padding. A lone query needs no number."""
        if query is None and self.counts.size != 1:
            raise ValueError(f"there are {self.counts.size} queries, so `hits` needs the number of one")
        count = np.atleast_1d(self.counts)[query or 0]

        def row(values: NDArray[Any] | None) -> Any:
            return [None] * count if values is None else np.atleast_2d(values)[query or 0, :count].tolist()

        return list(map(Hit, row(self.ids), row(self.scores), row(self.payloads)))


@dataclass(frozen=True, eq=False)
class Points:
    """Points, in columns."""

    ids: IdArray
    payloads: list[Payload] | None
    """None unless asked for."""
    vectors: Floats | None
    """In the default field, with a row of NaN for a point that has none. None if no point gave one."""
    named_vectors: dict[str, Floats]
    sparse: dict[str, list[Sparse | None]]
    """For each sparse field in which any point has a vector."""
    cursor: str | None = None
    """After a scroll, where the next page begins. None on the last."""

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class WriteResult:
    count: int
    """The points written, deleted or updated."""
    sequence: int
    """The place of the write, or of its last part, in the collection's history."""
    deleted: int = 0
    """The points that an upsert's `replace` deleted."""


@dataclass(frozen=True, eq=False)
class Values:
    """One payload key of many points."""

    values: list[str | float | bool]
    """The distinct values, the commonest first."""
    codes: NDArray[np.int64]
    """For each id, its place in `values`; -1 if it has none, and -2 if its string was left out."""


@dataclass(frozen=True, eq=False)
class Map:
    """Points laid out in two dimensions."""

    ids: IdArray
    xy: Floats
    matches: int
    """The points that passed the filter, of which `ids` may be a sample."""
    device: str
