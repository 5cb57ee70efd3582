"""qdrant-client, unchanged, over REST and over gRPC."""

import contextlib
import math
import uuid
import warnings
from urllib.parse import quote

import grpc
import numpy as np
import pytest
from qdrant_client import grpc as pb
from qdrant_client import models as m
from qdrant_client.http.exceptions import UnexpectedResponse

GRPC_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    409: grpc.StatusCode.ALREADY_EXISTS,
    422: grpc.StatusCode.INVALID_ARGUMENT,
    "call": grpc.StatusCode.UNIMPLEMENTED,
}
PLANE = m.VectorParams(size=2, distance="Dot")


@contextlib.contextmanager
def refused(status, words):
    with pytest.raises((UnexpectedResponse, grpc.RpcError)) as caught:
        yield
    error = caught.value
    if isinstance(error, UnexpectedResponse):
        assert error.status_code == (400 if status == "call" else status), error.content
        assert words in error.structured()["status"]["error"]
    else:
        assert error.code() == GRPC_CODES[status], error
        assert words in error.details()


def ids(points):
    return [point.id for point in getattr(points, "points", points)]


def matching(key, value):
    return m.Filter(must=[m.FieldCondition(key=key, match=m.MatchValue(value=value))])


@pytest.fixture
def line(client, name):
    """Points 1 to 6 at (id, 1), in the groups 0, 1 and 2."""
    client.create_collection(name, PLANE)
    client.upsert(
        name, [m.PointStruct(id=n, vector=[n, 1], payload={"n": n, "group": n % 3}) for n in range(1, 7)]
    )
    return name


def test_the_handshake_gives_a_version_that_the_client_accepts(server, transport):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert server.client(transport).info().version == "1.20.0"


def test_collections_come_and_go(client, name):
    assert not client.collection_exists(name)
    assert client.create_collection(name, PLANE)
    assert client.collection_exists(name)
    assert name in [found.name for found in client.get_collections().collections]
    with refused(409, "already exists!"):
        client.create_collection(name, PLANE)
    assert client.delete_collection(name)
    assert not client.delete_collection(name)
    with refused(404, "doesn't exist"):
        client.count(name)


def test_tuning_is_echoed_and_outlives_a_restart(start_server, transport):
    scalar = m.ScalarQuantization(scalar=m.ScalarQuantizationConfig(type="int8", quantile=0.75))
    vectors = {
        "": m.VectorParams(size=3, distance="Manhattan", hnsw_config=m.HnswConfigDiff(m=8)),
        "half": m.VectorParams(size=2, distance="Cosine", datatype="float16"),
    }
    with start_server() as server:
        client = server.client(transport)
        client.create_collection(
            "tuned",
            vectors,
            sparse_vectors_config={"bm25": m.SparseVectorParams(modifier="idf")},
            hnsw_config=m.HnswConfigDiff(m=0, payload_m=16),
            quantization_config=m.BinaryQuantization(binary=m.BinaryQuantizationConfig()),
            shard_number=2,
            metadata={"owner": "ada"},
        )
        client.update_collection(
            "tuned",
            optimizers_config=m.OptimizersConfigDiff(indexing_threshold=0, max_optimization_threads="auto"),
            hnsw_config=m.HnswConfigDiff(ef_construct=64),
            quantization_config=scalar,
        )
        client.upsert(
            "tuned", [m.PointStruct(id=n, vector={}, payload={"user": "a"} if n else {}) for n in range(3)]
        )
        for _ in range(2):
            client.create_payload_index("tuned", "user", m.KeywordIndexParams(type="keyword", is_tenant=True))
        client.create_payload_index("tuned", "at", "datetime")
        client.create_payload_index("tuned", "gone", "text")
        client.delete_payload_index("tuned", "gone")

    with start_server() as server:
        client = server.client(transport)
        info = client.get_collection("tuned")
        config = info.config
        assert (info.status, info.points_count, config.params.shard_number) == ("green", 3, 1)
        assert config.params.vectors == vectors
        assert config.params.sparse_vectors["bm25"].modifier == "idf"
        assert (config.hnsw_config.m, config.hnsw_config.payload_m, config.hnsw_config.ef_construct) == (
            0,
            16,
            64,
        )
        assert config.optimizer_config.indexing_threshold == 0
        assert (config.quantization_config, config.metadata) == (scalar, {"owner": "ada"})
        indexes = {key: (index.data_type, index.points) for key, index in info.payload_schema.items()}
        assert indexes == {"user": ("keyword", 2), "at": ("datetime", 0)}
        assert info.payload_schema["user"].params.is_tenant
        client.update_collection("tuned", quantization_config=m.Disabled.DISABLED)
        assert client.get_collection("tuned").config.quantization_config is None


def test_upload_collection_is_searched_exactly(client, name):
    vectors = np.random.default_rng(1).standard_normal((700, 24)).astype(np.float32)
    client.create_collection(name, m.VectorParams(size=24, distance="Euclid"))
    assert client.get_collection(name).config.params.vectors.size == 24
    client.upload_collection(name, vectors, payload=({"row": row} for row in range(700)), ids=range(700))
    assert client.count(name).count == 700

    distances = np.linalg.norm(vectors - vectors[5], axis=1)
    hits = client.query_points(name, vectors[5], limit=20).points
    assert ids(hits) == [hit.payload["row"] for hit in hits] == np.argsort(distances)[:20].tolist()
    assert [hit.score for hit in hits] == pytest.approx(np.sort(distances)[:20], rel=1e-5)


def test_a_columnar_batch_is_stored_and_a_cosine_vector_reads_back_normalised(client, name):
    client.create_collection(name, m.VectorParams(size=2, distance="Cosine"))
    done = client.upsert(
        name, m.Batch(ids=[1, 2], vectors=[[3, 4], [0, 0]], payloads=[{"a": 1}, {}]), wait=False
    )
    assert done.status == "acknowledged"
    points = client.retrieve(name, [2, 9, 1], with_vectors=True)
    assert [(point.id, point.payload) for point in points] == [(2, {}), (1, {"a": 1})]
    assert [point.vector for point in points] == [[0, 0], pytest.approx([0.6, 0.8])]
    assert [hit.score for hit in client.query_points(name, [0.0, 0.0]).points] == [0, 0]
    assert client.query_points(name, [1.0, 0.0]).points[0].version == done.operation_id


def test_any_spelling_of_a_uuid_names_one_point(client, line):
    key = uuid.uuid4()
    client.upsert(line, [m.PointStruct(id=key.hex.upper(), vector=[0, 0])])
    assert ids(client.retrieve(line, [str(key)])) == [str(key)]
    assert ids(client.scroll(line, m.Filter(must=[m.HasIdCondition(has_id=[key.hex])]))[0]) == [str(key)]
    assert ids(client.scroll(line, offset=key.hex.upper())[0]) == [str(key)]
    with refused(400, "not a point id"):
        client.retrieve(line, ["1"])


MD5 = "0123456789abcdef0123456789abcdef"
UPPER = str(uuid.UUID(MD5)).upper()


@pytest.mark.parametrize(
    "key", [MD5, UPPER, f"{{{UPPER}}}", f"urn:uuid:{UPPER}", "a b/é", "scroll", "8", "007"]
)
def test_an_id_that_was_written_natively_names_its_point_everywhere(client, http, name, key):
    twin = str(uuid.UUID(MD5))
    client.create_collection(name, PLANE)
    points = [{"id": it, "vector": [n, 1], "payload": {"of": it}} for n, it in enumerate([7, twin, key])]
    http.put(f"/v1/collections/{name}/points", json={"points": points}).raise_for_status()
    only = m.Filter(must=[m.Filter(should=[m.HasIdCondition(has_id=[key])])])

    assert key in ids(client.scroll(name)[0])
    assert ids(client.retrieve(name, [key])) == ids(client.scroll(name, only)[0]) == [key]
    assert ids(client.scroll(name, offset=key, limit=1)[0]) == [key]
    assert http.get(f"/collections/{name}/points/{quote(key, safe='')}").json()["result"]["id"] == key
    assert client.count(name, only).count == 1
    assert [hit.value for hit in client.facet(name, "of", only).hits] == [key]
    recommend = m.RecommendQuery(recommend=m.RecommendInput(positive=[key]))
    assert ids(client.query_points(name, key)) == ids(client.query_points(name, recommend)) == [twin, 7]
    [found] = client.query_batch_points(
        name, [m.QueryRequest(prefetch=m.Prefetch(filter=only), query=[1, 0])]
    )
    assert ids(found) == [key]
    groups = client.query_points_groups(name, "of", [1.0, 0.0], with_lookup=name).groups
    assert [group.lookup.id for group in groups] == [key, twin, 7]
    client.create_collection(f"{name}-other", PLANE)
    client.upsert(f"{name}-other", [m.PointStruct(id=1, vector=[1, 0])])
    [hit] = client.query_points(f"{name}-other", key, lookup_from=m.LookupLocation(collection=name)).points
    assert hit.score == 2

    client.upsert(name, [m.PointStruct(id=key, vector=[5, 5], payload={"a": 1, "b": 2})], update_filter=only)
    client.set_payload(name, {"c": 3}, [key])
    client.update_vectors(name, [m.PointVectors(id=key, vector=[6, 6])])
    unset = m.DeletePayloadOperation(delete_payload=m.DeletePayload(keys=["a"], points=[key]))
    client.batch_update_points(name, [unset])
    [point] = client.retrieve(name, [key], with_vectors=True)
    assert (point.vector, point.payload, client.count(name).count) == ([6, 6], {"b": 2, "c": 3}, 3)
    client.delete(name, [key])
    assert ids(client.scroll(name)[0]) == [7, twin]


def test_a_new_string_is_an_id_as_it_stands(client, line):
    client.upsert(line, [m.PointStruct(id=key, vector=[0, 0]) for key in ["001", "word"]])
    assert ids(client.retrieve(line, [1, "001", "word", "absent"])) == [1, "001", "word"]
    with refused(400, "the integer 1 is"):
        client.delete(line, ["1"])


def test_a_scroll_goes_on_from_an_offset_whose_point_was_deleted(client, http, name):
    keys = ["A" * 32, "B" * 32, "C" * 32]
    client.create_collection(name, PLANE)
    http.put(
        f"/v1/collections/{name}/points", json={"points": [{"id": key} for key in keys]}
    ).raise_for_status()
    _, offset = client.scroll(name, limit=1)
    client.delete(name, [keys[1]])
    assert ids(client.scroll(name, offset=offset)[0]) == keys[2:]


def test_a_lone_server_has_no_cluster_and_one_active_shard(start_server, transport):
    with start_server() as server:
        client = server.client(transport)
        client.create_collection("c", PLANE)
        client.upsert("c", [m.PointStruct(id=1, vector=[1.0, 0.0])])
        assert client.cluster_status().status == "disabled"
        info = client.collection_cluster_info("c")
        assert (info.shard_count, info.remote_shards, info.shard_transfers) == (1, [], [])
        assert [(it.shard_id, it.points_count, it.state) for it in info.local_shards] == [(0, 1, "Active")]


def test_copies_and_shards_are_reported_as_they_are(start_server, transport, tmp_path):
    def described(client):
        info = client.get_collection("c")
        params = info.config.params
        assert (params.shard_number, params.replication_factor, params.write_consistency_factor) == (1, 1, 1)
        return [warning.message.split("`")[1] for warning in info.warnings or []]

    logged = "`replication_factor` is 1, not the 3"
    with start_server() as server:
        client = server.client(transport)
        client.create_collection("c", PLANE, replication_factor=3, shard_number=1)
        assert described(client) == ["replication_factor"]
        client.update_collection("c", collection_params=m.CollectionParamsDiff(write_consistency_factor=2))
        assert described(client) == ["replication_factor", "write_consistency_factor"]
        assert logged in (tmp_path / "log").read_text()
    with start_server() as server:
        assert logged in (tmp_path / "log").read_text()
        client = server.client(transport)
        single = m.CollectionParamsDiff(replication_factor=1, write_consistency_factor=1)
        client.update_collection("c", collection_params=single)
        assert described(client) == []


def test_times_are_filtered_and_ordered_in_any_iso_form(client, name):
    times = ["2024-05-01T03:00Z", "20240501T0330+01", "2024-05-01 02:45:00,5", "2023-12-31T23:00-0030"]
    client.create_collection(name, PLANE)
    client.upsert(name, [m.PointStruct(id=n, vector={}, payload={"at": at}) for n, at in enumerate(times)])
    recent = m.Filter(must=[m.FieldCondition(key="at", range=m.DatetimeRange(gte="2024-01-01T00:00:00Z"))])
    assert ids(client.scroll(name, recent, order_by="at")[0]) == [1, 2, 0]


def test_a_limit_past_any_bound_gives_all_the_matches(client, line):
    assert ids(client.query_points(line, [1.0, 0.0], limit=999_999_999)) == [6, 5, 4, 3, 2, 1]
    assert client.scroll(line, limit=999_999_999) == (client.retrieve(line, range(1, 7)), None)


def test_a_stored_point_is_a_query_here_or_from_another_collection(client, line):
    assert ids(client.query_points(line, 6, limit=2)) == [5, 4]
    other = f"{line}-other"
    client.create_collection(other, {"v": PLANE})
    client.upsert(other, [m.PointStruct(id=1, vector={"v": [-1, 0]})])
    assert ids(
        client.query_points(line, 1, lookup_from=m.LookupLocation(collection=other, vector="v"), limit=2)
    ) == [1, 2]
    with refused(404, "99"):
        client.query_points(line, 99)


def test_groups_bring_the_points_that_their_ids_name(client, line):
    found = client.query_points_groups(
        line, "group", [1.0, 0.0], limit=2, group_size=5, with_lookup=line
    ).groups
    assert [(group.id, ids(group.hits)) for group in found] == [(0, [6, 3]), (2, [5, 2])]
    assert [group.lookup and group.lookup.payload for group in found] == [None, {"n": 2, "group": 2}]


def test_a_batch_of_queries_is_answered_in_order(client, line):
    requests = [
        m.QueryRequest(query=[1.0, 0.0], limit=2),
        m.QueryRequest(query=[-1.0, 0.0], filter=matching("group", 0), with_payload=["n"]),
        m.QueryRequest(query=m.SampleQuery(sample="random"), limit=6),
    ]
    best, filtered, sample = client.query_batch_points(line, requests)
    assert (ids(best), sorted(ids(sample))) == ([6, 5], [1, 2, 3, 4, 5, 6])
    assert [hit.payload for hit in filtered.points] == [{"n": 3}, {"n": 6}]


def test_a_batch_of_updates_is_applied_in_order(client, line):
    operations = [
        m.UpsertOperation(upsert=m.PointsList(points=[m.PointStruct(id=7, vector=[7, 1], payload={"x": 1})])),
        m.SetPayloadOperation(set_payload=m.SetPayload(payload={"y": 2}, points=[7])),
        m.DeletePayloadOperation(delete_payload=m.DeletePayload(keys=["x"], points=[7])),
        m.UpdateVectorsOperation(
            update_vectors=m.UpdateVectors(points=[m.PointVectors(id=7, vector=[8, 8])])
        ),
        m.OverwritePayloadOperation(overwrite_payload=m.SetPayload(payload={"z": 3}, points=[1])),
        m.DeleteVectorsOperation(delete_vectors=m.DeleteVectors(points=[1], vector=[""])),
        m.ClearPayloadOperation(clear_payload=m.PointIdsList(points=[2])),
        m.DeleteOperation(delete=m.PointIdsList(points=[3, 4, 5, 6])),
    ]
    assert [done.status for done in client.batch_update_points(line, operations)] == ["completed"] * 8
    left = [(point.id, point.payload, point.vector) for point in client.scroll(line, with_vectors=True)[0]]
    assert left == [(1, {"z": 3}, {}), (2, {}, [2, 1]), (7, {"y": 2}, [8, 8])]
    client.delete(line, m.Filter())
    assert client.count(line).count == 0


def test_aliases_change_together_or_not_at_all(client, line):
    def create(alias, collection):
        return m.CreateAliasOperation(
            create_alias=m.CreateAlias(alias_name=alias, collection_name=collection)
        )

    first, second = f"{line}-1", f"{line}-2"
    rename = m.RenameAliasOperation(rename_alias=m.RenameAlias(old_alias_name=first, new_alias_name=second))
    delete = m.DeleteAliasOperation(delete_alias=m.DeleteAlias(alias_name=second))
    client.update_collection_aliases([create(first, line), rename])
    with refused(404, "nowhere"):
        client.update_collection_aliases([delete, create(first, "nowhere")])
    expected = m.AliasDescription(alias_name=second, collection_name=line)
    assert client.get_collection_aliases(line).aliases == [expected]
    assert expected in client.get_aliases().aliases
    assert client.count(second).count == 6
    with refused(400, "alias with this name"):
        client.create_collection(second, PLANE)
    client.update_collection_aliases([delete])
    assert client.get_collection_aliases(line).aliases == []


def test_bad_requests_are_refused_and_change_nothing(client, line):
    with refused(400, "expects 2"):
        client.upsert(line, [m.PointStruct(id=1, vector=[0, 0]), m.PointStruct(id=9, vector=[1])], wait=False)
    with refused(400, "expects 2"):
        client.query_points(line, [1.0])
    with refused(400, "`colour`"):
        client.query_points(line, [1.0, 0.0], using="colour")
    with refused(422, "limit"):
        client.query_points(line, [1.0, 0.0], limit=0)
    with refused(404, "99"):
        client.set_payload(line, {"n": 0}, [1, 99])
    assert [
        (point.payload["n"], point.vector) for point in client.retrieve(line, [1], with_vectors=True)
    ] == [(1, [1, 1])]


def test_other_models_than_bm25_are_refused(server, transport, line):
    client = server.client(transport, cloud_inference=True)
    document = m.Document(text="a", model="b")
    with refused(400, "inference"):
        client.query_points(line, document)
    with refused(400, "inference"):
        client.upsert(line, [m.PointStruct(id=1, vector=document)])


@pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")
def test_the_key_is_asked_for(start_server, transport):
    key = "a-key-for-this-test-only"
    with start_server(f"--api-key={key}") as server:
        assert server.client(transport, api_key=key).get_collections().collections == []
        with refused(401, "key"):
            server.client(transport).get_collections()


def test_both_protocols_see_the_same_collections(client, http, name):
    native = f"/v1/collections/{name}"
    http.put(native, json={"dimension": 2, "metric": "l2"}).raise_for_status()
    points = [{"id": key, "vector": [3, 4]} for key in ["Not a UUID", "nor this"]]
    http.put(f"{native}/points", json={"points": points}).raise_for_status()
    assert client.get_collection(name).config.params.vectors == m.VectorParams(size=2, distance="Euclid")
    client.upsert(name, [m.PointStruct(id=1, vector=[0, 1], payload={"from": "qdrant"})])

    hits = http.post(f"{native}/search", json={"vector": [0, 0], "k": 1}).json()["hits"]
    assert hits == [{"id": 1, "score": 1, "payload": {"from": "qdrant"}}]
    page, offset = client.scroll(name, limit=2)
    assert ids(page) + ids(client.scroll(name, offset=offset)[0]) == [1, "Not a UUID", "nor this"]


def test_the_older_rest_routes_are_queries_by_other_names(http, line):
    def post(route, **body):
        return http.post(f"/collections/{line}/points/{route}", json=body).raise_for_status().json()["result"]

    def listed(hits):
        return [hit["id"] for hit in hits]

    search = {"vector": {"name": "", "vector": [1, 0]}, "limit": 2, "offset": 1}
    recommend = {"positive": [1], "negative": [[4, 0]], "limit": 2}
    assert [(hit["id"], hit["score"]) for hit in post("search", **search)] == [(5, 5), (4, 4)]
    assert [(hit["id"], hit["score"]) for hit in post("recommend", **recommend)] == [(2, -2), (3, -4)]
    assert [listed(hits) for hits in post("search/batch", searches=[search])] == [[5, 4]]
    assert [listed(hits) for hits in post("recommend/batch", searches=[recommend])] == [[2, 3]]
    for route, body, best in [("search", {"vector": [1, 0]}, [6, 3]), ("recommend", recommend, [2, 5])]:
        groups = post(f"{route}/groups", **(body | {"group_by": "group", "group_size": 2, "limit": 1}))[
            "groups"
        ]
        assert [listed(group["hits"]) for group in groups] == [best]

    point = http.get(f"/collections/{line}/points/2").json()
    assert (point["status"], point["result"]) == (
        "ok",
        {"id": 2, "payload": {"n": 2, "group": 2}, "vector": [2, 1]},
    )
    assert http.get(f"/collections/{line}/points/99").status_code == 404
    misspelt = http.post(f"/collections/{line}/points/query", json={"fitler": {}})
    assert (misspelt.status_code, "fitler" in misspelt.json()["status"]["error"]) == (400, True)


def test_the_older_grpc_calls_and_vectors_work_compressed(server, line):
    client = server.client("grpc", grpc_compression=grpc.Compression.Gzip)
    points = client.grpc_points
    old = pb.PointStruct(id=pb.PointId(num=7), vectors=pb.Vectors(vector=pb.Vector(data=[7, 1])))
    points.Upsert(pb.UpsertPoints(collection_name=line, points=[old] * 100))

    asked = pb.GetPoints(collection_name=line, ids=[old.id], with_vectors=pb.WithVectorsSelector(enable=True))
    assert points.Get(asked).result[0].vectors.vector.data == [7, 1]

    def listed(hits):
        return [hit.id.num for hit in hits]

    search = {"collection_name": line, "vector": [1, 0], "limit": 2}
    recommend = {"collection_name": line, "positive": [pb.PointId(num=7)], "limit": 2}
    for method, request, best in [("Search", search, [7, 6]), ("Recommend", recommend, [6, 5])]:
        single = getattr(pb, f"{method}Points")(**request)
        batch = getattr(pb, f"{method}BatchPoints")(
            collection_name=line, **{f"{method.lower()}_points": [single]}
        )
        grouped = getattr(pb, f"{method}PointGroups")(**request, group_by="group", group_size=1)
        assert listed(getattr(points, method)(single).result) == best
        assert listed(getattr(points, f"{method}Batch")(batch).result[0].result) == best
        groups = getattr(points, f"{method}Groups")(grouped).result.groups
        assert [listed(group.hits) for group in groups] == [[6], [5]]


def test_a_message_past_the_usual_grpc_limit_is_taken(client, name):
    client.create_collection(name, PLANE)
    payload = {"text": "x" * 900_000}
    client.upsert(name, [m.PointStruct(id=n, vector=[math.pi, n], payload=payload) for n in range(6)])
    assert client.retrieve(name, [5])[0].payload == payload


def test_a_vector_may_be_named_after_its_model(client, name):
    client.create_collection(name, {"BAAI/bge": PLANE})
    client.upsert(name, [m.PointStruct(id=1, vector={"BAAI/bge": [0, 1]})])
    assert ids(client.query_points(name, [0, 1], using="BAAI/bge")) == [1]


def test_what_could_not_be_echoed_is_refused_and_changes_nothing(client, http, line):
    deep = 1
    for _ in range(100):
        deep = {"x": deep}
    before, path = client.get_collection(line), f"/collections/{line}"
    for method, tail, body, words in [
        ("PATCH", "", {"hnsw_config": deep}, "nesting"),
        ("PATCH", "", {"metadata": deep}, "nesting"),
        ("PATCH", "", {"quantization_config": {"scalar": {}}}, "type"),
        ("PUT", "/index", {"field_name": "a", "field_schema": {"type": "keyword", "x": deep}}, "nesting"),
        ("POST", "/points/scroll", {"with_payload": {"include": ["a"], "exclude": ["a"]}}, "exactly one"),
    ]:
        reply = http.request(method, path + tail, json=body)
        assert reply.status_code in (400, 422), reply.text
        assert words in reply.json()["status"]["error"]
    assert client.get_collection(line) == before
