"""What tenant `a` sends to each route and method in test_tenant_walk.py, with the status that it must get.

A new route needs a line here, with requests that would reveal or change others' points if they could. In
`docs` and `people` the tenant has the even ids from 2 to 10, and shares 12. Odd ids are not its own.
"""

import json

OK, BAD, FORBIDDEN, MISSING, UNIMPLEMENTED = 200, 400, 403, 404, 501
IDS, NEAR = [1, 2, 3, 4, 12], [1.0, 0.5]
WORDS = {"indices": [0, 1, 2], "values": [1.0, 1.0, 1.0]}
# Passes the other tenant's points, and some of this one's.
WIDE = {"should": [{"key": "tenant", "match": {"value": "b"}}, {"has_id": [1, 2, 3]}]}
THEIRS = {"tenant": "b"}
# Qdrant's routes for the points that have these ids.
OPERATIONS = [
    "batch",
    "count",
    "delete",
    "discover",
    "payload",
    "query",
    "recommend",
    "scroll",
    "search",
    "vectors",
]

# The route as `truenear routes` lists it, the values of its path's parameters, the body and the status.
REQUESTS = []


def add(route, *bodies, status=OK, **parameters):
    REQUESTS.extend((route, parameters, body, status) for body in bodies or [None])


def add_each(prefix, routes, status, body=None):
    for route in routes.split(", "):
        method, _, path = route.rpartition(" ")
        add(f"{method} {prefix}{path}".strip(), body, status=status)


def native_rest():
    c = "/v1/collections/{name}"
    add_each(
        "", "GET /healthz, GET /readyz, GET /openapi.json, GET /ui, GET /v1/collections, GET /v1/aliases", OK
    )
    add("GET /ui/", status=307)
    add("GET /ui/{*file}", file="main.js")
    add_each("", "GET /metrics, GET /v1/devices, GET /v1/cluster, GET /cluster", FORBIDDEN)
    add("PATCH /v1/cluster/nodes/{id}", {"draining": True}, id="a:1", status=FORBIDDEN)
    add("GET /collections/{name}/cluster", status=FORBIDDEN)
    for name, status in [("docs", OK), ("current", OK), ("secret", FORBIDDEN), ("hidden", FORBIDDEN)]:
        add(f"GET {c}", name=name, status=status)
        add(f"POST {c}/points/count", {}, {"filter": WIDE}, name=name, status=status)
    add(f"PUT {c}", {"dimension": 2, "metric": "l2"}, status=FORBIDDEN)
    add(f"PATCH {c}", {"recall": 0.5}, status=FORBIDDEN)
    add_each(c, "DELETE , GET /snapshot, PUT /snapshot, POST /compact, DELETE /index", FORBIDDEN)
    add(f"PUT {c}/index", {"kind": "ivf", "lists": 20}, status=FORBIDDEN)
    add("GET /v1/aliases/{name}", name="current")
    add("GET /v1/aliases/{name}", name="hidden", status=FORBIDDEN)
    add("PUT /v1/aliases/{name}", {"collection": "secret"}, name="current", status=FORBIDDEN)
    add("DELETE /v1/aliases/{name}", name="current", status=FORBIDDEN)

    add(f"PUT {c}/points", {"points": [{"id": 2, "vector": NEAR}, {"id": 100, "payload": {"tenant": "a"}}]})
    for payload in [THEIRS, {"tenant": ["a", "b"]}, {"tenant": None}]:
        add(f"PUT {c}/points", {"points": [{"id": 100, "payload": payload}]}, status=FORBIDDEN)
    add(f"PUT {c}/points/vectors", {"points": [{"id": 2, "vector": NEAR}]})
    add(
        f"PUT {c}/points/vectors", *({"points": [{"id": n, "vector": NEAR}]} for n in (1, 12)), status=MISSING
    )
    for points in [{"ids": IDS}, {"filter": WIDE}, {"all": True}]:
        add(f"POST {c}/points/delete", points)
        add(f"POST {c}/points/payload", points | {"set": {"n": 0}})
        add(
            f"POST {c}/points/payload",
            points | {"set": THEIRS},
            points | {"unset": ["tenant"]},
            status=FORBIDDEN,
        )
    add(f"POST {c}/points/payload", {"ids": [1, 12], "set": {"tenant": "a"}})

    add(f"POST {c}/points/get", {"ids": IDS})
    add(f"POST {c}/points/values", {"ids": IDS, "key": "colour"})
    add(f"POST {c}/points/scroll", {}, {"limit": 1}, {"limit": 5, "with_vector": True}, {"filter": WIDE})
    options = [
        {},
        {"filter": WIDE},
        {"exclude": IDS},
        {"threshold": 4, "k": 2},
        {"offset": 5},
        {"probes": 1, "k": 3},
        {"recall": 0.5, "k": 3},
    ]
    searches = [{"vector": NEAR} | one for one in options] + [{"like": {"ids": IDS, "missing": "skip"}}]
    searches += [
        {"sparse": WORDS},
        {"text": "red blue green", "text_key": "colour"},
        {"text": "red blue green", "text_key": "colour", "corpus": WIDE},
        {"vector": NEAR, "sparse": WORDS, "text": "a b", "text_key": "tenant", "fusion": "dbsf"},
        {"vector": NEAR, "diversity": 0.5},
        {"recommend": {"positive": [2], "negative": [4], "strategy": "best_score"}},
        {"order_by": "n", "prefetch": [{"vector": NEAR, "filter": WIDE}]},
    ]
    add(f"POST {c}/search", *searches, {"vector": NEAR, "group_by": "tenant"})
    add(f"POST {c}/search", {"recommend": {"positive": [1]}}, status=MISSING)
    add(f"POST {c}/points/facet", {"key": "tenant"}, {"key": "colour", "filter": WIDE})
    add(f"POST {c}/points/scroll", {"order_by": "n", "limit": 2})
    add(f"PUT {c}/points", {"points": [{"id": 100, "sparse": {"words": WORDS}}], "replace": WIDE})
    add(f"PUT {c}/fields", {"name": "new", "dimension": 2, "metric": "dot"}, status=FORBIDDEN)
    add(f"PATCH {c}/fields", {"name": "words", "idf": False}, status=FORBIDDEN)
    add(f"DELETE {c}/fields", {"name": "words"}, status=FORBIDDEN)
    add(f"GET {c}/payload-indexes")
    add(f"PUT {c}/payload-indexes", {"key": "n", "kind": "integer"}, status=FORBIDDEN)
    add(f"DELETE {c}/payload-indexes", {"key": "colour"}, status=FORBIDDEN)
    add(f"POST {c}/search", {"like": {"ids": [1]}}, {"like": {"ids": ["bare"]}}, status=MISSING)
    add(
        f"POST {c}/search/batch", {"vectors": [NEAR, NEAR]}, {"searches": [*searches, {"like": {"ids": [3]}}]}
    )
    add(f"POST {c}/pool", {"bags": [{"ids": IDS, "mode": "concat", "missing": "skip"}]})
    add(f"POST {c}/pool", {"bags": [{"ids": [1]}]}, {"bags": [{"ids": ["bare"]}]}, status=MISSING)
    add(f"POST {c}/map", {}, {"filter": WIDE})
    add(f"POST {c}/duplicates", {"threshold": 9}, {"k": 3, "filter": WIDE}, {"threshold": 5, "groups": True})
    add("GET /v1/jobs/{id}/pairs", id="OWN_JOB", status=BAD)
    add("GET /v1/jobs/{id}/pairs", id="THEIR_JOB", status=MISSING)
    explained = {"vector": NEAR, "explain": True}
    add(f"POST {c}/search", explained, explained | {"filter": WIDE}, explained | {"group_by": "colour"})
    add(f"POST {c}/search/batch", {"vectors": [NEAR], "explain": True})
    add("GET /v1/jobs")
    for method in ["GET", "DELETE"]:
        add(method + " /v1/jobs/{id}", id="OWN_JOB")
        add(method + " /v1/jobs/{id}", id="THEIR_JOB", status=MISSING)


def native_grpc():
    def call(method, *bodies, status=OK):
        add(
            f"/truenear.v1.Truenear/{method}",
            *({"collection": "docs"} | one for one in bodies or [{}]),
            status=status,
        )

    service, ids, wide = "/truenear.v1.Truenear/", {"ids": {"ints": IDS}}, {"filter": json.dumps(WIDE)}
    add_each("/grpc.health.v1.Health/", "Check, Watch", OK)
    for version in ["v1", "v1alpha"]:
        # Field 7 asks for the list of services.
        add(f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo", b"\x3a\x01*")
    add_each(service, "ListCollections, ListAliases, ListJobs", OK)
    add(service + "ListDevices", status=FORBIDDEN)
    add_each(service, "GetCluster, UpdateNode", FORBIDDEN)
    add(service + "GetAlias", {"alias": "current"})
    add(service + "GetAlias", {"alias": "hidden"}, status=FORBIDDEN)
    add(service + "DeleteAlias", {"alias": "current"}, status=FORBIDDEN)
    call("SetAlias", {"alias": "new"}, status=FORBIDDEN)
    call("GetCollection")
    call("CreateCollection", {"dimension": 2, "metric": "METRIC_L2"}, status=FORBIDDEN)
    call("CreateIndex", {"kind": "ivf", "lists": 20}, status=FORBIDDEN)
    for method in [
        "UpdateCollection",
        "DeleteCollection",
        "Compact",
        "DeleteIndex",
        "SaveSnapshot",
        "RestoreSnapshot",
    ]:
        call(method, status=FORBIDDEN)

    def points(n, **more):
        return {"points": [{"id": {"int": n}, "vector": NEAR} | more]}

    for method in ["Upsert", "UpsertStream"]:
        call(method, points(2), points(100))
        call(
            method,
            points(100, payload=json.dumps(THEIRS)),
            points(2) | {"collection": "secret"},
            status=FORBIDDEN,
        )
    call("UpdateVectors", points(2))
    call("UpdateVectors", points(1), status=MISSING)
    for chosen in [ids, wide, {"all": True}]:
        call("DeletePoints", chosen)
        call("EditPayload", chosen | {"set": '{"n":0}'})
        call("EditPayload", chosen | {"set": json.dumps(THEIRS)}, status=FORBIDDEN)
    call("GetPoints", ids, ids | {"packed": True})
    call("GetValues", ids | {"key": "colour"})
    call("Count", {}, wide)
    call("Scroll", {"limit": 2}, wide)
    call("Search", {"vector": NEAR}, {"vector": NEAR} | wide)
    hybrid = {"vector": NEAR, "sparse": WORDS, "text": "a b", "text_key": "tenant"}
    call("Search", hybrid, hybrid | {"group_by": "tenant"})
    call("SearchBatch", {"requests": [hybrid]})
    call("Facet", {"key": "tenant"}, {"key": "colour"} | wide)
    call("Upsert", points(100) | {"replace": json.dumps(WIDE)})
    call("AddField", {"name": "new", "sparse": {}}, status=FORBIDDEN)
    call("UpdateField", {"name": "words"}, status=FORBIDDEN)
    call("RemoveField", {"name": "words"}, status=FORBIDDEN)
    call("ListPayloadIndexes")
    call("CreatePayloadIndex", {"index": {"key": "n", "kind": "integer"}}, status=FORBIDDEN)
    call("DeletePayloadIndex", {"key": "colour"}, status=FORBIDDEN)
    call("Search", {"like": ids}, status=MISSING)
    call("SearchBatch", {"searches": [{"vector": NEAR}, {"like": ids}]})
    call("Pool", {"bags": [ids | {"missing": "MISSING_SKIP"}]})
    call("Pool", {"bags": [ids]}, status=MISSING)
    # These need a card and the Unix socket. The Python client's test_device.py checks their scope.
    call("OpenDeviceSession", status=BAD)
    call("SearchDevice", status=BAD)
    call("Map")
    call("FindDuplicates", {"threshold": 9})
    add(service + "GetPairs", {"id": "OWN_JOB"}, status=BAD)
    add(service + "GetPairs", {"id": "THEIR_JOB"}, status=MISSING)
    call("Search", {"vector": NEAR, "filter": json.dumps(WIDE), "explain": True})
    for method in ["GetJob", "CancelJob"]:
        add(service + method, {"id": "OWN_JOB"})
        add(service + method, {"id": "THEIR_JOB"}, status=MISSING)


def qdrant_rest():
    c = "/collections/{name}"
    add_each("", "GET /, GET /livez, GET /collections, GET /aliases", OK)
    for route in ["", "/exists", "/aliases"]:
        add(f"GET {c}{route}")
        add(f"GET {c}{route}", name="secret", status=FORBIDDEN)
    add_each(c, "PUT , PATCH , DELETE , DELETE /index/{item}", FORBIDDEN, {})
    add(f"PUT {c}/index", {"field_name": "n", "field_schema": "integer"}, status=FORBIDDEN)
    add(
        f"POST {c}",
        {"actions": [{"delete_alias": {"alias_name": "current"}}]},
        name="aliases",
        status=FORBIDDEN,
    )
    add(f"POST {c}/cluster", status=BAD)
    for owner in ["", c]:
        add_each(owner + "/snapshots", "GET , POST , GET /{item}, DELETE /{item}", FORBIDDEN)
    add_each(c + "/snapshots/", "PUT recover, POST upload", FORBIDDEN, {"location": "file:///x"})
    add_each(c + "/shards", "GET , PUT , POST /delete", FORBIDDEN, {"shard_key": "a"})
    for method in ["GET", "PUT", "POST", "DELETE"]:
        add(f"{method} {c}/shards/{{*rest}}", status=BAD)
        add(f"{method} /cluster/{{*rest}}", status=BAD)
    add_each("", "GET /quotas, PUT /quotas", BAD)
    add_each("", "GET /telemetry, DELETE /issues", FORBIDDEN)
    add("GET /issues")
    add(f"GET {c}/optimizations")
    add(f"PUT {c}/vectors/{{item}}", {"sparse": {}}, item="new", status=FORBIDDEN)
    add(f"DELETE {c}/vectors/{{item}}", item="words", status=FORBIDDEN)
    discovery = {"target": NEAR, "context": [{"positive": 2, "negative": 4}], "limit": 9}
    add(f"POST {c}/points/discover", discovery, discovery | {"target": None})
    add(f"POST {c}/points/discover", discovery | {"target": 1}, status=MISSING)
    add(f"POST {c}/points/discover/batch", {"searches": [discovery]})
    for form in "pairs", "offsets":
        matrices = [{"sample": 99} | more for more in [{}, {"filter": WIDE}, {"using": "words"}]]
        add(f"POST {c}/points/search/matrix/{form}", *matrices)

    p, own, both = c + "/points", {"points": [2]}, {"points": [{"id": n, "vector": NEAR} for n in (1, 2)]}
    add(f"PUT {p}", {"points": [{"id": 100, "vector": NEAR}]}, both | {"update_mode": "update_only"})
    add(f"PUT {p}", {"points": [{"id": 2, "vector": NEAR, "payload": THEIRS}]}, status=FORBIDDEN)
    add(f"POST {p}/delete", {"points": IDS}, {"filter": WIDE}, {"filter": {}})
    add(f"PUT {p}/vectors", {"points": [{"id": 2, "vector": NEAR}]})
    add(f"PUT {p}/vectors", both, both | {"update_filter": {"must_not": [WIDE]}}, status=MISSING)
    for route, edit, status in [
        (f"POST {p}/payload", {"payload": {"n": 0}}, OK),
        (f"POST {p}/payload", {"payload": THEIRS}, FORBIDDEN),
        (f"POST {p}/payload", {"payload": {"x": 1}, "key": "tenant"}, FORBIDDEN),
        (f"PUT {p}/payload", {"payload": {"tenant": "a"}}, OK),
        (f"PUT {p}/payload", {"payload": {"n": 0}}, FORBIDDEN),
        (f"POST {p}/payload/delete", {"keys": ["n"]}, OK),
        (f"POST {p}/payload/delete", {"keys": ["tenant"]}, FORBIDDEN),
        (f"POST {p}/payload/clear", {}, FORBIDDEN),
        (f"POST {p}/vectors/delete", {"vector": ["words"]}, OK),
    ]:
        add(route, own | edit, {"filter": WIDE} | edit, status=status)
        add(route, {"points": [1]} | edit, status=MISSING)
    updates = [
        {"upsert": {"points": [{"id": 100, "vector": NEAR}]}},
        {"set_payload": {"payload": {"n": 0}, "filter": {}}},
    ]
    add(f"POST {p}/batch", {"operations": [*updates, {"delete": {"filter": WIDE}}]})

    add(f"POST {p}", {"ids": IDS, "with_vector": True}, {"ids": ["1"]})
    add(f"GET {p}/{{item}}", item="2")
    add(f"GET {p}/{{item}}", item="1", status=MISSING)
    for word in OPERATIONS:
        add(f"GET {p}/{word}", status=MISSING)
    add(f"POST {p}/scroll", {"limit": 2}, {"offset": 3, "limit": 1}, {"filter": WIDE}, {"order_by": "n"})
    add(f"POST {p}/count", {}, {"filter": WIDE}, {"filter": {"must": [{"has_id": ["1"]}]}})
    add(f"POST {c}/facet", {"key": "colour"}, {"key": "tenant"}, {"key": "colour", "filter": WIDE})
    dense, sparse, people = {"query": NEAR}, {"query": WORDS, "using": "words"}, {"collection": "people"}
    queries = [
        {},
        dense,
        sparse,
        sparse | {"filter": WIDE},
        {"query": 2},
        {"query": 2, "lookup_from": people},
    ]
    queries += [
        {"query": {"order_by": "n"}},
        {"query": {"nearest": NEAR, "mmr": {}}},
        dense | {"prefetch": sparse},
    ]
    queries += [
        {"query": {"fusion": how}, "prefetch": [dense, sparse | {"filter": WIDE}]} for how in ("rrf", "dbsf")
    ]
    queries += [{"query": {"formula": {"sum": ["$score", WIDE]}}, "prefetch": dense}]
    queries += [{"query": {"sample": "random"}, "filter": {"must": [{"has_id": [1, 2, 3]}]}}]
    text, everyone = {"query": {"text": "red b"}, "using": "colour"}, {"params": {"idf": {"corpus": {}}}}
    queries += [text, text | everyone, sparse | everyone, sparse | {"params": {"idf": {"corpus": WIDE}}}]
    queries += [{"query": {"fusion": "dbsf"}, "prefetch": [text, dense]}, text | {"prefetch": dense}]
    queries += [dense | {"filter": {"must": [{"key": "colour", "match": {"text_any": "red b"}}]}}]
    for strategy in ["average_vector", "best_score", "sum_scores"]:
        examples = {"query": {"recommend": {"positive": [2], "negative": [4], "strategy": strategy}}}
        queries += [examples, examples | {"using": "words"}]
    add(f"POST {p}/query", *queries)
    add(
        f"POST {p}/query",
        {"query": 1},
        {"query": 1, "lookup_from": people},
        {"query": "bare"},
        status=MISSING,
    )
    add(f"POST {p}/query", {"query": 1, "lookup_from": {"collection": "secret"}}, status=FORBIDDEN)
    add(f"POST {p}/query/batch", {"searches": queries})
    groups = {"group_by": "person", "group_size": 1, "limit": 5, "with_lookup": "people"}
    for word, body in [("query", dense), ("search", {"vector": NEAR}), ("recommend", {"positive": [2]})]:
        add(f"POST {p}/{word}", body | {"limit": 9})
        add(f"POST {p}/{word}/batch", {"searches": [body | {"limit": 9}]})
        add(f"POST {p}/{word}/groups", body | groups)
        add(f"POST {p}/{word}/groups", body | groups | {"with_lookup": "secret"}, status=FORBIDDEN)


def qdrant_grpc():
    def call(method, *bodies, status=OK):
        add(
            f"/qdrant.{method}", *({"collection_name": "docs"} | one for one in bodies or [{}]), status=status
        )

    add_each("/qdrant.", "Qdrant/HealthCheck, Collections/List, Collections/ListAliases", OK)
    for method in ["Get", "CollectionExists", "ListCollectionAliases"]:
        call(f"Collections/{method}")
        call(f"Collections/{method}", {"collection_name": "secret"}, status=FORBIDDEN)
    for method in ["Create", "Update", "Delete"]:
        call(f"Collections/{method}", status=FORBIDDEN)
    add(
        "/qdrant.Collections/UpdateAliases",
        {"actions": [{"delete_alias": {"alias_name": "current"}}]},
        status=FORBIDDEN,
    )
    call("Points/CreateFieldIndex", {"field_name": "n", "field_type": "FieldTypeInteger"}, status=FORBIDDEN)
    call("Points/DeleteFieldIndex", {"field_name": "colour"}, status=FORBIDDEN)
    call("Points/CreateVectorName", {"vector_name": "new", "sparse_config": {}}, status=FORBIDDEN)
    call("Points/DeleteVectorName", {"vector_name": "words"}, status=FORBIDDEN)
    call("Collections/CollectionClusterInfo", status=FORBIDDEN)
    add_each("/qdrant.Collections/", "UpdateCollectionClusterSetup", UNIMPLEMENTED)
    for method in ["CreateShardKey", "DeleteShardKey"]:
        call(f"Collections/{method}", {"request": {"shard_key": {"keyword": "a"}}}, status=FORBIDDEN)
    for method in ["Collections/ListShardKeys", "Snapshots/Create", "Snapshots/List", "Snapshots/Delete"]:
        call(method, status=FORBIDDEN)
    add_each("/qdrant.Snapshots/", "CreateFull, ListFull, DeleteFull", FORBIDDEN)

    def ids(*numbers):
        return [{"num": number} for number in numbers]

    def points(number):
        return {"points": [{"id": {"num": number}, "vectors": {"vector": {"dense": {"data": NEAR}}}}]}

    call("Points/Upsert", points(2), points(100))
    call("Points/UpdateVectors", points(2))
    call("Points/UpdateVectors", points(1), status=MISSING)
    call("Points/Delete", {"points": {"points": {"ids": ids(*IDS)}}}, {"points": {"filter": {}}})
    call(
        "Points/UpdateBatch",
        {"operations": [{"upsert": points(100)}, {"delete_points": {"points": {"filter": {}}}}]},
    )
    for method, member, edit, status in [
        ("SetPayload", "points_selector", {"payload": {"n": {"integer_value": 0}}}, OK),
        ("OverwritePayload", "points_selector", {"payload": {"tenant": {"string_value": "a"}}}, OK),
        ("OverwritePayload", "points_selector", {"payload": {"tenant": {"string_value": "b"}}}, FORBIDDEN),
        ("DeletePayload", "points_selector", {"keys": ["n"]}, OK),
        ("ClearPayload", "points", {}, FORBIDDEN),
        ("DeleteVectors", "points_selector", {"vectors": {"names": ["words"]}}, OK),
    ]:
        call(f"Points/{method}", edit | {member: {"filter": {}}}, status=status)
        call(f"Points/{method}", edit | {member: {"points": {"ids": ids(1)}}}, status=MISSING)
    call("Points/Get", {"ids": ids(*IDS)})
    call("Points/Scroll", {"limit": 2})
    call("Points/Count")
    call("Points/Facet", {"key": "colour"})
    call("Points/Query", {"query": {"nearest": {"sparse": WORDS}}, "using": "words"})
    call("Points/Query", {"query": {"nearest": {"id": {"num": 1}}}}, status=MISSING)
    discovery = {"target": {"single": {"id": ids(2)[0]}}, "limit": 9}
    call("Points/Discover", discovery)
    call("Points/DiscoverBatch", {"discover_points": [discovery]})
    call("Points/SearchMatrixPairs", {"sample": 99})
    call("Points/SearchMatrixOffsets", {"sample": 99})
    groups = {"group_by": "person", "group_size": 1, "with_lookup": {"collection": "people"}}
    nearest = {"query": {"nearest": {"dense": {"data": NEAR}}}}
    for word, body in [("Query", nearest), ("Search", {"vector": NEAR}), ("Recommend", {"positive": ids(2)})]:
        body = body | {"limit": 9}
        call(f"Points/{word}", body)
        call(f"Points/{word}Batch", {f"{word.lower()}_points": [body]})
        call(f"Points/{word}Groups", body | groups)


native_rest()
native_grpc()
qdrant_rest()
qdrant_grpc()
