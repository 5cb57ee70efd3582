"""Descriptions of collections, devices and jobs."""

from dataclasses import dataclass
from typing import Literal

from .errors import TruenearError
from .results import Map

Metric = Literal["cosine", "dot", "l2", "manhattan"]
Storage = Literal["f32", "f16"]


@dataclass(frozen=True)
class Field:
    """The shape of one vector field."""

    dimension: int
    metric: Metric
    storage: Storage = "f32"


@dataclass(frozen=True)
class Placement:
    """The vectors of one field on one device."""

    field: str
    device: str
    rows: int


@dataclass(frozen=True)
class CollectionInfo:
    name: str
    dimension: int | None
    """This and the next two describe the default field, if there is one."""
    metric: Metric | None
    storage: Storage | None
    fields: dict[str, Field]
    sparse_fields: list[str]
    count: int
    sequence: int
    disk_bytes: int
    host_bytes: int
    placement: list[Placement]
    error: TruenearError | None
    """Why it cannot be served."""


@dataclass(frozen=True)
class DeviceInfo:
    """Memory is in bytes."""

    id: str
    name: str
    memory_used: int
    memory_budget: int
    memory_total: int
    features: list[str]
    pci_bus_id: str | None
    lost: str | None
    """Why it no longer works."""


@dataclass(frozen=True)
class DeviceReport:
    devices: list[DeviceInfo]
    rejected: dict[str, str]
    """Why each of the others cannot be used."""


@dataclass(frozen=True)
class Job:
    """Long work on the server, as it stood when asked."""

    id: str
    kind: str
    collection: str
    state: Literal["running", "done", "failed", "cancelled"]
    progress: float
    seconds: float
    error: TruenearError | None
    map: Map | None
    """A finished map, from `get_job` or `wait_for_job`."""
