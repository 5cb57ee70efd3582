"""The client for Truenear, an exact vector-search server.

with truenear.Client("127.0.0.1:6334") as client:
    docs = client.create_collection("docs", 768, "cosine")
    docs.upsert(range(len(vectors)), vectors)
    ids, scores = docs.search(queries, k=10)
"""

from ._options import QueryOptions
from ._ranking import Prefetch, Ranking, Recommend
from ._scroll import AsyncScroll, Scroll
from ._serve import LocalServer, serve
from .aio import AsyncClient, AsyncCollection
from .client import Client, Collection
from .device import Completion, DeviceArray, DeviceResult, DeviceSession, QueryStatus
from .errors import (
    AccessError,
    ConflictError,
    CudaError,
    DeadlineExceededError,
    FullError,
    InvalidRequestError,
    JobError,
    NotFoundError,
    QueryError,
    TruenearError,
    UnavailableError,
)
from .explain import Explanation
from .info import (
    Cells,
    Cluster,
    CollectionInfo,
    DeviceInfo,
    DeviceReport,
    Duplicates,
    Field,
    Index,
    Job,
    Node,
    PayloadIndex,
    Placement,
    Shard,
    SparseField,
)
from .results import NO_ID, Group, Hit, Map, Pairs, Point, Points, SearchResult, Values, WriteResult

__version__ = "0.1.0"

__all__ = [
    "NO_ID",
    "AccessError",
    "AsyncClient",
    "AsyncCollection",
    "AsyncScroll",
    "Cells",
    "Client",
    "Cluster",
    "Collection",
    "CollectionInfo",
    "Completion",
    "ConflictError",
    "CudaError",
    "DeadlineExceededError",
    "DeviceArray",
    "DeviceInfo",
    "DeviceReport",
    "DeviceResult",
    "DeviceSession",
    "Duplicates",
    "Explanation",
    "Field",
    "FullError",
    "Group",
    "Hit",
    "Index",
    "InvalidRequestError",
    "Job",
    "JobError",
    "LocalServer",
    "Map",
    "Node",
    "NotFoundError",
    "Pairs",
    "PayloadIndex",
    "Placement",
    "Point",
    "Points",
    "Prefetch",
    "QueryError",
    "QueryOptions",
    "QueryStatus",
    "Ranking",
    "Recommend",
    "Scroll",
    "SearchResult",
    "Shard",
    "SparseField",
    "TruenearError",
    "UnavailableError",
    "Values",
    "WriteResult",
    "serve",
]
