"""The server against its own OpenAPI document."""

import json
import os
import sys
from pathlib import Path

import jsonschema_rs
from running import WRITER, passes, serving, wait_for

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Generated names would find no collection, so all but the routes that make and drop one get `docs`.
CONFIG = """
[[operations]]
include-path-regex = "^/v1/collections/[^/]+/(points|search|map|pool)"
parameters = { name = "docs" }

[[operations]]
include-path-regex = "^/v1/aliases/"
parameters = { name = "live" }
"""


def test_schemathesis_finds_no_server_error_and_no_reply_off_the_schema(tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    examples = os.environ.get("SCHEMATHESIS_EXAMPLES", "15")
    with serving(tmp_path) as server:
        server.ask("PUT", "/v1/aliases/live", {"collection": "docs"})
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        command += [f"--header=api-key: {WRITER}", f"--checks={CHECKS}", f"--max-examples={examples}"]
        command += ["--mode=all", "--phases=fuzzing", "--seed=1", "--suppress-health-check=all"]
        # Dropping `docs` would leave the other routes nothing to work on.
        print(passes(*command, "--exclude-operation-id=deleteCollection", cwd=tmp_path))
        passes(*command, "--include-operation-id=deleteCollection", cwd=tmp_path)
    assert '"ERROR"' not in server.log.read_text()


def test_full_requests_and_their_replies_fit_the_document(tmp_path):
    """Generated requests seldom have vectors of the right length, or ids that exist."""
    conditions = [
        {"key": "n", "range": {"gte": 0}},
        {"has_id": [1, "bare"]},
        {"must_not": {"key": "a", "match": {"any": ["x", 1, True]}}},
        {"nested": {"key": "a", "filter": {"must": [{"is_null": {"key": "b"}}]}}},
        {"key": "at", "geo_radius": {"center": {"lat": 1, "lon": 2}, "radius": 3}},
    ]
    search = {"vector": [1, 2], "with_vector": True, "threshold": 9, "filter": {"should": conditions}}
    calls = [
        ("post", "/search", search),
        ("post", "/search/batch", {"searches": [search, {"vector": [1]}, {"like": {"ids": [1]}}]}),
        ("post", "/search", search | {"group_by": "n", "with_payload": {"exclude": ["a"]}}),
        ("post", "/search", {"prefetch": [{"recommend": {"positive": [1, [1, 2]]}}], "fusion": "dbsf"}),
        ("put", "/payload-indexes", {"key": "a", "kind": "text", "text": {"stemmer": "english"}}),
        ("post", "/search", {"vector": [1, 2], "text": "a", "text_key": "a", "weights": [1, 2]}),
        ("post", "/points/facet", {"key": "n"}),
        ("put", "/points", {"points": [], "replace": {"must": {"has_id": [404]}}}),
        ("post", "/pool", {"bags": [{"ids": [1, 2], "weights": [1, 2], "mode": "concat"}]}),
        ("post", "/points/get", {"ids": [1, "bare"]}),
        ("post", "/points/scroll", {"limit": 2, "with_vector": True}),
        ("post", "/points/payload", {"ids": [1], "set": {"a": 1}, "unset": ["n"]}),
        ("put", "/points/vectors", {"points": [{"id": 1, "vectors": {"image": [2]}}]}),
        ("post", "/points/delete", {"all": True}),
    ]
    with serving(tmp_path) as server:
        document = json.loads(server.ask("GET", "/openapi.json"))
        for method, route, body in calls:
            operation = document["paths"]["/v1/collections/{name}" + route][method]
            reply = json.loads(server.ask(method.upper(), "/v1/collections/docs" + route, body))
            for value, part in [(body, operation["requestBody"]), (reply, operation["responses"]["200"])]:
                schema = part["content"]["application/json"]["schema"] | {
                    "components": document["components"]
                }
                jsonschema_rs.validate(schema, value)
                assert not jsonschema_rs.is_valid(schema, [value])


def test_a_finished_map_fits_the_document(tmp_path):
    with serving(tmp_path) as server:
        document = json.loads(server.ask("GET", "/openapi.json"))
        path = "/v1/jobs/" + json.loads(server.ask("POST", "/v1/collections/docs/map", {}))["id"]
        wait_for("the map", lambda: json.loads(server.ask("GET", path))["state"] != "running")
        job = json.loads(server.ask("GET", path))
    reply = document["paths"]["/v1/jobs/{id}"]["get"]["responses"]["200"]
    schema = reply["content"]["application/json"]["schema"] | {"components": document["components"]}
    jsonschema_rs.validate(schema, job)
    assert not jsonschema_rs.is_valid(schema, job | {"result": job["result"] | {"xy": [[1]]}})
