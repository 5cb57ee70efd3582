"""Work that goes on in the server after its call returns."""

import time
from collections.abc import Callable
from typing import Literal

from . import _describe as describe
from ._columns import Filter, write_json
from ._options import as_count
from ._plan import CollectionHandle, Handle, Plan, Sleep, call
from ._schema import pb
from .errors import DeadlineExceededError, JobError
from .info import Job

_FIRST_PAUSE_SECONDS, _PAUSE_SECONDS_MAX = 0.01, 0.5


def start_map(
    self: CollectionHandle,
    *,
    filter: Filter | None = None,
    limit: int | None = None,
    seed: int = 0,
    field: str = "",
) -> Plan[Job]:
    """Starts a 2-d layout of the points that pass the filter, or of a sample of `limit` of them."""
    request = pb.MapRequest(
        collection=self.name,
        field=field,
        filter=write_json("filter", filter),
        limit=None if limit is None else as_count("limit", limit, 64),
        seed=as_count("seed", seed, 64),
    )
    return describe.job((yield call("Map", request, repeatable=False)))


def create_index(
    self: CollectionHandle, *, kind: Literal["ivf"] = "ivf", lists: int | None = None, field: str = ""
) -> Plan[Job]:
    """Starts to build an index, which only searches with `probes` use."""
    count = None if lists is None else as_count("lists", lists)
    request = pb.CreateIndexRequest(collection=self.name, kind=kind, lists=count, field=field)
    return describe.job((yield call("CreateIndex", request, repeatable=False)))


def delete_index(self: CollectionHandle, *, field: str = "") -> Plan[Job]:
    """Removes the index and cancels any build of it. It is gone when this returns."""
    return describe.job((yield call("DeleteIndex", pb.DeleteIndexRequest(collection=self.name, field=field))))


def compact(self: CollectionHandle) -> Plan[Job]:
    """Starts to erase from the server's disk all that has been deleted or replaced so far."""
    return describe.job((yield call("Compact", pb.CompactRequest(collection=self.name), repeatable=False)))


def get_job(self: Handle, job: Job | str) -> Plan[Job]:
    """The job as it stands now, with its result if it is done."""
    return describe.job((yield call("GetJob", pb.GetJobRequest(id=id_of(job)))))


def list_jobs(self: Handle) -> Plan[list[Job]]:
    """Oldest first, without their results."""
    return [describe.job(job) for job in (yield call("ListJobs", pb.ListJobsRequest())).jobs]


def cancel_job(self: Handle, job: Job | str) -> Plan[Job]:
    """Cancels a job. One that has ended stays as it is."""
    return describe.job((yield call("CancelJob", pb.CancelJobRequest(id=id_of(job)))))


def wait_for_job(
    self: Handle,
    job: Job | str,
    *,
    timeout: float | None = None,
    on_progress: Callable[[Job], object] | None = None,
) -> Plan[Job]:
    """Returns the job once it is done, or raises JobError. After a timeout the job goes on."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    pause = _FIRST_PAUSE_SECONDS
    while True:
        now = yield from get_job(self, job)
        if on_progress is not None:
            on_progress(now)
        if now.state == "done":
            return now
        if now.state != "running":
            raise now.error or JobError(now.state, f"job {now.id} was {now.state}")
        if (left := deadline - time.monotonic()) <= 0:
            raise DeadlineExceededError("deadline_exceeded", f"job {now.id} is still running", pause)
        yield Sleep(min(pause, left))
        pause = min(1.5 * pause, _PAUSE_SECONDS_MAX)


def id_of(job: Job | str) -> str:
    return job if isinstance(job, str) else job.id
