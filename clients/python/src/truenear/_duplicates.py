"""Comparing a collection with itself."""

from collections.abc import Callable

import numpy as np

from . import _describe as describe
from ._columns import Filter, read_ids, write_json
from ._jobs import get_job, id_of
from ._options import as_count
from ._plan import CollectionHandle, Handle, Plan, Sleep, call
from ._schema import pb
from .info import Job
from .results import Pairs

_PAUSE_SECONDS = 0.02


def start_duplicates(
    self: CollectionHandle,
    threshold: float | None = None,
    *,
    k: int | None = None,
    groups: bool = False,
    filter: Filter | None = None,
    field: str = "",
) -> Plan[Job]:
    """Starts the job of `duplicates`, whose pairs `get_pairs` reads a page at a time."""
    request = pb.FindDuplicatesRequest(
        collection=self.name,
        field=field,
        filter=write_json("filter", filter),
        threshold=None if threshold is None else float(threshold),
        k=None if k is None else as_count("k", k),
        groups=groups,
    )
    return describe.job((yield call("FindDuplicates", request, repeatable=False)))


def get_pairs(self: Handle, job: Job | str, offset: int = 0, *, limit: int | None = None) -> Plan[Pairs]:
    """A page of the pairs that a job has found so far. The job may drop those before `offset`."""
    most = None if limit is None else as_count("limit", limit)
    request = pb.GetPairsRequest(id=id_of(job), offset=as_count("offset", offset, 64), limit=most)
    page = yield call("GetPairs", request)
    scores = np.frombuffer(page.scores, "<f4").copy()
    return Pairs(
        read_ids([page.ids]), read_ids([page.others]), scores, page.next if page.HasField("next") else None
    )


def duplicates(
    self: CollectionHandle,
    threshold: float | None = None,
    *,
    k: int | None = None,
    groups: bool = False,
    filter: Filter | None = None,
    field: str = "",
    on_progress: Callable[[Job], object] | None = None,
) -> Plan[Pairs]:
    """Every pair of points whose score reaches `threshold`, or whose distance is within it. They are exact.

    With `groups` it gives the groups that those pairs join, and with `k` each point's nearest neighbours.
    """
    job = yield from start_duplicates(self, threshold, k=k, groups=groups, filter=filter, field=field)
    pages: list[Pairs] = []
    offset: int | None = 0
    while offset is not None:
        page = yield from get_pairs(self, job, offset)
        if on_progress is not None:
            on_progress((yield from get_job(self, job)))
        if page.next == offset:
            yield Sleep(_PAUSE_SECONDS)
        else:
            pages.append(page)
        offset = page.next
    return Pairs(
        np.concatenate([page.ids for page in pages]),
        np.concatenate([page.others for page in pages]),
        np.concatenate([page.scores for page in pages]),
    )
