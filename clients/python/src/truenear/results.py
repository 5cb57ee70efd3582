"""What searches, reads and writes return."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._tables import Columns
from .errors import QueryError
from .explain import Explanation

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


@dataclass(frozen=True, eq=False)
class Point:
    id: int | str
    payload: Payload | None
    vector: Floats | None
    named_vectors: dict[str, Floats]
    """Only the fields in which it has a vector, as in `sparse`."""
    sparse: dict[str, Sparse]
    multivectors: dict[str, Floats]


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
    explain: Explanation | None = None
    """Where the time went, if that was asked."""
    multivectors: dict[str, NDArray[np.object_]] = field(default_factory=dict)
    """The same for multivector fields, with matrices. The default field has the empty name."""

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

    def to_arrow(self, *, expand_payload: bool = True) -> Any:
        """A row for each hit: `query`, `rank` from 1, `id` and `score`, and then as `Points.to_arrow`."""
        return self._columns().to_arrow(expand_payload)

    def to_pandas(self, *, expand_payload: bool = True) -> Any:
        """The same as a DataFrame."""
        return self._columns().to_pandas(expand_payload)

    def _columns(self) -> Columns:
        is_hit = np.arange(self.ids.shape[-1]) < self.counts[..., None]
        queries, places = np.nonzero(np.atleast_2d(is_hit))
        points = Points(
            ids=self.ids[is_hit],
            payloads=None if self.payloads is None else self.payloads[is_hit].tolist(),
            vectors=None if self.vectors is None else self.vectors[is_hit],
            named_vectors={field: rows[is_hit] for field, rows in self.named_vectors.items()},
            sparse={field: rows[is_hit].tolist() for field, rows in self.sparse.items()},
            multivectors={field: list(rows[is_hit]) for field, rows in self.multivectors.items()},
        )
        return Columns(points, {"query": queries, "rank": places + 1}, {"score": self.scores[is_hit]})


@dataclass(frozen=True, eq=False)
class Points:
    """Points, in columns. Iterating gives them one by one."""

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
    multivectors: dict[str, list[Floats | None]] = field(default_factory=dict)
    """For each multivector field in which any point has one. The default field has the empty name."""

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Point]:
        def present(rows: Floats) -> list[Floats | None]:
            return [
                None if gap else row for row, gap in zip(rows, np.isnan(rows[:, 0]).tolist(), strict=True)
            ]

        def of_point(fields: dict[str, list[Any]], at: int) -> dict[str, Any]:
            return (
                {field: rows[at] for field, rows in fields.items() if rows[at] is not None} if fields else {}
            )

        nothing = [None] * len(self)
        payloads, vectors = (
            self.payloads or nothing,
            nothing if self.vectors is None else present(self.vectors),
        )
        named = {field: present(rows) for field, rows in self.named_vectors.items()}
        for at, id in enumerate(self.ids.tolist()):
            others = (of_point(fields, at) for fields in (named, self.sparse, self.multivectors))
            yield Point(id, payloads[at], vectors[at], *others)

    def to_arrow(self, *, expand_payload: bool = True) -> Any:
        """A pyarrow Table of `id`, `vector`, `vectors.NAME`, `sparse.NAME` and each key of the payloads.

        Without `expand_payload`, one column `payload` holds each whole payload, as JSON text.
        """
        return Columns(self, {}, {}).to_arrow(expand_payload)

    def to_pandas(self, *, expand_payload: bool = True) -> Any:
        """The same as a DataFrame, in which a whole payload is a dict."""
        return Columns(self, {}, {}).to_pandas(expand_payload)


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


@dataclass(frozen=True, eq=False)
class Pairs:
    """Pairs of points, in columns: in the order of `ids`, and then best first."""

    ids: IdArray
    others: IdArray
    scores: Floats
    """Empty for groups, where each group's lowest id is paired with every id of the group."""
    next: int | None = None
    """After `get_pairs`, the `offset` of the next page. None on a finished job's last."""

    def __len__(self) -> int:
        return len(self.ids)
