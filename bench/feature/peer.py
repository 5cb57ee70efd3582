"""Qdrant's own engine, in this process, searching exactly. It keeps no log, so its writes are not durable."""

from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import qdrant_edge as edge

from .cases import Request
from .data import Json
from .native import Call
from .qdrant import body_of


def condition(given: Json) -> Any:
    match given:
        case {"has_id": ids}:
            return edge.HasIdCondition(set(ids))
        case {"key": key, "range": bounds}:
            return edge.FieldCondition(key, range=edge.RangeFloat(**bounds))
        case {"key": key, "match": {"text": words}}:
            return edge.FieldCondition(key, match=edge.MatchText(words))
    return edge.FieldCondition(given["key"], match=edge.MatchValue(given["match"]["value"]))


def filter_of(body: Json) -> Any:
    return edge.Filter(must=[*map(condition, body["filter"]["must"])]) if "filter" in body else None


def rank(query: Json) -> Any:
    match query:
        case {"nearest": vector, "mmr": mmr}:
            return edge.Mmr(vector, 1 - mmr["diversity"], mmr["candidates_limit"])
        case {"nearest": vector}:
            return edge.Query.Nearest(vector)
        case {"recommend": {"strategy": "best_score", "positive": positive, "negative": negative}}:
            return edge.Query.RecommendBestScore(edge.RecommendQuery(positive, negative))
        case {"fusion": _}:
            return edge.Fusion.Rrf(2)
    return None


def stage(body: Json) -> Json:
    return {
        "limit": body["limit"],
        "query": rank(body["query"]),
        "filter": filter_of(body),
        "prefetches": [edge.Prefetch(**stage(inner)) for inner in body.get("prefetch", [])],
        "params": edge.SearchParams(exact=True),
    }


def shown(body: Json) -> Json:
    return {name: body.get(name, False) for name in ("with_payload", "with_vector")}


class Peer:
    def __init__(self, folder: Path, file: Path, dimension: int, indexes: dict[str, str]) -> None:
        folder.mkdir()
        config = edge.EdgeConfig(edge.EdgeVectorParams(dimension, edge.Distance.Cosine), wal_enabled=False)
        self._shard = edge.EdgeShard.create(str(folder), config)
        for key, kind in indexes.items():
            schema = getattr(edge.PayloadSchemaType, kind.title())
            self._shard.update(edge.UpdateOperation.create_field_index(key, schema))
        for rows in pq.ParquetFile(file).iter_batches(1024):
            points = [edge.Point(row.pop("id"), row.pop("vector"), row) for row in rows.to_pylist()]
            self._shard.update(edge.UpdateOperation.upsert_points(points))

    def close(self) -> None:
        self._shard.close()

    def prepare(self, request: Request) -> Call | None:
        """None for what only Qdrant's server does, and for writes, which would not be like for like."""
        shard, body = self._shard, body_of(request)
        match request.operation, body:
            case "search", {"query": query} if body and rank(query) is not None:
                return partial(shard.query, edge.QueryRequest(**stage(body), **shown(body)))
            case "batch", {"searches": searches}:
                batch = edge.QueryBatchRequest([edge.QueryRequest(**stage(one)) for one in searches])
                return partial(shard.query_batch, batch)
            case "get", {"ids": ids} if body:
                return partial(shard.retrieve, ids, **shown(body))
            case "scroll", {"limit": limit} if body:
                order = edge.OrderBy(body["order_by"]) if "order_by" in body else None
                scroll = edge.ScrollRequest(
                    limit=limit, filter=filter_of(body), order_by=order, **shown(body)
                )
                return partial(shard.scroll, scroll)
            case "count", dict() if body:
                return partial(shard.count, edge.CountRequest(True, filter_of(body)))
            case "facet", {"key": key, "limit": limit} if body:
                return partial(shard.facet, edge.FacetRequest(key, limit, True, filter_of(body)))
        return None
