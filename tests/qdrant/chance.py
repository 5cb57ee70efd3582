"""Random collections, writes, filters and queries, in the JSON of Qdrant's REST API."""

import random
import uuid

import numpy as np

WORDS = ["red", "Red", "fox", "red fox", "a quick, red Fox", "", "été"]
DATES = [
    "2024-05-17T09:30:00Z",
    "2024-05-17T11:30:00+02:00",
    "2023-01-01T00:00:00Z",
    "2025-12-31T23:59:59.500000Z",
]
NAMES = ["a", "b", "c"]
KEYS = [*NAMES, *NAMES, "a.b", "b.c", "a[].b", "b[]", "c[0]", "nowhere"]
SPARSE = ["words", "idf"]


class Chance(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        distances = self.sample(["Cosine", "Euclid", "Dot", "Manhattan"], 2)
        self.dense = {
            name: {"size": self.randint(3, 9), "distance": distance}
            for name, distance in zip(["", "other"], distances, strict=True)
        }
        self.ids = [
            *range(40),
            2**40,
            2**63 - 1,
            *(str(uuid.UUID(int=self.getrandbits(128))) for _ in range(15)),
        ]

    def maybe(self, share=0.5):
        return self.random() < share

    def some(self, make, most, least=0):
        return [make() for _ in range(self.randint(least, most))]

    def some_ids(self, among=None):
        among = among or self.ids
        return self.sample(among, self.randint(1, min(5, len(among))))

    def vector(self, field):
        if field in SPARSE:
            indices = self.sample([*range(10), 2**32 - 1], self.randint(1, 4))
            return {"indices": indices, "values": [float(np.float32(self.uniform(-1, 3))) for _ in indices]}
        return [float(np.float32(self.gauss(0, 1))) for _ in range(self.dense[field]["size"])]

    def field(self):
        return self.choice([*self.dense, *self.dense, *SPARSE])

    def vectors(self):
        return {field: self.vector(field) for field in [*self.dense, *SPARSE] if self.maybe(0.85)}

    def place(self):
        # Qdrant may change the last of seventeen digits as it stores a payload.
        return {axis: round(self.uniform(-10, 10), 4) for axis in ["lat", "lon"]}

    def value(self, depth=0):
        kinds = [
            lambda: self.randint(-1, 3),
            lambda: self.randint(-1, 3),
            lambda: self.choice([1.0, 0.5, 2.5]),
            lambda: self.choice(WORDS),
            lambda: self.choice(WORDS),
            lambda: self.choice([True, False, None]),
            lambda: self.choice(DATES),
            self.place,
        ]
        if depth < 2:
            kinds += [lambda: self.some(lambda: self.value(depth + 1), 3), lambda: self.object(depth + 1)] * 2
            kinds.append(lambda: self.some(lambda: self.object(depth + 1), 3))
        return self.choice(kinds)()

    def object(self, depth=0):
        return {name: self.value(depth) for name in NAMES if self.maybe(0.7)}

    def payload(self):
        """Ordering and facets need indexes in Qdrant, so they have keys of their own, each of one type."""
        typed = {
            "rank": self.randint(-20, 20),
            "when": self.choice(DATES),
            "tag": self.choice([self.choice(WORDS), self.some(lambda: self.choice(WORDS), 3)]),
            "shelf": self.choice([self.randint(-1, 4), self.choice(WORDS)]),
        }
        return self.object() | {key: value for key, value in typed.items() if self.maybe(0.85)}

    def bounds(self, bound):
        return {name: bound() for name in self.sample(["gt", "gte", "lt", "lte"], self.randint(1, 2))}

    def test(self):
        def terms():
            return self.choice(
                [self.some(lambda: self.choice(WORDS), 3, 1), self.some(lambda: self.randint(-1, 3), 3, 1)]
            )

        corners = [self.place() for _ in range(3)]
        box = {
            "top_left": {"lat": 8.0, "lon": self.uniform(-10, 0)},
            "bottom_right": {"lat": -5.0, "lon": 9.0},
        }
        return self.choice(
            [
                {"match": {"value": self.choice([*WORDS, 0, 1, 2, True, False])}},
                {"match": {"any": terms()}},
                {"match": {"except": terms()}},
                {
                    "match": {
                        self.choice(["text", "text_any", "phrase"]): self.choice(
                            ["red", "FOX red", "red fox", "re"]
                        )
                    }
                },
                {"range": self.bounds(lambda: self.choice([-1.0, 0.5, 1.0, 2.0]))},
                {"range": self.bounds(lambda: self.choice(DATES))},
                {"values_count": self.bounds(lambda: self.randint(0, 3))},
                {"geo_radius": {"center": self.place(), "radius": 900_000.0}},
                {"geo_bounding_box": box},
                {"geo_polygon": {"exterior": {"points": [*corners, corners[0]]}}},
                {self.choice(["is_empty", "is_null"]): self.maybe()},
            ]
        )

    def condition(self, depth, nested):
        key = self.choice(KEYS)
        kinds = [lambda: {"key": key} | self.test()] * 6
        kinds.append(lambda: {self.choice(["is_empty", "is_null"]): {"key": key}})
        if not nested:
            kinds += [lambda: {"has_id": self.sample(self.ids, 25)}, lambda: {"has_vector": self.field()}]
        if depth < 2:
            kinds.append(lambda: self.filter(depth + 1, nested))
            kinds.append(
                lambda: {"nested": {"key": self.choice(NAMES), "filter": self.filter(depth + 1, True)}}
            )
        return self.choice(kinds)()

    def filter(self, depth=0, nested=False):
        def conditions(most):
            return self.some(lambda: self.condition(depth, nested), most, 1)

        clauses = {
            "must": lambda: conditions(1),
            "should": lambda: conditions(4),
            "must_not": lambda: conditions(2),
            "min_should": lambda: {"conditions": conditions(5), "min_count": self.randint(1, 2)},
        }
        return {name: clauses[name]() for name in self.sample(list(clauses), self.choice([1, 1, 1, 2]))}

    def upsert(self, ids):
        return {"points": [{"id": key, "vector": self.vectors(), "payload": self.payload()} for key in ids]}

    def write(self, present):
        """An operation of a batch update. One that fails names no point that it could change first."""
        missing = [key for key in [*self.ids, 999] if key not in present]
        ids = self.some_ids(missing if self.maybe(0.1) else present)
        chosen = {"points": ids} if self.maybe(0.7) else {"filter": self.filter()}
        few = {"filter": {"must": [self.filter(), {"has_id": self.some_ids()}]}}
        condition = {"update_filter": self.filter()} if self.maybe() else {}
        mode = {"update_mode": self.choice(["upsert", "insert_only", "update_only"])}
        field = self.field()
        replaced = [{"id": key, "vector": {field: self.vector(field)}} for key in ids]
        wrong = self.choice([{"other": [1.0] * 20}, {"unknown": [1.0]}])
        return self.choice(
            [
                {"upsert": self.upsert(self.choices(self.ids, k=8))},
                {"upsert": self.upsert(self.some_ids()) | condition | mode},
                {"upsert": {"points": [{"id": self.choice(missing), "vector": wrong}]}},
                {"delete": self.choice([{"points": self.some_ids()}, few])},
                {"set_payload": {"payload": self.object()} | chosen},
                {"set_payload": {"payload": self.object(1), "key": self.choice(KEYS[:-1])} | chosen},
                {"overwrite_payload": {"payload": self.payload(), "points": ids}},
                {"delete_payload": {"keys": self.sample(KEYS, 2)} | chosen},
                {"clear_payload": self.choice([{"points": ids}, few])},
                {"update_vectors": {"points": replaced} | (condition if ids[0] in present else {})},
                {"delete_vectors": {"vector": [field]} | self.choice([{"points": ids}, few])},
            ]
        )

    def shown(self):
        keys = self.sample(KEYS, 3)
        return {
            "with_payload": self.choice([True, False, keys, {"include": keys}, {"exclude": keys}]),
            "with_vector": self.choice([True, False, False, [self.field()]]),
        }

    def restricted(self):
        return {"limit": self.choice([1, 3, 10, 100])} | ({"filter": self.filter()} if self.maybe() else {})

    def nearest(self, fields=None):
        field = self.choice(fields) if fields else self.field()
        threshold = {"score_threshold": self.uniform(-0.5, 3)} if self.maybe(0.2) else {}
        return {"query": {"nearest": self.vector(field)}, "using": field} | self.restricted() | threshold

    def order(self):
        key, start = self.choice([("rank", self.randint(-20, 20)), ("when", self.choice(DATES))])
        return {"key": key, "direction": self.choice(["asc", "desc"])} | (
            {"start_from": start} if self.maybe() else {}
        )

    def query(self):
        """A query, and the name of its kind."""
        field, base = self.field(), self.nearest()
        prefetch = {"prefetch": self.some(self.nearest, 3, 1)}

        def example():
            return self.choice(self.ids) if self.maybe() else self.vector(field)

        def recommend(strategy):
            examples = {"positive": self.some(example, 3, 1), "negative": self.some(example, 2)}
            return self.restricted() | {
                "query": {"recommend": examples | {"strategy": strategy}},
                "using": field,
            }

        # The engine in process has MMR only for dense vectors, and always returns them.
        varied = self.nearest(list(self.dense))
        mmr = {
            "diversity": self.choice([0.0, 0.25, 0.5, 0.75]),
            "candidates_limit": self.choice([5, 20, 100]),
        }
        weights = [self.choice([0.5, 1.0, 3.0]) for _ in prefetch["prefetch"]]
        fusion = self.restricted() | prefetch | ({"score_threshold": 0.5} if self.maybe(0.2) else {})
        # Qdrant's DBSF puts the farthest first under a distance, so it is an oracle only for similarities.
        alike = [name for name, field in self.dense.items() if field["distance"] in ("Cosine", "Dot")]
        similarities = {"prefetch": self.some(lambda: self.nearest([*alike, *SPARSE]), 3, 1)}
        kinds = {
            "nearest": base,
            "by id": base | {"query": {"nearest": self.choice(self.ids)}},
            "average": recommend("average_vector"),
            "best score": recommend("best_score"),
            "sum of scores": recommend("sum_scores"),
            "mmr": varied | {"query": varied["query"] | {"mmr": mmr}, "with_vector": True},
            "rescored": base | prefetch,
            "rrf": fusion | {"query": {"fusion": "rrf"}},
            "weighted rrf": fusion | {"query": {"rrf": {"k": self.choice([1, 60]), "weights": weights}}},
            "dbsf": fusion | similarities | {"query": {"fusion": "dbsf"}},
            "ordered": self.restricted() | {"query": {"order_by": self.order()}},
            "no query": self.restricted(),
            "wrong": base | self.choice([{"using": "unknown"}, {"query": {"nearest": [1.0] * 20}}]),
        }
        kind = self.choice(["nearest", *kinds])
        return kind, self.shown() | kinds[kind] | {"offset": self.choice([0, 0, 2])}
