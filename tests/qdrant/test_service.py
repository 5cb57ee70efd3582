"""What the server says of itself in Qdrant's words, and which web pages may ask."""

import os
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from qdrant_client import models as m
from test_client import PLANE

POINTS = "/collections/{collection_name}/points"
PAGE = "https://app.example"


def test_telemetry_and_metrics_count_what_happened(start_server):
    with start_server() as server:
        rest, grpc = server.client("rest"), server.client("grpc")
        rest.create_collection("c", PLANE)
        for client in (rest, rest, grpc):
            client.upsert("c", [m.PointStruct(id=1, vector=[1, 1])])
        assert httpx.put(f"{server.url}/collections/not/points", json={"points": []}).status_code == 404

        brief, aggregated, full = (rest.http.service_api.telemetry(details_level=n).result for n in range(3))
        assert (brief.collections.number_of_collections, brief.collections.collections) == (1, None)
        assert (aggregated.collections.collections[0].vectors, full.collections.collections[0].id) == (1, "c")
        upserts = brief.requests.rest.responses[f"PUT {POINTS}"]
        assert {status: it.count for status, it in upserts.items()} == {"200": 2, "404": 1}
        assert brief.requests.grpc.responses["/qdrant.Points/Upsert"]["0"].avg_duration_micros > 0
        assert (
            rest.http.service_api.telemetry(details_level=2, anonymize=True).result.collections.collections
            is None
        )

        lines = httpx.get(f"{server.url}/metrics").text.splitlines()
        assert {
            "collections_total 1",
            "cluster_enabled 0",
            'collection_points{id="c"} 1',
            f'rest_responses_total{{method="PUT",endpoint="{POINTS}",status="200"}} 2',
            'grpc_responses_total{endpoint="/qdrant.Points/Upsert",status="0"} 1',
        } <= set(lines)


def test_nothing_is_waiting_to_be_optimised_and_there_are_no_issues(client, http, name):
    client.create_collection(name, PLANE)
    client.upsert(name, [m.PointStruct(id=1, vector=[1, 1])])
    report = client.get_optimizations(name, with_=["queued", "completed", "idle_segments"])
    assert (report.running, report.queued, report.completed, report.summary.queued_points) == ([], [], [], 0)
    assert [segment.points_count for segment in report.idle_segments] == [1]
    assert (http.get("/issues").json()["result"], http.delete("/issues").json()["result"]) == (
        {"issues": []},
        True,
    )
    created = client.get_collection(name).created_at
    client.update_collection(name, metadata={"a": 1})
    assert client.get_collection(name).created_at == created
    assert timedelta(0) <= datetime.now(UTC) - created < timedelta(minutes=10)


@pytest.mark.parametrize(
    ("route", "words"),
    [("GET /quotas", "quotas"), ("POST /collections/c/shards/0/snapshots", "snapshots of a shard")],
)
def test_what_is_not_offered_is_refused_by_name(http, route, words):
    reply = http.request(*route.split())
    assert (reply.status_code, words in reply.json()["status"]["error"]) == (400, True)


def ask(server, origin, method="GET", path="/collections", **headers):
    reply = httpx.request(method, server.url + path, headers={"origin": origin} | headers)
    return reply.status_code, reply.headers.get("access-control-allow-origin")


def test_only_the_pages_of_listed_origins_are_let_in(server, start_server):
    assert ask(server, PAGE) == (403, None)
    with start_server(f"--allow-origin=http://localhost:3000,{PAGE}/") as open_server:
        for path in ["/collections", "/collections/", "/v1/collections"]:
            assert ask(open_server, PAGE, path=path) == (200, PAGE)
        assert ask(open_server, f"{PAGE}.other.example") == (403, None)


def test_a_page_needs_no_key_for_a_preflight_and_can_read_a_refusal(start_server, token):
    with start_server("--allow-origin=*", f"--api-key={token.key}") as server:
        asking = {
            "origin": PAGE,
            "access-control-request-method": "PUT",
            "access-control-request-headers": "api-key",
        }
        reply = httpx.options(f"{server.url}/collections/c/points", headers=asking).raise_for_status()
        allowed = [reply.headers[f"access-control-allow-{what}"] for what in ("origin", "methods", "headers")]
        assert allowed == [PAGE, "PUT", "api-key"]
        assert (ask(server, PAGE), ask(server, PAGE, **{"api-key": token.key})) == ((401, PAGE), (200, PAGE))


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--allow-origin=*", "give --api-key"),
        ("--allow-origin=app.example", "expected an origin"),
        ("--snapshot-dir=data/kept", "outside the data directory"),
    ],
)
def test_an_unsafe_setting_stops_the_start(server, tmp_path, option, words):
    command = [
        Path(os.environ["TRUENEAR_BINARY"]).resolve(),
        "serve",
        "--device=cpu",
        "--data-dir=data",
        option,
    ]
    command += ["--http=127.0.0.1:0", "--grpc=127.0.0.1:0"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode != 0, words in done.stderr) == (True, True), done.stderr
