"""Declared payload indexes. No request needs one: it keeps a key ready, and says how its text is read."""

import json
from collections.abc import Mapping
from typing import Any

from ._columns import write_json
from ._describe import fill
from ._plan import CollectionHandle, Plan, call
from ._schema import pb
from .info import IndexKind, PayloadIndex


def create_payload_index(
    self: CollectionHandle,
    key: str,
    kind: IndexKind,
    *,
    is_tenant: bool = False,
    text: Mapping[str, Any] | None = None,
) -> Plan[None]:
    """Replaces any index of the key, and returns once it is built. `text` holds options for that kind."""
    index = pb.PayloadIndex(key=key, kind=kind, is_tenant=is_tenant, text=write_json("text", text))
    yield call("CreatePayloadIndex", pb.CreatePayloadIndexRequest(collection=self.name, index=index))


def delete_payload_index(self: CollectionHandle, key: str) -> Plan[None]:
    """A key that has none is passed over."""
    yield call("DeletePayloadIndex", pb.DeletePayloadIndexRequest(collection=self.name, key=key))


def list_payload_indexes(self: CollectionHandle) -> Plan[list[PayloadIndex]]:
    """In order of key."""
    reply = yield call("ListPayloadIndexes", pb.ListPayloadIndexesRequest(collection=self.name))
    return [fill(PayloadIndex, index, text=json.loads(index.text or "null")) for index in reply.indexes]
