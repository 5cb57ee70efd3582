"""From messages to the descriptions of `info`."""

import dataclasses
from typing import Any, TypeVar

from ._columns import read_ids, read_matrix
from ._schema import Message, enum_name
from .errors import JobError, TruenearError
from .explain import DenseSearch, Explanation, Pass, Step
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
    Placement,
    Shard,
    SparseField,
)
from .results import Map

D = TypeVar("D")


def fill(kind: type[D], message: Message, **converted: Any) -> D:
    """Takes each of a dataclass's other fields from the message's of the same name."""
    known: Any = kind
    for name in (field.name for field in dataclasses.fields(known) if field.name not in converted):
        declared, value = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
        if declared.has_presence and not message.HasField(name):
            value = None
        elif declared.enum_type is not None:
            value = enum_name(declared.enum_type.name, value)
        elif not isinstance(value, str | int | float):
            value = list(value)
        converted[name] = value
    return kind(**converted)


def _error(kind: type[TruenearError], message: Message) -> TruenearError | None:
    return kind(message.error.code, message.error.message) if message.HasField("error") else None


def _index(message: Message) -> Index:
    recall = {point.probes: point.recall for point in message.recall}
    return fill(Index, message, recall=recall, error=_error(TruenearError, message))


def collection(message: Message) -> CollectionInfo:
    return fill(
        CollectionInfo,
        message,
        fields={name: fill(Field, field) for name, field in sorted(message.fields.items())},
        sparse={name: fill(SparseField, field) for name, field in sorted(message.sparse.items())},
        placement=[fill(Placement, place) for place in message.placement],
        indexes=[_index(index) for index in message.indexes],
        cells=[fill(Cells, cells) for cells in message.cells],
        shards=[list(shard.nodes) for shard in message.shards],
        error=_error(TruenearError, message),
        **({} if message.dimension else dict.fromkeys(("dimension", "metric", "storage"))),
    )


def devices(message: Message) -> DeviceReport:
    usable = [fill(DeviceInfo, device) for device in message.devices]
    return DeviceReport(usable, {device.id: device.reason for device in message.rejected})


def cluster(message: Message) -> Cluster:
    return fill(
        Cluster,
        message,
        nodes={node.id: fill(Node, node) for node in message.nodes},
        error=_error(TruenearError, message),
        shards={it.name: [fill(Shard, shard) for shard in it.shards] for it in message.collections},
    )


def explanation(messages: list[Message]) -> Explanation:
    def step(message: Message) -> Step:
        search = fill(DenseSearch, message.search, passes=[fill(Pass, it) for it in message.search.passes])
        return fill(Step, message, search=search if message.HasField("search") else None)

    steps = [step(it) for message in messages for it in message.steps]
    return Explanation(sum(message.seconds for message in messages), steps)


def job(message: Message) -> Job:
    laid_out = None
    if message.HasField("map"):
        xy = read_matrix(message.map.xy).reshape(-1, 2).copy()
        laid_out = fill(Map, message.map, ids=read_ids([message.map.ids]), xy=xy)
    return fill(
        Job,
        message,
        error=_error(JobError, message),
        map=laid_out,
        duplicates=fill(Duplicates, message.duplicates) if message.HasField("duplicates") else None,
        index=_index(message.index) if message.HasField("index") else None,
        deleted_index=message.deleted_index.deleted if message.HasField("deleted_index") else None,
        freed_bytes=message.compacted.freed_bytes if message.HasField("compacted") else None,
    )
