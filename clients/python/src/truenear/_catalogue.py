"""Collections, aliases, snapshots and devices."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from . import _describe as describe
from ._options import as_count
from ._plan import CollectionHandle, Download, Handle, Plan, Upload, call
from ._schema import enum_number, pb
from .info import Cluster, CollectionInfo, DeviceReport, Field, Metric, SparseField, Storage

FilePath = str | os.PathLike[str]


def _shape(field: Field) -> dict[str, int]:
    if not isinstance(field, Field):
        raise TypeError(f"`fields` takes truenear.Field values, not {type(field).__name__}")
    return {
        "dimension": as_count("dimension", field.dimension),
        "metric": enum_number("Metric", "metric", field.metric),
        "storage": enum_number("Storage", "storage", field.storage),
        "multi": bool(field.multi),
    }


def create(
    name: str,
    dimension: int | None,
    metric: Metric | None,
    storage: Storage,
    multi: bool,
    fields: Mapping[str, Field] | None,
    sparse: Mapping[str, SparseField] | None,
    shards: int | None,
    replicas: int | None,
) -> Plan[None]:
    if (dimension is None) != (metric is None) or (dimension is None and (storage != "f32" or multi)):
        raise ValueError("the default field needs both `dimension` and `metric`")
    yield call(
        "CreateCollection",
        pb.CreateCollectionRequest(
            collection=name,
            fields={field: pb.Field(**_shape(value)) for field, value in (fields or {}).items()},
            sparse={field: pb.SparseField(idf=value.idf) for field, value in (sparse or {}).items()},
            allow_no_fields=fields is not None,
            shards=shards,
            replicas=replicas,
            **(
                {}
                if dimension is None or metric is None
                else _shape(Field(dimension, metric, storage, multi))
            ),
        ),
    )


def info(self: CollectionHandle) -> Plan[CollectionInfo]:
    """Its definition, its size and where its vectors are."""
    return describe.collection((yield call("GetCollection", pb.GetCollectionRequest(collection=self.name))))


def update(
    self: CollectionHandle,
    *,
    recall: float | None = None,
    points_max: int | None = None,
    bytes_max: int | None = None,
    shards: int | None = None,
    replicas: int | None = None,
) -> Plan[CollectionInfo]:
    """Changes the settings that are given.

    `recall`, from 0.5 to 1, is that of the searches that give none. At 1 they are exact. `points_max` and
    `bytes_max` limit what the collection holds. At 0 the server's limit applies. `shards` and `replicas` are
    for a collection that was created with shards.
    """
    request = pb.UpdateCollectionRequest(
        collection=self.name,
        recall=recall,
        points_max=points_max,
        bytes_max=bytes_max,
        shards=shards,
        replicas=replicas,
    )
    return describe.collection((yield call("UpdateCollection", request)))


def add_field(self: CollectionHandle, name: str, field: Field | SparseField) -> Plan[CollectionInfo]:
    """Adds a field in which no point has a vector yet. Repeating it changes nothing."""
    if isinstance(field, SparseField):
        request = pb.AddFieldRequest(collection=self.name, name=name, sparse=pb.SparseField(idf=field.idf))
    else:
        request = pb.AddFieldRequest(collection=self.name, name=name, dense=pb.Field(**_shape(field)))
    return describe.collection((yield call("AddField", request)))


def update_field(self: CollectionHandle, name: str, *, idf: bool) -> Plan[CollectionInfo]:
    """Changes how a sparse field is scored."""
    request = pb.UpdateFieldRequest(collection=self.name, name=name, idf=idf)
    return describe.collection((yield call("UpdateField", request)))


def remove_field(self: CollectionHandle, name: str) -> Plan[CollectionInfo]:
    """Removes a field and all its vectors. The points stay. A name that no field has is passed over."""
    request = pb.RemoveFieldRequest(collection=self.name, name=name)
    # If it were sent twice, it could remove a field that another client added in between.
    return describe.collection((yield call("RemoveField", request, repeatable=False)))


def list_collections(self: Handle) -> Plan[list[CollectionInfo]]:
    """In order of name."""
    reply = yield call("ListCollections", pb.ListCollectionsRequest())
    return [describe.collection(collection) for collection in reply.collections]


def delete_collection(self: Handle, name: str) -> Plan[CollectionInfo]:
    """Drops a collection, by its own name, and returns it as it last stood."""
    request = pb.DeleteCollectionRequest(collection=name)
    return describe.collection((yield call("DeleteCollection", request, repeatable=False)))


def set_alias(self: Handle, alias: str, collection: str) -> Plan[None]:
    """Creates an alias, or switches it atomically."""
    yield call("SetAlias", pb.SetAliasRequest(alias=alias, collection=collection))


def get_alias(self: Handle, alias: str) -> Plan[str]:
    """The name of the alias's collection."""
    return str((yield call("GetAlias", pb.GetAliasRequest(alias=alias))).collection)


def list_aliases(self: Handle) -> Plan[dict[str, str]]:
    """Each alias, with its collection."""
    reply = yield call("ListAliases", pb.ListAliasesRequest())
    return {entry.alias: entry.collection for entry in reply.aliases}


def delete_alias(self: Handle, alias: str) -> Plan[None]:
    """Removes an alias, and leaves its collection."""
    yield call("DeleteAlias", pb.DeleteAliasRequest(alias=alias), repeatable=False)


def list_devices(self: Handle) -> Plan[DeviceReport]:
    """The devices in use, and those that cannot be used."""
    return describe.devices((yield call("ListDevices", pb.ListDevicesRequest())))


def get_cluster(self: Handle) -> Plan[Cluster]:
    """The leader, the nodes and their shards, as the node that answers sees them."""
    return describe.cluster((yield call("GetCluster", pb.GetClusterRequest())))


def drain_node(self: Handle, node: str, *, draining: bool = True) -> Plan[Cluster]:
    """Has a node give its shards to the others, or take some again. It does not wait for them to move."""
    return describe.cluster((yield call("UpdateNode", pb.UpdateNodeRequest(id=node, draining=draining))))


def save_snapshot(self: CollectionHandle, path: FilePath) -> Plan[None]:
    """Streams a snapshot to a file, which appears only when it is whole. Other users cannot read it."""
    partial = Path(path).with_name(f".truenear-{secrets.token_hex(8)}.partial")
    partial.touch(mode=0o660, exist_ok=False)
    try:
        yield Download(
            "SaveSnapshot", pb.SaveSnapshotRequest(collection=self.name).SerializeToString(), partial
        )
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def restore_snapshot(self: Handle, name: str, path: FilePath) -> Plan[CollectionInfo]:
    """Creates a collection from a snapshot file. The name must be free."""

    def request_of(data: bytes) -> bytes:
        return bytes(pb.RestoreSnapshotRequest(collection=name, data=data).SerializeToString())

    # Inside the stream, gRPC would log these failures and raise one of its own.
    Path(path).open("rb").close()
    request_of(b"")
    return describe.collection((yield Upload("RestoreSnapshot", Path(path), request_of)))
