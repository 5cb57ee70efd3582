"""Each feature, small and large, as a request of the native API and of Qdrant's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from .data import TAGS, Data, Json

Operation = Literal[
    "search", "batch", "groups", "pool", "get", "scroll", "count", "facet", "upsert", "edit", "delete"
]


@dataclass(frozen=True)
class Request:
    operation: Operation
    native: Json
    # None if Qdrant has no such request.
    qdrant: Json | None


Case = Callable[[Data], Request]
Filter = Callable[[Data], Json]


def must(key: str, **test: object) -> Json:
    return {"must": [{"key": key, **test}]}


def by_tag(data: Data) -> Json:
    return must("tag", match={"value": f"t{data.below(TAGS)}"})


def by_time(data: Data) -> Json:
    start = data.below(data.rows // 2)
    return must("time", range={"gte": start, "lt": start + data.rows // 2})


def by_word(data: Data) -> Json:
    return must("text", match={"text": data.words(1)})


def by_ids(data: Data) -> Json:
    return {"must": [{"has_id": data.stored_ids(1000)}]}


def where(data: Data, filter: Filter | None) -> Json:
    return {"filter": filter(data)} if filter else {}


def ranked(native: Json, qdrant: Json | None, k: int = 10, **shared: object) -> Request:
    shared = {"with_payload": True, **shared}
    return Request("search", {"k": k, **native, **shared}, qdrant and {"limit": k, **qdrant, **shared})


def search(k: int, filter: Filter | None = None, **options: bool) -> Case:
    def case(data: Data) -> Request:
        [vector] = data.vectors(1)
        return ranked({"vector": vector}, {"query": {"nearest": vector}}, k, **where(data, filter), **options)

    return case


def batch(queries: int, filter: Filter | None = None) -> Case:
    def case(data: Data) -> Request:
        vectors, own = data.vectors(queries), [where(data, filter) for _ in range(queries)]
        searches = [
            {"query": {"nearest": it}, "limit": 10, **its} for it, its in zip(vectors, own, strict=True)
        ]
        return Request(
            "batch", {"vectors": vectors, "per_query": own if filter else None}, {"searches": searches}
        )

    return case


def text(data: Data) -> Request:
    return ranked({"text": data.words(4)}, None)


def hybrid(data: Data) -> Request:
    return ranked({"vector": data.vectors(1)[0], "text": data.words(4)}, None)


def fusion(data: Data) -> Request:
    vectors = data.vectors(2)
    prefetch = [{"query": {"nearest": vector}, "limit": 50} for vector in vectors]
    native = {"prefetch": [{"vector": vector, "k": 50} for vector in vectors]}
    return ranked(native, {"prefetch": prefetch, "query": {"fusion": "rrf"}})


def recommend(strategy: str) -> Case:
    def case(data: Data) -> Request:
        vectors = list(data.vectors(4))
        examples = {"recommend": {"positive": vectors[:3], "negative": vectors[3:], "strategy": strategy}}
        return ranked(examples, {"query": examples})

    return case


def diverse(candidates: int) -> Case:
    def case(data: Data) -> Request:
        [vector] = data.vectors(1)
        query = {"nearest": vector, "mmr": {"diversity": 0.5, "candidates_limit": candidates}}
        return ranked({"vector": vector, "diversity": 0.5, "candidates": candidates}, {"query": query})

    return case


def groups(key: str) -> Case:
    def case(data: Data) -> Request:
        one = search(10)(data)
        grouping = {"group_by": key, "group_size": 3}
        return Request("groups", one.native | grouping, (one.qdrant or {}) | grouping)

    return case


def pool(bags: int) -> Case:
    return lambda data: Request("pool", {"bags": [data.stored_ids(16) for _ in range(bags)]}, None)


def alike(operation: Operation, members: Callable[[Data], Json], **qdrant_only: object) -> Case:
    """A request whose members have the same names in both protocols."""

    def case(data: Data) -> Request:
        given = members(data)
        return Request(operation, given, given | qdrant_only)

    return case


def get(count: int, with_vector: bool) -> Case:
    shown = {"with_payload": True, "with_vector": with_vector}
    return alike("get", lambda data: {"ids": data.stored_ids(count), **shown})


def scroll(limit: int, filter: Filter | None = None, **options: object) -> Case:
    return alike(
        "scroll", lambda data: {"limit": limit, "with_payload": True, **where(data, filter), **options}
    )


def count(filter: Filter) -> Case:
    return alike("count", lambda data: where(data, filter), exact=True)


def facet(limit: int, filter: Filter | None = None) -> Case:
    return alike("facet", lambda data: {"key": "tag", "limit": limit, **where(data, filter)}, exact=True)


def upsert(points: int) -> Case:
    return alike("upsert", lambda data: data.points(points))


def edit(points: int) -> Case:
    def case(data: Data) -> Request:
        ids, members = data.stored_ids(points), {"seen": data.below(1000)}
        return Request("edit", {"ids": ids, "set": members}, {"points": ids, "payload": members})

    return case


def delete(points: int) -> Case:
    def case(data: Data) -> Request:
        ids = data.stored_ids(points)
        return Request("delete", {"ids": ids}, {"points": ids})

    return case


# Writes come last, so that every read meets the same points.
CASES: dict[str, Case] = {
    "search, ids only": search(10, with_payload=False),
    "search": search(10),
    "search, k=100": search(100),
    "search, k=1000": search(1000),
    "search, k=100 with vectors": search(100, with_vector=True),
    "search, keyword": search(10, by_tag),
    "search, range": search(10, by_time),
    "search, word": search(10, by_word),
    "search, among 1000 ids": search(10, by_ids),
    "batch of 1": batch(1),
    "batch of 64": batch(64),
    "batch of 64, own filters": batch(64, by_time),
    "batch of 1024": batch(1024),
    "text": text,
    "hybrid": hybrid,
    "fusion of two vectors": fusion,
    "recommend, average": recommend("average_vector"),
    "recommend, best score": recommend("best_score"),
    "diversity among 50": diverse(50),
    "diversity among 1000": diverse(1000),
    "groups by tag": groups("tag"),
    "groups by document": groups("doc"),
    "pool, 1 bag": pool(1),
    "pool, 256 bags": pool(256),
    "get 1": get(1, with_vector=False),
    "get 1000": get(1000, with_vector=False),
    "get 1000 with vectors": get(1000, with_vector=True),
    "scroll 10, keyword": scroll(10, by_tag),
    "scroll 1000, range": scroll(1000, by_time),
    "scroll 20, ordered": scroll(20, by_time, order_by="time"),
    "count, keyword": count(by_tag),
    "count, range": count(by_time),
    "count, word": count(by_word),
    "facet of 10": facet(10),
    "facet of 1000, range": facet(1000, by_time),
    "upsert 1": upsert(1),
    "upsert 256": upsert(256),
    "edit 1": edit(1),
    "edit 1000": edit(1000),
    "delete 1": delete(1),
    "delete 100": delete(100),
}
