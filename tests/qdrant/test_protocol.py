"""Error texts and statuses, validation, members that are passed over, paths and probes."""

import contextlib

import httpx
import pytest
from qdrant_client import models as m
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse

PLANE = {"size": 2, "distance": "Dot"}
VALIDATION = "Validation error in JSON body: ["


@pytest.fixture
def path(http, name):
    path = f"/collections/{name}"
    http.put(path, json={"vectors": PLANE, "sparse_vectors": {"s": {}}}).raise_for_status()
    points = [{"id": n, "vector": [n, 1], "payload": {"n": n}} for n in (1, 2)]
    http.put(f"{path}/points", json={"points": points}).raise_for_status()
    return path


def result(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["result"]


def sparse_point(indices):
    return {"points": [{"id": 1, "vector": {"s": {"indices": indices, "values": [1, 2]}}}]}


@pytest.mark.parametrize(
    ("route", "body", "status", "start"),
    [
        ("GET -not", None, 404, "Not found: Collection `NAME-not` doesn't exist!"),
        ("PUT ", {"vectors": PLANE}, 409, "Wrong input: Collection `NAME` already exists!"),
        ("GET /points/9", None, 404, "Not found: Point with id 9 does not exists!"),
        ("POST /points/query", {"query": 9}, 404, "Not found: No point with id 9 found"),
        (
            "POST /points/query",
            {"query": [1]},
            400,
            "Wrong input: Vector dimension error: expected dim: 2, got 1",
        ),
        (
            "POST /points/query",
            {"query": [1], "using": "x"},
            400,
            "Wrong input: Not existing vector name error: x",
        ),
        ("POST /points/query", {"limit": "2"}, 400, "Format error in JSON body: "),
        ("POST /points/query", {"fitler": {}}, 400, "Format error in JSON body: "),
        ("POST /points/query/batch", {"searches": [{"filters": [{}]}]}, 400, "Format error in JSON body: "),
        ("POST /points/query?wait=maybe", {}, 400, "Deserialize error in query parameters: "),
        ("POST /points/query?consistency=0", {}, 400, "Wrong input: `consistency`"),
        ("POST /points/query?timeout=0", {}, 422, VALIDATION + "timeout: value 0 invalid"),
        ("POST /points/query", {"params": {"hnsw_ef": 0}}, 422, VALIDATION + "`hnsw_ef`"),
        ("PUT /points", sparse_point([1]), 422, VALIDATION),
        ("PUT /points", sparse_point([1, 1]), 422, VALIDATION),
        ("PUT -2", {"shard_number": 0}, 422, VALIDATION + "shard_number: value 0 invalid"),
        ("PUT -2", {"replication_factor": 0}, 422, VALIDATION + "replication_factor"),
        ("PUT -2", {"hnsw_config": {"ef_construct": 0}}, 422, VALIDATION + "hnsw_config.ef_construct"),
        ("PUT -2", {"sparse_vectors": {"": {}}}, 400, "Wrong input: `sparse_vectors`"),
        ("PUT -2", {"vectors": {"dimension": 2}}, 400, "Wrong input: `size`"),
        (
            "PUT -2",
            {"init_from": {"collection": "c"}},
            400,
            "Bad request: Truenear does not support `init_from`",
        ),
        ("PATCH ", {"params": {"write_consistency_factor": 0}}, 422, VALIDATION + "params.write_consistency"),
        (
            "PUT /index",
            {"field_name": "n", "field_schema": {"type": "integer", "lookup": False, "range": False}},
            422,
            VALIDATION + "lookup",
        ),
        ("DELETE ", {"points": [1]}, 400, "Format error in JSON body: "),
        ("GET /nothing", None, 404, "Not found: there is no route"),
        ("GET /nothing/", None, 404, "Not found: there is no route"),
    ],
)
def test_an_error_has_qdrants_status_and_first_words(http, path, name, route, body, status, start):
    method, tail = route.split(" ")
    reply = http.request(method, path + tail, json=body)
    error = reply.json()["status"]["error"].replace(name, "NAME")
    assert (reply.status_code, error[: len(start)]) == (status, start), error
    assert result(http.post(f"{path}/points/count")) == {"count": 2}


def test_members_that_qdrant_passes_over_are_passed_over(http, path):
    hit = {"id": 3, "vector": [3, 1], "payload": {"n": 3}, "score": 0.5, "version": 1, "shard_key": None}
    result(http.put(f"{path}/points?wait=true&trace=1", json={"points": [hit], "wait": True}))
    result(http.put(f"{path}/points/vectors", json={"points": [hit | {"vector": [4, 1], "payload": {}}]}))
    query = {"query": [1, 0], "limit": 1, "with_payload": True, "note": "x", "params": {"later": 1}}
    query |= {"prefetch": {"query": [1, 0], "with_payload": True, "offset": 5}}
    [best] = result(http.post(f"{path}/points/query", json=query))["points"]
    assert (best["id"], best["score"], best["payload"]) == (3, 4, {"n": 3})


def test_a_configuration_takes_aliases_and_drops_what_is_unknown(http, name):
    path, scalar = f"/collections/{name}", {"scalar": {"type": "int8"}}
    tuning = {"optimizer_config": {"indexing_threshold_kb": 7}, "name": "x"}
    result(http.put(path, json={"vectors": PLANE | {"quantization": scalar, "colour": 1}} | tuning))
    result(http.patch(path, json={"vectors": {"": {"size": 3}}}))
    info = result(http.get(path))
    config = info["config"]
    assert config["params"]["vectors"] == PLANE | {"quantization_config": scalar}
    assert (config["optimizer_config"]["indexing_threshold"], "name" in config) == (7, False)
    assert (config["quantization_config"], info["update_queue"]) == (None, {"length": 0})


def test_a_path_may_end_in_a_slash(http, path, name):
    assert {"name": name} in result(http.get("/collections/"))["collections"]
    assert result(http.post(f"{path}/points/count/?timeout=5", json={})) == {"count": 2}
    assert http.post(f"{path}/points/count/?timeout=0", json={}).status_code == 422
    assert [http.get(path).status_code for path in ["/livez/", "/metrics/", "/quotas/"]] == [200, 200, 400]


def test_the_probes_have_qdrants_texts(http):
    texts = [http.get(path).text for path in ["/healthz", "/livez", "/readyz"]]
    assert texts == ["healthz check passed", "livez check passed", "all shards are ready"]


@pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")
def test_a_busy_server_tells_the_client_to_wait(start_server, transport):
    key = "a-key-for-this-test-only"
    with (
        start_server(f"--api-key={key}", "--requests-per-second=2") as server,
        contextlib.closing(server.client(transport, api_key=key, check_compatibility=False)) as client,
    ):
        assert httpx.get(f"{server.url}/collections/").status_code == 401
        client.create_collection("c", m.VectorParams(**PLANE))
        with pytest.raises(ResourceExhaustedResponse, match="Rate limiting exceeded") as busy:
            for _ in range(1000):
                client.count("c")
        assert busy.value.retry_after_s == 1
