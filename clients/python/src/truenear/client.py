"""The blocking client."""

from collections.abc import Mapping, Sequence

from . import _bags, _catalogue, _duplicates, _jobs, _payload_indexes, _reads, _search, _writes
from ._blocking import BlockingTransport
from ._catalogue import FilePath
from ._channel import DEFAULT_ADDRESS, Endpoint
from ._plan import Handle, blocking
from ._scroll import Scroll, Scrolling
from .device import DeviceSession
from .info import Field, Metric, SparseField, Storage


class Collection(Scrolling[Scroll]):
    """A collection or an alias, by name."""

    _scroll = Scroll
    info = blocking(_catalogue.info)
    save_snapshot = blocking(_catalogue.save_snapshot)
    upsert = blocking(_writes.upsert)
    insert = blocking(_writes.insert)
    update_vectors = blocking(_writes.update_vectors)
    delete = blocking(_writes.delete)
    edit_payload = blocking(_writes.edit_payload)
    get = blocking(_reads.get)
    scroll = blocking(_reads.scroll)
    count = blocking(_reads.count)
    facet = blocking(_reads.facet)
    get_values = blocking(_reads.get_values)
    search = blocking(_search.search)
    search_like = blocking(_search.search_like)
    search_groups = blocking(_search.search_groups)
    pool = blocking(_bags.pool)
    start_map = blocking(_jobs.start_map)
    duplicates = blocking(_duplicates.duplicates)
    start_duplicates = blocking(_duplicates.start_duplicates)
    create_payload_index = blocking(_payload_indexes.create_payload_index)
    delete_payload_index = blocking(_payload_indexes.delete_payload_index)
    list_payload_indexes = blocking(_payload_indexes.list_payload_indexes)
    compact = blocking(_jobs.compact)
    update = blocking(_catalogue.update)
    add_field = blocking(_catalogue.add_field)
    update_field = blocking(_catalogue.update_field)
    remove_field = blocking(_catalogue.remove_field)
    create_index = blocking(_jobs.create_index)
    delete_index = blocking(_jobs.delete_index)

    def device_session(
        self, *, queries_max: int = 1024, k_max: int = 100, exclusion_ids: int = 0, field: str = ""
    ) -> DeviceSession:
        """Opens GPU buffers that are shared with the server, for searching with CUDA tensors.

        They hold `queries_max` queries, with `offset + k` up to `k_max`, and an exclusion bitmap over the ids
        below `exclusion_ids`. The client's address must be the server's Unix socket.
        """
        return DeviceSession(self, queries_max, k_max, exclusion_ids, field)


class Client(Handle):
    """A connection to a server, which threads may share. It connects at the first call.

    `address` is the gRPC port, as HOST:PORT or https://HOST:PORT, or the Unix socket, as unix:PATH. `api_key`
    is by default the variable TRUENEAR_API_KEY. Each call may take `timeout` seconds, which include up to
    `retries` more tries. `ca_cert` holds the PEM certificates to trust instead of the usual ones.

    For a cluster, give a list of addresses. The client uses the first until it fails, and then the next.
    """

    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        api_key: str | None = None,
        timeout: float | None = None,
        retries: int = 3,
        ca_cert: FilePath | None = None,
    ) -> None:
        super().__init__(BlockingTransport(Endpoint.parse(address, api_key, ca_cert, retries)), timeout)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def collection(self, name: str) -> Collection:
        """Asks nothing of the server, so it does not check that the collection exists."""
        return Collection(self, name)

    def create_collection(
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
    ) -> Collection:
        """Defines the default field, named `fields` and `sparse` ones. Repeating it changes nothing.

        In a cluster, `shards` spreads its dense vectors over the nodes, with `replicas` copies of each shard.
        """
        self._transport.run(
            _catalogue.create(name, dimension, metric, storage, multi, fields, sparse, shards, replicas),
            self._timeout,
        )
        return self.collection(name)

    list_collections = blocking(_catalogue.list_collections)
    delete_collection = blocking(_catalogue.delete_collection)
    restore_snapshot = blocking(_catalogue.restore_snapshot)
    set_alias = blocking(_catalogue.set_alias)
    get_alias = blocking(_catalogue.get_alias)
    list_aliases = blocking(_catalogue.list_aliases)
    delete_alias = blocking(_catalogue.delete_alias)
    list_devices = blocking(_catalogue.list_devices)
    get_cluster = blocking(_catalogue.get_cluster)
    drain_node = blocking(_catalogue.drain_node)
    get_job = blocking(_jobs.get_job)
    get_pairs = blocking(_duplicates.get_pairs)
    list_jobs = blocking(_jobs.list_jobs)
    cancel_job = blocking(_jobs.cancel_job)
    wait_for_job = blocking(_jobs.wait_for_job)
