"""The metrics, the rules and the dashboard, against a real Prometheus."""

import json
import re
import shutil
import socket
import urllib.error
import urllib.parse

import bucket
import pytest
from node import Node
from running import READER, ROOT, binary, fetch, need, passes, serving, started, wait_for

DEPLOY = ROOT / "deploy"
ODD_NAME = 'a "quoted\\ name}, é'
METRIC = re.compile(r"\b(?:truenear|process)_[a-z_]+")


def tool(name):
    return need(shutil.which(name, path=ROOT / ".tools/prometheus/usr/bin") or shutil.which(name), name)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), "--access-log") as server:
        server.ask("PUT", f"/v1/collections/{urllib.parse.quote(ODD_NAME)}", {"dimension": 1, "metric": "l2"})
        server.ask("POST", "/v1/collections/docs/search", {"vector": [1, 2]})
        with pytest.raises(urllib.error.HTTPError):
            server.ask("GET", "/v1/collections/absent")
        yield server


@pytest.fixture(scope="module")
def node(tmp_path_factory, minio):
    """The one node of a cluster, which has saved a snapshot."""
    options = f"--bucket=s3://{bucket.BUCKET}/watched", "--device=cpu"
    with Node(binary(), tmp_path_factory.mktemp("node"), minio, *options) as node:
        node.ask("PUT", "collections/saved", {"fields": {}, "shards": 2})
        passes(binary(), "snapshot", "save", "saved", node.log.with_name("saved"), f"--url={node.url}")
        yield node


@pytest.fixture(scope="module")
def prometheus(server, node, tmp_path_factory):
    """Runs the configuration that Compose does, with only its addresses and its pace changed."""
    folder = tmp_path_factory.mktemp("prometheus")
    shutil.copy(DEPLOY / "prometheus/alerts.yml", folder)
    (folder / "read-only-api-key").write_text(READER)
    config = (DEPLOY / "prometheus/prometheus.yml").read_text()
    config = config.replace("truenear:6333", f'{server.http}", "{node.http}').replace(
        "/run/secrets", str(folder)
    )
    (folder / "config.yml").write_text(config.replace("15s", "1s"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [tool("prometheus"), f"--config.file={folder}/config.yml", f"--storage.tsdb.path={folder}/data"]

    def ask(route, **parameters):
        return json.loads(fetch(f"http://{address}/api/v1/{route}?{urllib.parse.urlencode(parameters)}"))[
            "data"
        ]

    with started([*command, f"--web.listen-address={address}"], folder / "log"):
        wait_for(
            "two scrapes", lambda: ask("query", query="count(sum_over_time(up[5m]) >= 2) == 2")["result"]
        )
        yield ask


def dashboard_queries():
    panels = json.loads((DEPLOY / "grafana/truenear.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel.get("targets", [])]


def test_promtool_accepts_the_metrics_and_the_rules(server, node):
    passes(tool("promtool"), "check", "config", "--syntax-only", DEPLOY / "prometheus/cluster.yml")
    for page in (node.request("GET", "/metrics"), server.ask("GET", "/metrics")):
        # Qdrant gave this gauge a counter's ending, and its dashboards use that name.
        passes(tool("promtool"), "check", "metrics", input=page.replace("collections_total", "collections"))
    passes(tool("promtool"), "check", "rules", DEPLOY / "prometheus/alerts.yml")
    passes(tool("promtool"), "test", "rules", DEPLOY / "prometheus/alerts.test.yml")


def test_a_scrape_keeps_names_and_counts(prometheus):
    found = prometheus("query", query='truenear_collection_points{collection!="saved"}')["result"]
    assert {it["metric"]["collection"]: it["value"][1] for it in found} == {"docs": "10", ODD_NAME: "0"}


def test_every_metric_that_the_rules_and_the_dashboard_name_exists(prometheus):
    rules = [rule for group in prometheus("rules")["groups"] for rule in group["rules"]]
    named = set(METRIC.findall(" ".join([rule["query"] for rule in rules] + dashboard_queries())))
    assert len(named) > 25
    assert named - set(prometheus("label/__name__/values")) == set()
    assert [rule["name"] for rule in rules if rule["health"] == "err"] == []


def test_every_panel_has_data(server, node, prometheus):
    both = f"{server.http}|{node.http}"
    for query in dashboard_queries():
        # An idle server has no rates above zero.
        query = query.replace("$instance", both).replace("$__rate_interval", "5m").removesuffix(" > 0")
        assert prometheus("query", query=query)["result"], query


def test_the_manual_lists_exactly_the_metrics(server):
    def is_recall_measured():
        server.ask("POST", "/v1/collections/docs/search", {"vector": [1, 2], "k": 1, "recall": 0.9})
        return "truenear_field_measured_recall" in server.ask("GET", "/metrics")

    # Some metrics appear only once a field has cells, and a search of them has been checked.
    server.ask("PUT", "/v1/collections/docs/index", {"kind": "ivf", "lists": 2})
    wait_for("a checked search", is_recall_measured)
    served = set(re.findall(r"^# TYPE (\S+)", server.ask("GET", "/metrics"), re.MULTILINE))
    own = set(filter(METRIC.fullmatch, served))
    assert set(METRIC.findall((ROOT / "docs/operations.md").read_text())) == own
    assert [name for name in served - own if f"`{name}`" not in (ROOT / "docs/qdrant.md").read_text()] == []


def test_every_line_of_the_json_log_is_an_object(server):
    wait_for("the line", lambda: '"404"' in server.log.read_text())
    lines = [json.loads(line) for line in server.log.read_text().split("\n")[:-1]]
    [missing] = [line for line in lines if line.get("status") == "404"]
    assert missing["route"] == "GET /v1/collections/{name}"
    assert len(missing["request_id"]) == 16
