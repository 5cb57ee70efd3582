"""A tenant's token on every route and method of two servers, which differ only in other tenants' data.

Both must answer alike, leave the tenant's points alike, and leave everything else as it was.
"""

import collections
import contextlib
import json
import random

import pytest
from running import WRITER, binary, empty_server, passes, wait_for
from tenant_requests import NEAR, OPERATIONS, REQUESTS
from tenants import Client, grant, token

SEQUENCES_AND_TIMINGS = {"sequence", "version", "operation_id", "time", "seconds", "created_at"}
ONLY_OWN = {"must": [{"key": "tenant", "match": {"value": "a"}}]}


def point(id, tenant, n, vector):
    words = {"indices": [n % 3, 3 + n % 2], "values": [1.0 + n % 7, 1.0]}
    payload = {"tenant": tenant, "n": n, "colour": ["red", "green", tenant][n % 3], "person": 1 + n % 5}
    return {"id": id, "vector": {"": vector, "words": words}, "payload": payload}


OWN = [point(n, "a", n, [n * (-1) ** (n // 2), n % 3]) for n in range(2, 12, 2)]
SHARED = point(12, ["a", "b"], 12, [3, 3])


def others():
    """They are nearer to every query than the tenant's own points, and lie between its ids."""
    chance = random.Random(1)
    near = [point(n, "b", n, [chance.gauss(value, 2) for value in NEAR]) for n in range(1, 400, 2)]
    # A scroll must look past all of these for the tenant's last point.
    unowned = [{"id": n, "vector": NEAR} for n in range(1000, 1200)]
    return [
        *near,
        *unowned,
        *({"id": word, "vector": {}, "payload": {"tenant": "b"}} for word in ["bare", *OPERATIONS]),
    ]


def tenant_token(tenant):
    return token({"access": [grant("docs", tenant=tenant), grant("people", "r", tenant=tenant)]})


def finished(client, job):
    def ended():
        now = client.ok(f"GET /v1/jobs/{job['id']}")
        return now if now["state"] != "running" else None

    return wait_for("a job", ended)


class World:
    def __init__(self, server, is_crowded):
        self.admin, self.tenant = Client(server, WRITER), Client(server, tenant_token("a"))
        definition = {
            "vectors": {"size": 2, "distance": "Euclid"},
            "sparse_vectors": {"words": {"modifier": "idf"}},
        }
        for name in ["docs", "people"] + ["secret"] * is_crowded:
            self.admin.ok(f"PUT /collections/{name}", definition)
            self.admin.ok(
                f"PUT /collections/{name}/points", {"points": others() * is_crowded + [*OWN, SHARED]}
            )
        by_tenant = {"type": "keyword", "is_tenant": True}
        for key, schema in [("colour", "keyword"), ("n", "integer"), ("tenant", by_tenant)]:
            self.admin.ok("PUT /collections/docs/index", {"field_name": key, "field_schema": schema})
        self.admin.ok("PUT /v1/aliases/current", {"collection": "docs"})
        finished(self.admin, self.admin.ok("PUT /v1/collections/docs/index", {"kind": "ivf", "lists": 4}))
        self.own_job = finished(self.tenant, self.tenant.ok("POST /v1/collections/docs/map", {}))["id"]
        if is_crowded:
            self.admin.ok("PUT /v1/aliases/hidden", {"collection": "secret"})
            other = Client(server, tenant_token("b"))
            self.their_job = finished(other, other.ok("POST /v1/collections/docs/map", {"limit": 9}))["id"]
        self.own_before, self.rest_before = self.own(), self.rest()

    def points(self, filter):
        return self.admin.ok(
            "POST /collections/docs/points/scroll", {"filter": filter, "limit": 999, "with_vector": True}
        )

    def own(self):
        return steady(self.points(ONLY_OWN))

    def rest(self):
        """All that is not the tenant's alone."""
        points = self.points({"should": [{"must_not": [ONLY_OWN]}, {"has_id": [SHARED["id"]]}]})
        described = self.admin.ok("GET /collections/docs")["result"]
        catalogue = [self.admin.ok(f"GET /{what}") for what in ("collections", "aliases")]
        return steady([points, described["config"], list(described["payload_schema"]), catalogue])

    def restore_own(self):
        self.admin.ok("POST /collections/docs/points/delete", {"filter": ONLY_OWN})
        self.admin.ok("PUT /collections/docs/points", {"points": [*OWN, SHARED]})

    def send(self, route, parameters, body, their_job):
        names = collections.defaultdict(lambda: "x", {"name": "docs"} | parameters)
        route, body = route.replace("*", "").format_map(names), body
        for placeholder, job in [("OWN_JOB", self.own_job), ("THEIR_JOB", their_job)]:
            route, body = (
                route.replace(placeholder, job),
                {"id": job} if body == {"id": placeholder} else body,
            )
        status, reply = self.tenant.call(route, body)
        if status == 200 and route.lower().endswith(("/map", "duplicates")):
            reply = finished(self.tenant, reply[0] if isinstance(reply, list) else reply)
            if reply["kind"] == "duplicates":
                reply["pairs"] = self.tenant.ok(f"GET /v1/jobs/{reply['id']}/pairs")
        return status, steady(reply)


def steady(reply):
    """Without what may differ: sequence numbers, timings, and a job's random id."""
    if isinstance(reply, dict):
        varying = SEQUENCES_AND_TIMINGS | ({"id"} if "kind" in reply and "state" in reply else set())
        return {key: steady(value) for key, value in reply.items() if key not in varying}
    return [steady(item) for item in reply] if isinstance(reply, list) else reply


@pytest.fixture(scope="module")
def worlds(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        folders = [tmp_path_factory.mktemp("server") for _ in range(2)]
        servers = [stack.enter_context(empty_server(folder, f"--api-key={WRITER}")) for folder in folders]
        yield World(servers[0], is_crowded=False), World(servers[1], is_crowded=True)


@pytest.fixture(scope="module")
def access():
    """What each route declares, by the server's own tables."""
    routes = json.loads(passes(binary(), "routes", "--json"))["routes"]
    return {f"{it['method']} " * (it["protocol"] == "rest") + it["path"]: it["access"] for it in routes}


def test_the_walk_covers_every_route_and_method(access):
    assert set(access) == {route for route, *_ in REQUESTS}, "give each route its line in tenant_requests.py"


@pytest.mark.parametrize("route", dict.fromkeys(route for route, *_ in REQUESTS))
def test_no_reply_depends_on_other_tenants_and_no_request_changes_them(worlds, access, route):
    alone, crowded = worlds
    for _, parameters, body, status in (request for request in REQUESTS if request[0] == route):
        replies = [world.send(route, parameters, body, crowded.their_job) for world in worlds]
        left = [world.own() for world in worlds] if access[route] == "write" else [alone.own_before] * 2
        if left != [alone.own_before] * 2:
            for world in worlds:
                world.restore_own()
        assert replies[0] == replies[1], body
        assert replies[0][0] == status, (body, replies[0])
        assert left[0] == left[1], body
        assert status == 200 or left[0] == alone.own_before, body
    assert crowded.rest() == crowded.rest_before


def test_the_walk_would_notice_a_token_that_reached_every_point(worlds):
    def reply(world, route, body):
        return steady(Client(world.admin.server, token({"access": [grant()]})).ok(route, body))

    sparse = {"query": {"indices": [0], "values": [1.0]}, "using": "words", "filter": ONLY_OWN}
    for request in [("POST /collections/docs/points/query", sparse), ("GET /v1/collections/docs", None)]:
        assert reply(worlds[0], *request) != reply(worlds[1], *request)


@pytest.mark.parametrize("id", [1, SHARED["id"], 1000])
def test_an_id_that_is_not_the_tenants_alone_is_taken(worlds, id):
    _, crowded = worlds
    points = {"points": [{"id": 100, "vector": NEAR}, {"id": id, "vector": NEAR}]}
    for route, body in [
        ("PUT /v1/collections/docs/points", points),
        ("PUT /v1/collections/docs/points", points | {"mode": "insert"}),
        ("PUT /collections/docs/points", points | {"update_filter": {"must": [{"has_id": [id]}]}}),
        ("PUT /collections/docs/points", points | {"update_mode": "insert_only"}),
        ("/truenear.v1.Truenear/UpsertStream", {"collection": "docs", "points": [{"id": {"int": id}}]}),
    ]:
        assert crowded.tenant.call(route, body)[0] == 409, (route, body)
    assert (crowded.own(), crowded.rest()) == (crowded.own_before, crowded.rest_before)
