"""Where a search's time went, and how many rows each pass kept. Counts are sums over its queries."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pass:
    name: str
    kept: int | None
    """The rows that it did not rule out, or None if they were not counted."""
    estimated: bool


@dataclass(frozen=True)
class DenseSearch:
    field: str
    queries: int
    rows: int
    """The vectors in the field that the caller may see, once for each query."""
    passes: list[Pass]
    queue_seconds: float | None
    device_seconds: float | None


@dataclass(frozen=True)
class Step:
    name: str
    seconds: float
    kept: int | None
    """The hits that it passed on."""
    search: DenseSearch | None


@dataclass(frozen=True)
class Explanation:
    """A search that was sent in several requests has the steps of each in turn."""

    seconds: float
    steps: list[Step]
