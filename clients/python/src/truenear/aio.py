"""The client for asyncio. It has the methods of the blocking one."""

import asyncio
from collections.abc import Mapping, Sequence

from . import _bags, _catalogue, _duplicates, _jobs, _payload_indexes, _reads, _search, _writes
from ._async import AsyncTransport
from ._catalogue import FilePath
from ._channel import DEFAULT_ADDRESS, Endpoint
from ._plan import Handle, awaitable
from ._scroll import AsyncScroll, Scrolling
from .device import DeviceSession
from .info import Field, Metric, SparseField, Storage


class AsyncCollection(Scrolling[AsyncScroll]):
    """As Collection."""

    _scroll = AsyncScroll
    info = awaitable(_catalogue.info)
    save_snapshot = awaitable(_catalogue.save_snapshot)
    upsert = awaitable(_writes.upsert)
    insert = awaitable(_writes.insert)
    update_vectors = awaitable(_writes.update_vectors)
    delete = awaitable(_writes.delete)
    edit_payload = awaitable(_writes.edit_payload)
    get = awaitable(_reads.get)
    scroll = awaitable(_reads.scroll)
    count = awaitable(_reads.count)
    facet = awaitable(_reads.facet)
    get_values = awaitable(_reads.get_values)
    search = awaitable(_search.search)
    search_like = awaitable(_search.search_like)
    search_groups = awaitable(_search.search_groups)
    pool = awaitable(_bags.pool)
    start_map = awaitable(_jobs.start_map)
    duplicates = awaitable(_duplicates.duplicates)
    start_duplicates = awaitable(_duplicates.start_duplicates)
    create_payload_index = awaitable(_payload_indexes.create_payload_index)
    delete_payload_index = awaitable(_payload_indexes.delete_payload_index)
    list_payload_indexes = awaitable(_payload_indexes.list_payload_indexes)
    compact = awaitable(_jobs.compact)
    update = awaitable(_catalogue.update)
    add_field = awaitable(_catalogue.add_field)
    update_field = awaitable(_catalogue.update_field)
    remove_field = awaitable(_catalogue.remove_field)
    create_index = awaitable(_jobs.create_index)
    delete_index = awaitable(_jobs.delete_index)

    async def device_session(
        self, *, queries_max: int = 1024, k_max: int = 100, exclusion_ids: int = 0, field: str = ""
    ) -> DeviceSession:
        """As Collection.device_session. Await the completions that the session's searches return."""
        return await asyncio.to_thread(DeviceSession, self, queries_max, k_max, exclusion_ids, field)


class AsyncClient(Handle):
    """As Client. It belongs to the event loop that makes its first call."""

    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        api_key: str | None = None,
        timeout: float | None = None,
        retries: int = 3,
        ca_cert: FilePath | None = None,
    ) -> None:
        super().__init__(AsyncTransport(Endpoint.parse(address, api_key, ca_cert, retries)), timeout)

    async def close(self) -> None:
        await self._transport.close()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def collection(self, name: str) -> AsyncCollection:
        """As Client.collection."""
        return AsyncCollection(self, name)

    async def create_collection(
        self,
        name: str,
        dimension: int | None = None,
        metric: Metric | None = None,
        *,
        storage: Storage = "f32",
        multi: bool = False,
        fields: Mapping[str, Field] | None = None,
        sparse: Mapping[str, SparseField] | None = None,
        shards: int | None = None,
        replicas: int | None = None,
    ) -> AsyncCollection:
        """As Client.create_collection."""
        await self._transport.run(
            _catalogue.create(name, dimension, metric, storage, multi, fields, sparse, shards, replicas),
            self._timeout,
        )
        return self.collection(name)

    list_collections = awaitable(_catalogue.list_collections)
    delete_collection = awaitable(_catalogue.delete_collection)
    restore_snapshot = awaitable(_catalogue.restore_snapshot)
    set_alias = awaitable(_catalogue.set_alias)
    get_alias = awaitable(_catalogue.get_alias)
    list_aliases = awaitable(_catalogue.list_aliases)
    delete_alias = awaitable(_catalogue.delete_alias)
    list_devices = awaitable(_catalogue.list_devices)
    get_cluster = awaitable(_catalogue.get_cluster)
    drain_node = awaitable(_catalogue.drain_node)
    get_job = awaitable(_jobs.get_job)
    get_pairs = awaitable(_duplicates.get_pairs)
    list_jobs = awaitable(_jobs.list_jobs)
    cancel_job = awaitable(_jobs.cancel_job)
    wait_for_job = awaitable(_jobs.wait_for_job)
