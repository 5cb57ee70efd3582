"""Requests in Qdrant's protocol: as JSON, and through its client, which makes the gRPC messages."""

import http.client
import json
from functools import partial
from typing import Any

from qdrant_client import models

from .cases import Operation, Request
from .data import Json
from .native import COLLECTION, Call, encode, rows_of, send

ROUTES: dict[Operation, str] = {
    "search": "points/query",
    "batch": "points/query/batch",
    "groups": "points/query/groups",
    "get": "points",
    "scroll": "points/scroll",
    "count": "points/count",
    "facet": "facet",
    "upsert": "points",
    "edit": "points/payload",
    "delete": "points/delete",
}


def body_of(request: Request) -> Json | None:
    """With lists in place of arrays."""
    body = {"points": rows_of(request.native)} if request.operation == "upsert" else request.qdrant
    plain: Json | None = json.loads(encode(body))
    return plain


def rest(connection: http.client.HTTPConnection, request: Request) -> Call | None:
    if (body := body_of(request)) is None:
        return None
    method = "PUT" if request.operation == "upsert" else "POST"
    path = f"/collections/{COLLECTION}/{ROUTES[request.operation]}?wait=true"
    return partial(send, connection, method, path, encode(body))


def through_client(client: Any, request: Request) -> Call | None:
    if (body := body_of(request)) is None:
        return None

    def call(method: Any, model: Any, filter_name: str = "") -> Call:
        parsed, names = (
            model(**body),
            {"filter": filter_name, "with_vector": "with_vectors", "searches": "requests"},
        )
        return partial(method, COLLECTION, **{names.get(name, name): getattr(parsed, name) for name in body})

    if request.operation == "delete":
        return partial(client.delete, COLLECTION, body["points"])
    forms: dict[Operation, tuple[Any, ...]] = {
        "search": (client.query_points, models.QueryRequest, "query_filter"),
        "batch": (client.query_batch_points, models.QueryRequestBatch),
        "groups": (client.query_points_groups, models.QueryGroupsRequest, "query_filter"),
        "get": (client.retrieve, models.PointRequest),
        "scroll": (client.scroll, models.ScrollRequest, "scroll_filter"),
        "count": (client.count, models.CountRequest, "count_filter"),
        "facet": (client.facet, models.FacetRequest, "facet_filter"),
        "upsert": (client.upsert, models.PointsList),
        "edit": (client.set_payload, models.SetPayload),
    }
    return call(*forms[request.operation])
