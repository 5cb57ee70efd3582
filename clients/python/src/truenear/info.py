"""Descriptions of collections, devices and jobs."""

from dataclasses import dataclass
from typing import Any, Literal

from .errors import TruenearError
from .results import Map

Metric = Literal["cosine", "dot", "l2", "manhattan"]
Storage = Literal["f32", "f16"]
IndexKind = Literal["keyword", "integer", "float", "bool", "datetime", "uuid", "geo", "text"]


@dataclass(frozen=True)
class Field:
    """The shape of one vector field."""

    dimension: int
    metric: Metric
    storage: Storage = "f32"
    multi: bool = False
    """Whether each point has 1 to 4,096 vectors here, as ColBERT and ColPali give."""


@dataclass(frozen=True)
class SparseField:
    """A field of sparse vectors. With `idf`, a query's terms weigh more the rarer they are, as BM25 needs."""

    idf: bool = False


@dataclass(frozen=True)
class Placement:
    """The vectors of one field that one device scans in one tier."""

    field: str
    device: str
    tier: Literal["device", "split", "host"]
    rows: int
    device_bytes: int
    host_bytes: int


@dataclass(frozen=True)
class Index:
    """The index of one field."""

    field: str
    kind: str
    lists: int
    recall: dict[int, float]
    """By number of probes, at k = 10, as measured when it was built."""
    pending_rows: int
    device_bytes: int
    error: TruenearError | None
    """Why new rows are not being assigned to lists."""


@dataclass(frozen=True)
class Cells:
    """The cells that one field's rows are sealed in."""

    field: str
    cells: int
    centred: bool
    pending_rows: int
    sealing: bool
    """Whether work on its cells is running, or will once writes pause."""
    checked_queries: int
    """Queries with a `recall` that were checked against the exact search."""
    measured_recall: float | None
    """The mean recall of the latest of those."""


@dataclass(frozen=True)
class PayloadIndex:
    """The declared index of one payload key."""

    key: str
    kind: IndexKind
    is_tenant: bool
    text: dict[str, Any] | None
    """The options of an index of text."""


@dataclass(frozen=True)
class CollectionInfo:
    name: str
    dimension: int | None
    """This and the next three describe the default field, if there is one."""
    metric: Metric | None
    storage: Storage | None
    multi: bool
    fields: dict[str, Field]
    sparse: dict[str, SparseField]
    sparse_fields: list[str]
    """The names in `sparse`."""
    count: int
    sequence: int
    disk_bytes: int
    host_bytes: int
    placement: list[Placement]
    indexes: list[Index]
    cells: list[Cells]
    recall: float | None
    """That of the searches that give none, unless they are exact."""
    points_max: int | None
    bytes_max: int | None
    """These two are its own limits, or else the server's."""
    shards: list[list[str]]
    """Each shard's nodes, if it is sharded. `placement` then has only the answering node's vectors."""
    replicas: int | None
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
class Node:
    applied_slot: int
    """The last slot of the log that it has applied."""
    draining: bool
    memory_bytes: int | None
    """The budgets of its devices, or None if it does not answer."""
    free_bytes: int | None


@dataclass(frozen=True)
class Shard:
    points: int
    nodes: list[str]
    """Those that it is placed on."""
    loaded: list[str]
    """Those that answer and hold it. While it moves, they are others."""


@dataclass(frozen=True)
class Cluster:
    """The cluster as one node sees it. Nodes are named by the addresses at which their peers reach them."""

    node: str | None
    """The one that answered, or None for a server without a bucket."""
    leader: str | None
    term: int
    nodes: dict[str, Node]
    error: TruenearError | None
    """Why the node that answered cannot follow the log."""
    shards: dict[str, list[Shard]]
    """Those of each sharded collection."""


@dataclass(frozen=True)
class Duplicates:
    """How many points a duplicates job compared, and what it found."""

    points: int
    pairs: int
    groups: int | None


@dataclass(frozen=True)
class Job:
    """Long work on the server, as it stood when asked."""

    id: str
    kind: str
    collection: str
    collection_dropped: bool
    state: Literal["running", "done", "failed", "cancelled"]
    progress: float
    seconds: float
    error: TruenearError | None
    map: Map | None
    """This and the next four are results, which `get_job` and `wait_for_job` give once the job is done."""
    duplicates: Duplicates | None
    index: Index | None
    deleted_index: bool | None
    """Whether `delete_index` found one."""
    freed_bytes: int | None
    """By how much `compact` shrank the collection's files."""
