"""The view of a cluster and of the last backup."""

import contextlib
import re
import urllib.request

import bucket
from browsing import MARKUP, path
from node import Node
from playwright.sync_api import expect
from running import ROOT, binary, need


def open_cluster(tab):
    tab.open().get_by_role("link", name="Cluster").click()
    return tab.page


def rows(page, table):
    return page.get_by_role("table", name=table).locator("tbody tr")


def test_a_lone_server_shows_its_last_backup(tab, server):
    page = open_cluster(tab)
    expect(page.get_by_role("group", name="Nodes")).to_contain_text("This server is alone")
    expect(page.get_by_role("group", name="Last backup")).to_contain_text("None")
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"{server.url}{path('line')}/snapshot"
    ).read()
    expect(page.get_by_role("group", name="Last backup")).to_contain_text(re.compile(r"\d+ seconds? ago"))


def test_real_nodes_show_their_leader_and_shards(tab, tmp_path):
    installed = ROOT / ".tools/minio/bin/minio"
    need(installed.exists(), "MinIO")
    (tmp_path / "minio").mkdir()
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(bucket.minio(installed, tmp_path / "minio"))
        options = f"--bucket=s3://{bucket.BUCKET}/console", "--device=cpu"
        leader, follower = (stack.enter_context(Node(binary(), tmp_path / it, port, *options)) for it in "ab")
        leader.ask("PUT", "collections/docs", {"dimension": 1, "metric": "l2", "shards": 2, "replicas": 2})
        tab.url = follower.url
        page = open_cluster(tab)
        expect(page.get_by_role("group", name="Leader")).to_contain_text(leader.grpc)
        expect(rows(page, "Nodes").filter(has_text=leader.grpc)).to_contain_text("LeaderUp to date")
        expect(rows(page, "Nodes").filter(has_text=follower.grpc)).to_contain_text(
            "Follower, serves this page"
        )
        expect(page.get_by_role("group", name="Last checkpoint")).to_contain_text("ago")
        expect(rows(page, "Shards of docs")).to_contain_text(
            ["Shard 00 points2 of 2 serving", "2 of 2 serving"]
        )
        page.goto("about:blank")


def test_lag_lost_nodes_and_unserved_shards_stand_out(tab):
    nodes = [
        {"id": "a:1", "applied_slot": 90, "draining": False, "memory_bytes": 2**31, "free_bytes": 2**30},
        {"id": "b:1", "applied_slot": 83, "draining": True, "memory_bytes": None, "free_bytes": None},
    ]
    shards = [
        {"points": 1, "nodes": ["a:1"], "loaded": ["a:1", "b:1"]},
        {"points": 5, "nodes": ["c:1"], "loaded": []},
    ]
    collections = [{"name": MARKUP, "replicas": 1, "shards": shards}]
    report = {
        "node": "a:1",
        "leader": "a:1",
        "term": 4,
        "nodes": nodes,
        "collections": collections,
        "error": None,
    }
    tab.page.route("**/v1/cluster", lambda it: it.fulfill(json=report))
    page = open_cluster(tab)
    expect(rows(page, "Nodes")).to_have_text(
        [
            "a:1Leader, serves this pageUp to date1 shard1 GiB of 2 GiB",
            "b:1Follower, draining7 slots behind1 shardDoes not answer",
            "c:1Out of touch",
        ]
    )
    expect(rows(page, "Shards of")).to_contain_text(
        ["a:1b:1leaving", "5 pointsCannot be searchedc:1not serving"]
    )
    report |= {"leader": None, "error": {"code": "replica_behind", "message": "the bucket does not answer"}}
    expect(page.get_by_role("alert")).to_contain_text("the bucket does not answer")
    expect(rows(page, "Nodes").first).to_contain_text("Lag unknown")
