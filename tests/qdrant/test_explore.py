"""Discovery, feedback, formulas, distance matrices and the rarer conditions, against Qdrant's own engine."""

import contextlib
import os
import uuid

import grpc
import pytest
import qdrant_edge as q
from chance import DATES, SPARSE, Chance
from oracle import EVERYTHING, Oracle, condition, where
from qdrant_client import grpc as pb
from qdrant_client import models as m
from qdrant_client.http.exceptions import UnexpectedResponse
from test_differential import History, close, key

E = q.Expression
FUNCTIONS = ["neg", "abs", "sqrt", "exp", "log10", "ln", "acosh"]
DEFAULTS = {"rank": 3, "when": DATES[0], "spot": {"lat": 1.0, "lon": 2.0}, "$score[1]": 0.25}


class ExploringChance(Chance):
    joins_tests = True

    def payload(self):
        return super().payload() | ({"spot": self.place()} if self.maybe(0.8) else {})

    def write(self, present):
        """It deletes no sparse vector, since Qdrant finds that again after an upsert of its point."""
        operation = super().write(present)
        is_sparse = operation.get("delete_vectors", {}).get("vector", [""])[0] in SPARSE
        return self.write(present) if is_sparse else operation

    def test(self):
        part = {
            "match": {
                self.choice(["prefix", "substring"]): self.choice(["", "re", "Red", "ox", "ét", "2024"])
            }
        }
        first = self.choice([part, super().test()])
        return first | super().test() if self.joins_tests and self.maybe() else first

    def condition(self, depth, nested):
        if nested or self.maybe(0.85):
            return super().condition(depth, nested)
        return {"slice": {"total": 3, "index": self.randint(0, 2)}}

    def expression(self, depth=0):
        def operand():
            return self.expression(depth + 1)

        kinds = [
            lambda: self.choice([0.0, 0.5, 2.0, -1.5]),
            lambda: self.choice(["$score", "$score[0]", "$score[1]", "$score[7]", "rank"]),
            lambda: self.choice(["$score", "rank", "rank", "nowhere", "tag"]),
            lambda: self.condition(1, False),
            lambda: {
                "exp_decay": {
                    "x": {"datetime_key": "when"},
                    "target": {"datetime": DATES[2]},
                    "scale": 2.0**25,
                }
            },
            lambda: {
                "lin_decay": {"x": {"geo_distance": {"origin": self.place(), "to": "spot"}}, "scale": 2.0**21}
            },
        ]
        operations = [
            lambda: {self.choice(["sum", "sum", "mult", "max", "min"]): self.some(operand, 3, 1)},
            lambda: {"sum": ["$score", operand()]},
            lambda: {self.choice(FUNCTIONS): self.choice([operand(), {"sum": [1.0, {"abs": operand()}]}])},
            lambda: {"pow": {"base": operand(), "exponent": self.choice([2.0, 0.5, -1.0])}},
            lambda: {
                "div": {"left": operand(), "right": operand(), "by_zero_default": self.choice([None, 4.0])}
            },
            lambda: {
                self.choice(["lin_decay", "exp_decay", "gauss_decay"]): {
                    "x": operand(),
                    "target": self.choice([None, operand()]),
                    "scale": self.choice([None, 4.0, 4.0, 0.0]),
                    "midpoint": self.choice([None, 0.25, 0.25, 1.0]),
                }
            },
        ]
        return self.choice(operations if depth == 0 else kinds + operations * (depth < 2))()

    def query(self):
        field = self.field()

        def example():
            return self.choice(self.ids) if self.maybe(0.2) else self.vector(field)

        pairs = self.some(lambda: {"positive": example(), "negative": example()}, 3, 1)
        rated = self.some(lambda: {"example": example(), "score": self.choice([0.0, 0.5, 0.75, 2.0])}, 4, 1)
        strategy = {"naive": {"a": self.choice([1.0, 0.25]), "b": self.choice([0.5, 2.0]), "c": 0.5}}
        using = self.restricted() | {"using": field}
        if self.maybe(0.2):
            using |= {"prefetch": [self.nearest()]}
        formula = {"formula": self.expression(), "defaults": DEFAULTS if self.maybe(0.9) else {}}
        boosted = self.restricted() | {
            "query": formula,
            "prefetch": self.some(self.nearest, 3, int(self.maybe(0.9))),
        }
        corpus = {"params": {"idf": {"corpus": {"must": [self.filter(), {"has_vector": "idf"}]}}}}
        kinds = {
            "discover": using | {"query": {"discover": {"target": example(), "context": pairs}}},
            "context": using | {"query": {"context": pairs}},
            "feedback": using
            | {
                "query": {
                    "relevance_feedback": {"target": example(), "feedback": rated, "strategy": strategy}
                }
            },
            "formula": boosted | ({"score_threshold": 0.5} if self.maybe(0.2) else {}),
            "corpus": self.nearest(["idf", "idf", "idf", "words", ""]) | corpus,
        }
        kind = self.choice(["formula", "formula", *kinds])
        return kind, self.shown() | kinds[kind] | {"offset": self.choice([0, 0, 2])}


def expression(json):
    if not isinstance(json, dict):
        return E.Variable(json) if isinstance(json, str) else E.Constant(json)
    name, given = next(iter(json.items()))
    match name:
        case "sum" | "mult" | "max" | "min":
            return getattr(E, name.title())([*map(expression, given)])
        case "pow":
            return E.Pow(expression(given["base"]), expression(given["exponent"]))
        case "div":
            return E.Div(expression(given["left"]), expression(given["right"]), given["by_zero_default"])
        case "lin_decay" | "exp_decay" | "gauss_decay":
            kind = getattr(q.DecayKind, name.removesuffix("_decay").title())
            target = None if given.get("target") is None else expression(given["target"])
            return E.Decay(kind, expression(given["x"]), target, given.get("midpoint"), given["scale"])
        case "geo_distance":
            return E.GeoDistance(q.GeoPoint(**given["origin"]), given["to"])
        case "datetime":
            return E.Datetime(given)
        case "datetime_key":
            return E.DatetimeKey(given)
    return getattr(E, name.title())(expression(given)) if name in FUNCTIONS else E.Condition(condition(json))


class ExploringOracle(Oracle):
    def stage(self, json, used):
        stage = super().stage(json, used)
        if "params" in json:
            stage["params"] = q.SearchParams(
                exact=True, idf=q.IdfParams(where(json["params"]["idf"]["corpus"]))
            )
        return stage

    def rank(self, json, field, used):
        def example(given):
            return self.example(given, field, used)

        def pairs(given):
            return [q.ContextPair(example(pair["positive"]), example(pair["negative"])) for pair in given]

        match json:
            case {"discover": given}:
                return q.Query.Discover(
                    q.DiscoverQuery(example(given["target"]), pairs(given["context"])), field
                )
            case {"context": given}:
                return q.Query.Context(q.ContextQuery(pairs(given)), field)
            case {"relevance_feedback": given}:
                rated = [q.FeedbackItem(example(it["example"]), it["score"]) for it in given["feedback"]]
                strategy = q.NaiveFeedbackStrategy(**given["strategy"]["naive"])
                return q.Query.FeedbackNaive(
                    q.FeedbackNaiveQuery(example(given["target"]), rated, strategy), field
                )
            case {"formula": given, "defaults": defaults}:
                try:
                    return q.Formula(expression(given), defaults)
                except ValueError as refusal:
                    # To the test, a ValueError is an example that is missing.
                    raise RuntimeError(refusal) from None
        return super().rank(json, field, used)


class ExploringHistory(History):
    chance_kind, oracle_kind = ExploringChance, ExploringOracle

    def matrix(self):
        """With a sample of all the points, each row is a search for one of them."""
        field, k, filter = self.chance.field(), self.chance.randint(1, 4), self.chance.filter()
        print("matrix", field, k, filter)
        options = {"query_filter": m.Filter(**filter), "sample": EVERYTHING, "limit": k, "using": field}
        pairs = self.client.search_matrix_pairs(self.name, **options).pairs
        offsets = self.client.search_matrix_offsets(self.name, **options)
        places = zip(offsets.offsets_row, offsets.offsets_col, offsets.scores, strict=True)
        assert [(offsets.ids[a], offsets.ids[b], score) for a, b, score in places] == [
            (pair.a, pair.b, pair.score) for pair in pairs
        ]
        bare = {
            "filter": {"must": [filter, {"has_vector": field}]},
            "with_payload": False,
            "with_vector": False,
        }
        sample = [key(point.id) for point in self.oracle.scroll(bare | {"limit": EVERYTHING})[0]]
        assert offsets.ids == (sample if len(sample) > 1 else [])
        for point in offsets.ids:
            nearest = self.oracle.query(bare | {"query": {"nearest": point}, "using": field, "limit": k})
            assert [pair.score for pair in pairs if pair.a == point] == close([hit.score for hit in nearest])


@pytest.mark.parametrize("number", range(int(os.environ.get("QDRANT_SEEDS", "2"))))
def test_a_history_agrees_with_qdrant(client, transport, name, tmp_path, number):
    history = ExploringHistory(client, name, tmp_path, seed=f"{transport}-{number}")
    # Over gRPC, the client sends only one of a condition's tests.
    history.chance.joins_tests = transport == "rest"
    present = history.write({"upsert": history.chance.upsert(history.chance.ids[5:])})
    for _ in range(15):
        present = history.write(history.chance.write(present))
        history.read()
        history.matrix()
        for _ in range(8):
            history.query()
    history.oracle.shard.close()
    assert history.seen["hits"] > 200 and history.seen["refused"] > 0, history.seen


@pytest.fixture
def line(client, name):
    """Under dot, point `n` lies at `[n]`."""
    client.create_collection(name, m.VectorParams(size=1, distance="Dot"))
    client.upsert(name, [m.PointStruct(id=n, vector=[n], payload={"n": n}) for n in range(1, 5)])
    return name


def test_every_spelling_of_a_uuid_is_one_value_under_its_index(client, line, tmp_path):
    usual, other = str(uuid.UUID(int=0xABC)), str(uuid.UUID(int=0xDEF))
    oracle = Oracle(tmp_path, {"": {"size": 1, "distance": "Dot"}})
    for n, spelt in enumerate([usual, usual.replace("-", ""), usual.upper(), other], 1):
        client.set_payload(line, {"u": spelt}, [n])
        oracle.write({"upsert": {"points": [{"id": n, "vector": {}, "payload": {"u": spelt}}]}})
    tests = [{"value": usual}, {"value": usual.replace("-", "")}, {"any": [usual.upper()]}, {"any": [other]}]
    for expected in [1, 1, 1, 1], [3, 3, 3, 1]:
        filters = [{"must": [{"key": "u", "match": test}]} for test in tests]
        counts = [client.count(line, m.Filter(**filter)).count for filter in filters]
        assert counts == [*map(oracle.count, filters)] == expected
        client.create_payload_index(line, "u", "uuid")
        oracle.shard.update(q.UpdateOperation.create_field_index("u", q.PayloadSchemaType.Uuid))
    assert [(hit.value, hit.count) for hit in client.facet(line, "u").hits] == [(usual, 3), (other, 1)]
    groups = client.query_points_groups(line, "u", [-1.0]).groups
    assert [(group.id, len(group.hits)) for group in groups] == [(usual, 3), (other, 1)]


def test_one_of_several_tests_in_a_condition_is_enough_over_grpc(server, line):
    both = pb.FieldCondition(key="n", match=pb.Match(integer=1), range=pb.Range(gte=4))
    request = pb.CountPoints(collection_name=line, filter=pb.Filter(must=[pb.Condition(field=both)]))
    with contextlib.closing(server.client("grpc")) as client:
        assert client.grpc_points.Count(request).result.count == 2


def test_a_sample_of_the_collection_has_no_offset(client, line):
    sample = m.SampleQuery(sample="random")
    assert len(client.query_points(line, sample, offset=1).points) == 4
    assert len(client.query_points(line, sample, prefetch=m.Prefetch(query=[1.0]), offset=1).points) == 3


def test_options_that_a_query_would_not_use_are_refused(client, line):
    for word, options in [
        ("score_threshold", {"score_threshold": 1.0}),
        ("score_threshold", {"score_threshold": 1.0, "query": m.OrderByQuery(order_by="n")}),
        ("using", {"query": m.FusionQuery(fusion="rrf"), "prefetch": m.Prefetch(query=[1.0]), "using": "a"}),
        ("total", {"query_filter": m.Filter(must=[m.SliceCondition(slice=m.Slice(total=2, index=2))])}),
        ("point 4", {"query": m.FormulaQuery(formula="gone"), "prefetch": m.Prefetch(query=[1.0])}),
    ]:
        with pytest.raises((UnexpectedResponse, grpc.RpcError), match=word):
            client.query_points(line, **options)


def test_the_older_discover_routes_and_weights_of_dbsf(http, name):
    http.put(f"/collections/{name}", json={"vectors": {"size": 1, "distance": "Dot"}})
    points = f"/collections/{name}/points"
    http.put(points, json={"points": [{"id": n, "vector": [n - 3]} for n in range(1, 6)]})

    def scored(hits):
        return [(hit["id"], close(hit["score"])) for hit in hits]

    pair = {"positive": 1, "negative": [1.0]}
    found = http.post(f"{points}/discover", json={"target": [1.0], "context": [pair], "limit": 3}).json()
    assert scored(found["result"]) == [(2, 1.25), (3, 0.5), (5, -1 / 6)]
    found = http.post(f"{points}/discover/batch", json={"searches": [{"context": [pair], "limit": 3}]}).json()
    assert scored(found["result"][0]) == [(2, 0), (3, 0), (4, -0.75)]
    assert http.post(f"{points}/discover", json={"limit": 3}).status_code == 400

    ends = [{"query": [sign], "limit": 1} for sign in (1.0, -1.0)]
    found = http.post(
        f"{points}/query", json={"prefetch": ends, "query": {"dbsf": {"weights": [1, 3]}}}
    ).json()
    assert scored(found["result"]["points"]) == [(1, 1.5), (5, 0.5)]
    for weights in [1], [1, -1]:
        refusal = http.post(
            f"{points}/query", json={"prefetch": ends, "query": {"dbsf": {"weights": weights}}}
        )
        assert refusal.status_code in (400, 422) and "weights" in refusal.text
