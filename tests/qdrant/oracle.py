"""Qdrant's own engine, in process, behind the JSON of its REST API.

The engine knows nothing of examples given by id, of averaging them, or of groups. Qdrant's server adds those
by the rules that are written out here.
"""

import numpy as np
import qdrant_edge as q

EVERYTHING = 1000
EXACT = q.SearchParams(exact=True)
# Without a corpus, IDF would count deleted vectors until the next optimisation.
LIVE_IDF = q.SearchParams(exact=True, idf=q.IdfParams(q.Filter(must=[q.HasVectorCondition("idf")])))
MATCHES = {
    "value": q.MatchValue,
    "any": q.MatchAny,
    "except": q.MatchExcept,
    "prefix": q.MatchPrefix,
    "substring": q.MatchSubstring,
    "text": q.MatchText,
    "text_any": q.MatchTextAny,
    "phrase": q.MatchPhrase,
}
MODES = {
    "upsert": q.UpdateMode.Upsert,
    "insert_only": q.UpdateMode.InsertOnly,
    "update_only": q.UpdateMode.UpdateOnly,
}


def vector(json):
    if not isinstance(json, dict):
        return json
    indices, values = zip(*sorted(zip(json["indices"], json["values"], strict=True)), strict=True)
    return q.SparseVector(list(indices), list(values))


def vectors(json):
    return {name: vector(given) for name, given in json.items()}


def test(name, json):
    match name:
        case "match":
            ((kind, wanted),) = json.items()
            # The binding would take Python's own booleans for integers.
            return MATCHES[kind](np.bool_(wanted) if isinstance(wanted, bool) else wanted)
        case "range":
            return (q.RangeDateTime if isinstance(next(iter(json.values())), str) else q.RangeFloat)(**json)
        case "values_count":
            return q.ValuesCount(**json)
        case "geo_radius":
            return q.GeoRadius(q.GeoPoint(**json["center"]), json["radius"])
        case "geo_bounding_box":
            return q.GeoBoundingBox(q.GeoPoint(**json["top_left"]), q.GeoPoint(**json["bottom_right"]))
        case "geo_polygon":
            return q.GeoPolygon([q.GeoPoint(**corner) for corner in json["exterior"]["points"]])
    return json


def condition(json):
    match json:
        case {"key": key, **tests}:
            return q.FieldCondition(key, **{name: test(name, given) for name, given in tests.items()})
        case {"is_empty": {"key": key}}:
            return q.IsEmptyCondition(key)
        case {"is_null": {"key": key}}:
            return q.IsNullCondition(key)
        case {"has_id": ids}:
            return q.HasIdCondition(set(ids))
        case {"slice": given}:
            return q.SliceCondition(**given)
        case {"has_vector": name}:
            return q.HasVectorCondition(name)
        case {"nested": {"key": key, "filter": inner}}:
            return q.NestedCondition(key, where(inner))
    return where(json)


def where(json):
    if json is None:
        return None
    clauses = {name: [*map(condition, given)] for name, given in json.items() if name != "min_should"}
    if counted := json.get("min_should"):
        clauses["min_should"] = q.MinShould([*map(condition, counted["conditions"])], counted["min_count"])
    return q.Filter(**clauses)


def shown(json):
    payload = json["with_payload"]
    if isinstance(payload, dict):
        ((kind, keys),) = payload.items()
        payload = getattr(q.PayloadSelector, kind.title())(keys)
    return {"with_payload": payload, "with_vector": json["with_vector"]}


def order(json):
    return json and q.OrderBy(
        json["key"], getattr(q.Direction, json["direction"].title()), json.get("start_from")
    )


def average(positive, negative):
    """Twice the positive mean less the negative mean, or the positive mean alone. Multivectors are joined."""
    if np.ndim(positive[0]) == 2:
        return np.concatenate([*positive, *map(np.negative, negative)]).tolist()
    weighted = [(example, (2 if negative else 1) / len(positive)) for example in positive]
    weighted += [(example, -1 / len(negative)) for example in negative]
    if isinstance(positive[0], list):
        return sum(np.array(example) * weight for example, weight in weighted).tolist()
    total = {}
    for example, weight in weighted:
        for index, value in zip(example.indices, example.values, strict=True):
            total[index] = total.get(index, 0) + value * weight
    return vector({"indices": list(total), "values": list(total.values())})


def shape(json):
    return {
        "size": json["size"],
        "distance": getattr(q.Distance, json["distance"]),
        "multivector_config": json.get("multivector_config")
        and q.MultiVectorConfig(q.MultiVectorComparator.MaxSim),
        "datatype": json.get("datatype") and getattr(q.VectorStorageDatatype, json["datatype"].title()),
    }


class Oracle:
    def __init__(self, folder, dense):
        fields = {name: q.EdgeVectorParams(**shape(it)) for name, it in dense.items()}
        sparse = {
            "words": q.EdgeSparseVectorParams(),
            "idf": q.EdgeSparseVectorParams(modifier=q.Modifier.Idf),
        }
        self.shard = q.EdgeShard.create(str(folder), q.EdgeConfig(fields, sparse, wal_enabled=False))
        for key, kind in [("rank", "Integer"), ("when", "Datetime"), ("tag", "Keyword")]:
            self.shard.update(q.UpdateOperation.create_field_index(key, getattr(q.PayloadSchemaType, kind)))

    def write(self, operation):
        ((kind, json),) = operation.items()
        condition = where(json.get("update_filter"))
        if kind == "upsert":
            points = [q.Point(it["id"], vectors(it["vector"]), it.get("payload")) for it in json["points"]]
            update = q.UpdateOperation.upsert_points(points, condition, MODES.get(json.get("update_mode")))
        elif kind == "update_vectors":
            points = [q.PointVectors(it["id"], vectors(it["vector"])) for it in json["points"]]
            update = q.UpdateOperation.update_vectors(points, condition)
        else:
            method = "delete_points" if kind == "delete" else kind
            rest = [json[member] for member in ["payload", "key", "keys", "vector"] if member in json]
            if "points" in json:
                update = getattr(q.UpdateOperation, method)(json["points"], *rest)
            else:
                update = getattr(q.UpdateOperation, f"{method}_by_filter")(where(json["filter"]), *rest)
        self.shard.update(update)

    def scroll(self, json):
        chosen = {"filter": where(json.get("filter")), "order_by": order(json.get("order_by"))}
        return self.shard.scroll(q.ScrollRequest(json.get("offset"), json["limit"], **chosen, **shown(json)))

    def retrieve(self, json):
        return self.shard.retrieve(json["ids"], **shown(json))

    def count(self, filter):
        return self.shard.count(q.CountRequest(True, where(filter)))

    def facet(self, json):
        return self.shard.facet(q.FacetRequest("tag", json["limit"], True, where(json.get("filter")))).hits

    def query(self, json):
        used = []
        stage = self.stage(json, used)
        if used:
            stage["filter"] = where({"must": [json.get("filter", {})], "must_not": [{"has_id": used}]})
        return self.shard.query(q.QueryRequest(**stage, offset=json.get("offset", 0), **shown(json)))

    def groups(self, json, size):
        groups = {}
        for hit in self.query(json | {"limit": EVERYTHING, "with_payload": True, "with_vector": False}):
            if "shelf" in hit.payload:
                groups.setdefault(hit.payload["shelf"], []).append(hit.id)
        return [(key, ids[:size]) for key, ids in groups.items()][: json["limit"]]

    def stage(self, json, used):
        return {
            "limit": json["limit"],
            "query": self.rank(json.get("query"), json.get("using"), used),
            "prefetches": [q.Prefetch(**self.stage(inner, used)) for inner in json.get("prefetch", [])],
            # Wrapped, since Qdrant would pool its `should` with that of a prefetch, and so weaken both.
            "filter": where({"must": [json["filter"]]}) if "filter" in json else None,
            "score_threshold": json.get("score_threshold"),
            "params": LIVE_IDF if json.get("using") == "idf" else EXACT,
        }

    def example(self, json, field, used):
        if isinstance(json, list | dict):
            return vector(json)
        used.append(json)
        (point,) = self.shard.retrieve([json], False, True)
        return point.vector[field] if isinstance(point.vector, dict) else {"": point.vector}[field]

    def rank(self, json, field, used):
        match json:
            case {"nearest": target, "mmr": mmr}:
                return q.Mmr(vector(target), 1 - mmr["diversity"], mmr["candidates_limit"], field)
            case {"nearest": target}:
                return q.Query.Nearest(self.example(target, field, used), field)
            case {"recommend": {"strategy": strategy} as given}:
                sides = [
                    [self.example(it, field, used) for it in given[side]] for side in ["positive", "negative"]
                ]
                if strategy == "average_vector":
                    return q.Query.Nearest(average(*sides), field)
                kind = q.Query.RecommendBestScore if strategy == "best_score" else q.Query.RecommendSumScores
                return kind(q.RecommendQuery(*sides), field)
            case {"fusion": fusion}:
                return q.Fusion.Rrf(2) if fusion == "rrf" else q.Fusion.Dbsf()
            case {"rrf": rrf}:
                return q.Fusion.Rrf(rrf["k"], rrf["weights"])
            case {"order_by": given}:
                return order(given)
        return None
