"""Requests through the native API: REST, `.npy` bodies, and the two Python clients."""

import http.client
import io
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .cases import Operation, Request
from .data import Json

COLLECTION = "docs"
ROUTES: dict[Operation, str] = {
    "search": "search",
    "batch": "search/batch",
    "groups": "search",
    "pool": "pool",
    "get": "points/get",
    "scroll": "points/scroll",
    "count": "points/count",
    "facet": "points/facet",
    "upsert": "points",
    "edit": "points/payload",
    "delete": "points/delete",
}

# Sends one request, which has been encoded unless encoding it is the interface's own work.
Call = Callable[[], Any]


def encode(body: object) -> bytes:
    return json.dumps(body, default=np.ndarray.tolist).encode()


def send(
    connection: http.client.HTTPConnection, method: str, path: str, body: bytes, **headers: str
) -> bytes:
    connection.request(method, path, body, {"Content-Type": "application/json", **headers})
    reply = connection.getresponse()
    content = reply.read()
    if reply.status != 200:
        raise OSError(f"{method} {path} gave {reply.status}: {content[:500]!r}")
    return content


def rows_of(points: Json) -> list[Json]:
    columns = zip(points["ids"], points["vectors"], points["payloads"], strict=True)
    return [{"id": id, "vector": vector, "payload": payload} for id, vector, payload in columns]


def rest(connection: http.client.HTTPConnection, request: Request) -> Call:
    match request.operation, request.native:
        case "batch", {"vectors": vectors, "per_query": None}:
            body: Json = {"vectors": vectors, "with_payload": False}
        case "batch", {"vectors": vectors, "per_query": options}:
            pairs = zip(vectors, options, strict=True)
            body = {"searches": [{"vector": vector, "with_payload": False, **own} for vector, own in pairs]}
        case "pool", {"bags": bags}:
            body = {"bags": [{"ids": ids} for ids in bags]}
        case "upsert", points:
            body = {"points": rows_of(points)}
        case _:
            body = request.native
    method = "PUT" if request.operation == "upsert" else "POST"
    path = f"/v1/collections/{COLLECTION}/{ROUTES[request.operation]}"
    return partial(send, connection, method, path, encode(body))


def rest_npy(connection: http.client.HTTPConnection, request: Request) -> Call | None:
    if request.operation != "batch" or request.native["per_query"]:
        return None
    np.save(file := io.BytesIO(), request.native["vectors"])
    path = f"/v1/collections/{COLLECTION}/search/batch"
    kind = dict.fromkeys(["Content-Type", "Accept"], "application/x-npy")
    return partial(send, connection, "POST", path, file.getvalue(), **kind)


def python(collection: Any, request: Request) -> Call:
    """`collection` is of either client."""
    members = dict(request.native)
    match request.operation:
        case "search":
            return partial(collection.search, members.pop("vector", None), **members)
        case "batch":
            return partial(collection.search, members.pop("vectors"), **members)
        case "groups":
            return partial(collection.search_groups, members.pop("vector"), **members)
        case "edit":
            return partial(collection.edit_payload, **members)
    return partial(getattr(collection, request.operation), **members)
