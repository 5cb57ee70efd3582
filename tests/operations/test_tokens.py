"""Tokens' claims, limits, the access log, and the commands and clients that use a token."""

import hashlib
import json
import queue
import sys
import time

import grpc
import numpy as np
import pytest
from qdrant_client import QdrantClient
from running import READER, ROOT, WRITER, binary, empty_server, passes, run, serving, wait_for
from tenants import Client, grant, token

DOCS, COUNT = "/v1/collections/docs", "POST /v1/collections/docs/points/count"
POINT = {"points": [{"id": 50, "vector": [1, 1]}]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), "--api-key=second", "--access-log") as server:
        yield server


@pytest.fixture
def admin(server):
    return Client(server, WRITER)


def made(*options):
    return passes(binary(), "token", f"--api-key={WRITER}", *options).strip()


def test_each_kind_of_access_allows_what_it_does_in_qdrant(server):
    index = {"field_name": "n", "field_schema": "integer"}
    requests = {
        "read": [
            (COUNT, {}),
            ("/qdrant.Points/Count", {"collection_name": "docs"}),
            ("GET /collections", None),
        ],
        "snapshot": [(f"GET {DOCS}/snapshot", None)],
        "server": [("GET /metrics", None), ("GET /v1/devices", None)],
        "write": [("PUT /collections/docs/points", POINT), (f"POST {DOCS}/points/delete", {"ids": [50]})],
        "index": [("PUT /collections/docs/index", index), (f"DELETE {DOCS}/index", None)],
        "manage": [("PATCH /collections/docs", {}), ("PUT /v1/aliases/latest", {"collection": "docs"})],
    }
    for claims, allowed in [
        ({}, "read snapshot server write index manage"),
        ({"access": "m"}, "read snapshot server write index manage"),
        ({"access": "r"}, "read snapshot server"),
        ({"access": [grant(access="rw")]}, "read snapshot write index"),
        ({"access": [grant("latest", "rw")]}, "read snapshot write index"),
        ({"access": [grant(access="prw")]}, "read write"),
        ({"access": [grant(access="r"), grant("other", "rw")]}, "read snapshot"),
        ({"access": [grant(access="r", n=1)]}, "read"),
    ]:
        for kind, some in requests.items():
            for request in some:
                status, reply = Client(server, token(claims)).call(*request)
                assert status == (200 if kind in allowed else 403), (claims, request, reply)


def test_a_token_is_good_only_if_it_is_well_signed_in_date_and_well_formed(server):
    now = int(time.time())
    for good in [token({}, "second"), token({"exp": now + 600, "nbf": now + 5, "aud": "x", "iat": now})]:
        Client(server, good).ok(COUNT)
    head, _, signature = token({"access": "r"}).split(".")
    for bad, cause in [
        (token({}, "wrong"), "not one of"),
        (token({}, READER), "not one of"),
        (token({"exp": now - 99}, "wrong"), "not one of"),
        (token({}, algorithm="none").rpartition(".")[0] + ".", "not one of"),
        (token({}, algorithm="HS512", digest="sha512"), "HS256"),
        (f"{head}.{token({'access': 'm'}).split('.')[1]}.{signature}", "not one of"),
        (token({"exp": now - 2}), "expired"),
        (token({"exp": str(now - 99)}), "exp"),
        (token({"nbf": now + 600}), "nbf"),
        (token({"access": "rw"}), '"r", "m" or a list'),
        (token({"access": None}), '"r", "m" or a list'),
        (token({"access": [grant(), grant(n=1)]}), "twice"),
        (token({"access": [grant() | {"paylaod": {"n": 1}}]}), "paylaod"),
        (token({"access": [grant() | {"payload": {}}]}), "no key"),
        (token({"access": [grant(n=None)]}), "a string, an integer or a boolean"),
        (token({"access": [grant(**{"a[]": 1})]}), "not a key"),
        (token({"access": [grant()], "payload": {"n": 1}}), "within `access`"),
    ]:
        for request in [(COUNT,), ("/qdrant.Collections/List",)]:
            status, reply = Client(server, bad).call(*request)
            message = reply if isinstance(reply, str) else reply["error"]["message"]
            assert status == 401 and cause in message, (bad, reply)


def test_a_token_with_value_exists_ends_when_its_point_goes_even_within_a_stream(server, admin):
    options = [
        "--collection=docs",
        "--access=rw",
        "--value-exists=users",
        "--matches=user=ann",
        '--matches={"v":2}',
    ]
    client = Client(server, made(*options))
    assert client.call(COUNT)[0] == 401
    admin.ok("PUT /v1/collections/users", {"fields": {}})
    admin.ok("PUT /v1/collections/users/points", {"points": [{"id": 1, "payload": {"user": "ann", "v": 2}}]})
    assert (client.call(COUNT)[0], client.call("GET /v1/collections/users")[0]) == (200, 403)

    writes, write = queue.Queue(), {"collection": "docs", "points": [{"id": {"int": 60}}]}
    replies = client.stream("/truenear.v1.Truenear/UpsertStream", iter(writes.get, None))
    writes.put(write)
    assert next(replies)["written"] == "1"
    admin.ok("POST /v1/collections/users/points/payload", {"all": True, "set": {"v": 3}})
    writes.put(write)
    writes.put(None)
    with pytest.raises(grpc.RpcError, match="value_exists"):
        next(replies)
    assert client.call(COUNT)[0] == 401


def test_the_command_refuses_a_token_that_would_not_mean_what_was_asked():
    for options, cause in [
        (["--payload=tenant=a"], "--collection"),
        (["--collection=c", "--payload=tenant="], "KEY=VALUE"),
        (["--collection=c", "--payload={}"], "KEY=VALUE"),
        (["--collection=c", "--payload=t=a", "--payload=t=b"], "twice"),
        (["--collection=c", '--payload={"t":1.5}'], "an integer"),
        (["--collection=c", "--access=m"], "whole server"),
        (["--access=rw"], "needs --collection"),
    ]:
        done = run(binary(), "token", f"--api-key={WRITER}", *options)
        assert done.returncode != 0 and not done.stdout and cause in done.stderr, (options, done.stderr)
    assert "--api-key" in run(binary(), "token").stderr


def test_the_commands_and_the_clients_work_within_a_tenants_points(server, admin, tmp_path):
    admin.ok("PUT /v1/collections/shared", {"dimension": 2, "metric": "l2"})
    admin.ok("PUT /v1/collections/shared/points", {"points": [{"id": 99, "vector": [0, 0]}]})
    admin.ok("PUT /v1/aliases/app", {"collection": "shared"})
    # So many grants make it longer than any key.
    options = [f"--collection={name}" for name in ["app", *range(20)]]
    key = made(*options, "--access=rw", "--payload=meta.tenant=a", "--expires-in=1h")
    assert len(key) > 1024
    rows, out = tmp_path / "rows.npy", tmp_path / "out.jsonl"
    np.save(rows, np.arange(1, 7, dtype=np.float32).reshape(3, 2))
    connection = [f"--url={server.url}", f"--api-key={key}"]
    passes(binary(), "import", "app", rows, *connection)
    passes(binary(), "export", "app", out, *connection)
    exported = [json.loads(line) for line in out.read_text().splitlines()]
    assert [row["id"] for row in exported] == [0, 1, 2]
    found = passes(binary(), "search", "app", rows, *connection)
    assert found and '"id":99' not in found
    assert "forbidden" in run(binary(), "snapshot", "save", "app", tmp_path / "file", *connection).stderr

    script = f"""
import truenear
app = truenear.Client("{server.grpc}", api_key="{key}").collection("app")
print(app.count(), app.search([[0, 0]], k=9).ids[0].tolist()[:3])
"""
    assert passes(sys.executable, "-c", script, cwd=ROOT / "clients/python/src").strip() == "3 [0, 1, 2]"
    for prefer_grpc in [False, True]:
        port = int(server.grpc.rpartition(":")[2])
        with pytest.warns(UserWarning, match="insecure"):
            qdrant = QdrantClient(server.url, api_key=key, grpc_port=port, prefer_grpc=prefer_grpc)
        hits = qdrant.query_points("app", [0, 0]).points
        assert [(hit.id, hit.payload) for hit in hits] == [(n, {"meta": {"tenant": "a"}}) for n in range(3)]
        qdrant.close()


def test_the_access_log_names_the_key_and_the_collection_but_no_secret(server):
    named = made("--collection=docs", "--subject=ann\nforged")
    start = len(server.log.read_text())
    Client(server, READER).call("PUT /collections/my%20docs/points", POINT)
    Client(server, named).call("/truenear.v1.Truenear/Count", {"collection": "docs"})
    Client(server, named).call("/qdrant.Collections/Get", {"collection_name": "other"})
    Client(server, "wrong").call(COUNT)

    def logged():
        lines = [json.loads(line) for line in server.log.read_text()[start:].split("\n")[:-1]]
        lines = [
            (line.get("key"), line.get("collection"), line["status"]) for line in lines if "route" in line
        ]
        # An earlier test's last request may be logged late.
        own = [line for line in lines if line[1] in ("my docs", "docs", "other")]
        return own if len(own) >= 4 else None

    assert set(wait_for("the log", logged)) == {
        ("key-" + hashlib.sha256(READER.encode()).hexdigest()[:8], "my docs", "403"),
        ("ann\nforged", "docs", "Ok"),
        ("ann\nforged", "other", "PermissionDenied"),
        (None, "docs", "401"),
    }
    assert not any(secret in server.log.read_text() for secret in [WRITER, READER, named.rpartition(".")[2]])


def test_each_key_and_token_has_a_rate_of_its_own(tmp_path):
    (tmp_path / "keys").write_text(f"\ufeff{WRITER} requests-per-second=100000 name=admin\r\nplain\r\n")
    with empty_server(tmp_path, f"--api-key-file={tmp_path}/keys", "--requests-per-second=1") as server:

        def admitted(*keys):
            started = time.monotonic()
            replies = [Client(server, key).call("GET /v1/aliases") for key in keys * 20]
            assert {reply["error"]["code"] for status, reply in replies if status != 200} <= {"rate_limited"}
            return sum(status == 200 for status, _ in replies), time.monotonic() - started

        one_subject = [token({"sub": "ann", "iat": n}) for n in range(3)]
        for keys in [["plain"], [token({})], one_subject]:
            count, seconds = admitted(*keys)
            assert 1 <= count <= 1 + seconds, keys
        assert admitted(WRITER)[0] == admitted(made("--requests-per-second=100000"))[0] == 20

        Client(server, WRITER).ok("PUT /v1/collections/docs", {"fields": {}})
        writes = [{"collection": "docs", "points": [{"id": {"int": n}}]} for n in range(15)]
        started, client = time.monotonic(), Client(server, token({"requests_per_second": 10}))
        assert len(list(client.stream("/truenear.v1.Truenear/UpsertStream", writes))) == 15
        assert time.monotonic() - started >= 0.5, "a stream's messages wait for their rate"


def test_a_collection_takes_no_write_past_its_quota(tmp_path):
    with serving(tmp_path, "--collection-points-max=11", "--collection-bytes-max=1000") as server:
        admin = Client(server, WRITER)
        admin.ok(f"PUT {DOCS}/points", POINT)
        for route, body, limit in [
            (f"PUT {DOCS}/points", {"points": [{"id": 51}]}, "11 points"),
            (f"POST {DOCS}/points/payload", {"all": True, "set": {"text": "x" * 100}}, "1000 bytes"),
        ]:
            status, reply = admin.call(route, body)
            assert (status, reply["error"]["code"]) == (507, "quota_exceeded") and limit in reply["error"][
                "message"
            ]
        admin.ok(f"PUT {DOCS}/points", POINT)


def test_a_collections_own_quota_comes_before_the_servers_and_only_a_manager_sets_it(tmp_path):
    def limits(described):
        return described.get("points_max"), described.get("bytes_max")

    options = [f"--api-key={WRITER}", "--collection-points-max=1"]
    with empty_server(tmp_path, *options) as server:
        admin = Client(server, WRITER)
        assert limits(admin.ok(f"PUT {DOCS}", {"dimension": 2, "metric": "l2"})) == (1, None)
        assert limits(admin.ok(f"PATCH {DOCS}", {"points_max": 2})) == (2, None)
        admin.ok("/truenear.v1.Truenear/UpdateCollection", {"collection": "docs", "bytes_max": 99})
        # Other changes to the settings keep it.
        admin.ok("PATCH /collections/docs", {"metadata": {"owner": "ann"}})
        admin.ok(f"PATCH {DOCS}", {"recall": 0.9})
    with empty_server(tmp_path, *options) as server:
        admin, writer = Client(server, WRITER), Client(server, token({"access": [grant()]}))
        assert limits(writer.ok(f"GET {DOCS}")) == (2, 99)
        assert writer.call(f"PATCH {DOCS}", {"points_max": 3})[0] == 403
        assert [writer.call(f"PUT {DOCS}/points", {"points": [{"id": n}]})[0] for n in range(3)] == [
            200,
            200,
            507,
        ]
        assert limits(admin.ok(f"PATCH {DOCS}", {"points_max": 0})) == (1, 99)


def test_a_changed_key_file_applies_without_a_signal_and_ends_the_old_keys_tokens(tmp_path):
    (tmp_path / "first").write_text("old\n")
    (tmp_path / "second").write_text("new\n")
    (tmp_path / "keys").symlink_to("first")
    with empty_server(tmp_path, f"--api-key-file={tmp_path}/keys") as server:

        def statuses():
            keys = ["old", token({}, "old"), "new", token({}, "new")]
            return [Client(server, key).call("GET /v1/aliases")[0] for key in keys]

        assert statuses() == [200, 200, 401, 401]
        # This is how Kubernetes changes a mounted Secret.
        (tmp_path / "next").symlink_to("second")
        (tmp_path / "next").rename(tmp_path / "keys")
        wait_for("the new key", lambda: statuses() == [401, 401, 200, 200])
