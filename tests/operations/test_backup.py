"""Snapshots and backups, in files, through pipes and in a real bucket."""

import contextlib
import json
import os
import pty
import re
import socket
import subprocess
import zlib

import bucket
import pytest
from node import Node
from running import PATIENCE_SECONDS, ROOT, binary, wait_for

ODD_NAME, ODD_PATH = "a b?é", "a%20b%3F%C3%A9"
LISTS = 4


class Server(Node):
    def __init__(self, folder, bucket_port):
        super().__init__(binary(), folder, bucket_port, "--device=cpu")
        self.variables = {**bucket.environment(bucket_port), "TRUENEAR_URL": self.url}

    def run(self, *words, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.run([binary(), *words], env=self.variables, timeout=600, **options)

    def do(self, *words, **options):
        done = self.run(*words, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    def refuses(self, *words, **options):
        done = self.run(*words, **options)
        assert done.returncode == 1, done
        return done.stderr.decode()

    def build_index(self, name, **options):
        job = self.ask("PUT", f"collections/{name}/index", {"kind": "ivf", **options})
        wait_for("the index", lambda: self.ask("GET", f"jobs/{job['id']}")["state"] == "done")

    def names(self):
        return [it["name"] for it in self.ask("GET", "collections")["collections"]]

    def aliases(self):
        return {it["alias"]: it["collection"] for it in self.ask("GET", "aliases")["aliases"]}

    def contents(self, name):
        """All that a backup must bring back of a collection."""
        info = self.ask("GET", f"collections/{name}")
        return {
            "points": self.ask("POST", f"collections/{name}/points/scroll", {"with_vector": True})["points"],
            "indexes": [(it["field"], it["lists"]) for it in info.get("indexes", [])],
            "payload_indexes": self.ask("GET", f"collections/{name}/payload-indexes"),
            "settings": [info.get(key) for key in ("dimension", "metric", "fields", "recall", "sequence")],
        }


@pytest.fixture(scope="module")
def source(tmp_path_factory, minio):
    with Server(tmp_path_factory.mktemp("source"), minio) as server:
        fields = {"image": {"dimension": 1, "metric": "dot"}}
        server.ask("PUT", "collections/docs", {"dimension": 2, "metric": "l2", "fields": fields})
        points = [
            {"id": n, "vector": [n, 1], "vectors": {"image": [n]}, "payload": {"n": n}} for n in range(40)
        ]
        server.ask("PUT", "collections/docs/points", {"points": points})
        server.ask("PUT", "collections/docs/payload-indexes", {"key": "n", "kind": "integer"})
        server.ask("PATCH", "collections/docs", {"recall": 0.9})
        server.build_index("docs", lists=LISTS)
        server.build_index("docs", lists=2, field="image")
        server.ask("PUT", f"collections/{ODD_PATH}", {"fields": {}})
        server.ask("PUT", "aliases/live", {"collection": "docs"})
        server.ask("PUT", "aliases/odd", {"collection": ODD_NAME})
        yield server


@pytest.fixture
def target(tmp_path, minio):
    with Server(tmp_path / "target", minio) as server:
        yield server


@pytest.fixture(scope="module")
def backup(source):
    done = source.run("backup", "save", "-")
    assert done.returncode == 0 and b"saved 2 collections" in done.stderr
    return done.stdout


@pytest.fixture
def store(minio):
    with contextlib.closing(bucket.Client(minio)) as client:
        yield client


@pytest.fixture
def large(target):
    """A server whose one collection makes three parts of an upload."""
    target.ask("PUT", "collections/large", {"fields": {}})
    points = [{"id": n, "payload": {"text": f"{n:02}" * 450_000}} for n in range(20)]
    target.ask("PUT", "collections/large/points", {"points": points})
    return target


@pytest.mark.parametrize("place", ["file", "s3://bench/whole/all.backup", "s3://bench/whole/", "-"])
def test_a_backup_brings_back_points_settings_indexes_and_aliases(source, target, backup, place, tmp_path):
    if place != "-":
        assert "saved 2 collections" in source.do("backup", "save", place, cwd=tmp_path)
    summary = target.do("backup", "restore", place, cwd=tmp_path, input=backup if place == "-" else b"")
    assert "2 collections" in summary and "40 points, 2 aliases and 2 indexes" in summary
    assert target.aliases() == {"live": "docs", "odd": ODD_NAME}
    assert target.contents("docs")["indexes"] == [("", LISTS), ("image", 2)]
    assert [target.contents(name) for name in ("docs", ODD_PATH)] == list(
        map(source.contents, ("docs", ODD_PATH))
    )


def test_one_collection_can_be_saved_or_restored_and_renamed(source, target, backup):
    one = source.run("backup", "save", "-", "--collection=odd").stdout
    target.do("backup", "restore", "-", input=one)
    target.do("backup", "restore", "-", "--collection=live", "--as=old", input=backup)
    assert (target.names(), target.aliases()) == ([ODD_NAME, "old"], {"odd": ODD_NAME})
    assert target.contents("old") == source.contents("docs")
    assert "no collection `x`" in source.refuses("backup", "save", "-", "--collection=x")
    assert "no collection `x`" in target.refuses("backup", "restore", "-", "--collection=x", input=backup)
    assert "exactly one" in target.refuses("backup", "restore", "-", "--as=x", input=backup)


def test_a_restore_replaces_no_collection_and_moves_no_alias(target, backup):
    target.ask("PUT", "collections/docs", {"fields": {}})
    target.ask("PUT", "aliases/odd", {"collection": "docs"})
    assert "`docs` exists, so nothing was restored" in target.refuses("backup", "restore", "-", input=backup)
    assert target.names() == ["docs"]
    summary = target.do("backup", "restore", "-", "--skip-existing", input=backup)
    assert "`docs` exists, and was kept" in summary and "`odd` exists, and was not pointed" in summary
    assert (target.names(), target.aliases()) == ([ODD_NAME, "docs"], {"odd": "docs"})
    assert target.contents("docs")["points"] == []


def test_an_index_shrinks_to_the_vectors_that_are_left(target, backup):
    target.do("backup", "restore", "-", "--collection=docs", input=backup)
    target.ask("POST", "collections/docs/points/delete", {"ids": list(range(3, 40))})
    target.do("backup", "restore", "-", "--as=few", input=target.run("backup", "save", "-").stdout)
    assert target.contents("few")["indexes"] == [("", 3), ("image", 2)]


def test_damage_is_named_and_a_stopped_restore_can_go_on(source, target, backup):
    def flipped(at):
        return backup[:at] + bytes([backup[at] ^ 1]) + backup[at + 1 :]

    snapshot = source.run("snapshot", "save", "docs", "-").stdout
    for damaged, cause in [
        (b"", "not a Truenear backup"),
        (snapshot, "truenear snapshot restore"),
        (backup[:8] + b"\x02" + backup[9:], "format 2"),
        (flipped(40), "damaged"),
        (backup[:40], "cut short"),
    ]:
        assert cause in target.refuses("backup", "restore", "-", input=damaged)
    assert "truenear backup restore" in target.refuses("snapshot", "restore", "docs", "-", input=backup)
    assert target.names() == []
    for damaged, cause in (flipped(len(backup) - 50), "invalid_snapshot"), (backup[:-50], "cut short"):
        assert cause in target.refuses("backup", "restore", "-", "--skip-existing", input=damaged)
        assert target.names() == [ODD_NAME]
    assert "more bytes" in target.refuses("backup", "restore", "-", "--skip-existing", input=backup + b"x")
    assert target.contents("docs") == source.contents("docs")


def test_format_1_is_read_as_documented_with_a_snapshot_of_the_first_release(target):
    def counted(data):
        return len(data).to_bytes(4, "little") + data

    [file, *_] = sorted((ROOT / "crates/store/tests/fixtures/format-1").glob("*.snapshot"))
    target.do("snapshot", "restore", "plain", file)
    entries = [{"name": name, "aliases": [f"to-{name}"], "indexes": []} for name in ("dropped", "old")]
    head = b"TNBACKUP\1\0\0\0" + counted(json.dumps({"collections": entries}).encode())
    pieces = [b"", file.read_bytes()[:99], file.read_bytes()[99:], b""]
    backup = head + zlib.crc32(head).to_bytes(4, "little") + b"".join(map(counted, pieces))
    assert "`dropped` was dropped during the save" in target.do("backup", "restore", "-", input=backup)
    assert target.aliases() == {"to-old": "old"}
    assert target.contents("old") == target.contents("plain") and target.contents("old")["points"]


def test_a_prefix_restores_its_latest_backup(target, backup, store):
    assert "no backup under" in target.refuses("backup", "restore", "s3://bench/dated/")
    for name in "20260101T000000Z.backup", "notes.backup", "deeper/20280101T000000Z.backup":
        store.request("PUT", f"dated/{name}", b"not this one")
    store.request("PUT", "dated/20270101T000000Z.backup", backup)
    assert "dated/20270101T000000Z.backup" in target.do("backup", "restore", "s3://bench/dated/")


def test_a_snapshot_of_several_parts_is_the_same_file_in_a_bucket(large, store):
    saved = "truenear_snapshot_saved_timestamp_seconds"
    assert large.metric(saved) == 0
    large.do("snapshot", "save", "large", "s3://bench/large.snapshot")
    assert large.metric(saved) >= large.metric("process_start_time_seconds") - 1
    piped = large.run("snapshot", "save", "large", "-").stdout
    assert len(piped) > 16 << 20 and store.request("GET", "large.snapshot") == piped
    large.do("snapshot", "restore", "fetched", "s3://bench/large.snapshot")
    large.do("snapshot", "restore", "piped", "-", input=piped)
    assert large.contents("fetched") == large.contents("piped") == large.contents("large")


@pytest.mark.parametrize("cause", ["stopped by SIGTERM", "broke off"])
def test_a_save_that_fails_leaves_the_old_object_and_no_parts(store, minio, cause):
    def uploads():
        return re.findall(b"<UploadId>", store.request("GET", "", query="uploads="))

    def answer(head, body):
        connection = server.accept()[0]
        connection.recv(1 << 16)
        connection.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n" + head + b"\r\n\r\n" + body)
        return connection

    store.request("PUT", "kept", b"old")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE_SECONDS)
        url = f"--url=http://127.0.0.1:{server.getsockname()[1]}"
        command = [binary(), "snapshot", "save", "docs", "s3://bench/kept", url]
        saving = subprocess.Popen(command, env=bucket.environment(minio), stderr=subprocess.PIPE, text=True)
        answer(b"Content-Length: 16", b'{"disk_bytes":0}').close()
        with answer(b"Content-Type: application/octet-stream\r\nContent-Length: 99999999", bytes(9 << 20)):
            assert uploads()
            if "SIGTERM" in cause:
                saving.terminate()
                saving.wait(PATIENCE_SECONDS)
    assert cause in saving.communicate(timeout=PATIENCE_SECONDS)[1]
    assert (store.request("GET", "kept"), uploads()) == (b"old", [])


def test_places_that_cannot_serve_are_named(source):
    assert "s3://absent/x" in source.refuses("backup", "save", "s3://absent/x")
    assert "cannot read s3://bench/absent" in source.refuses("snapshot", "restore", "x", "s3://bench/absent")
    assert "names no object" in source.refuses("snapshot", "save", "docs", "s3://bench/")
    (reader, writer), (screen, terminal) = os.pipe(), pty.openpty()
    os.close(reader)
    assert "cannot write" in source.refuses("backup", "save", "-", stdout=writer)
    assert "terminal" in source.refuses("backup", "save", "-", stdout=terminal)
    for descriptor in writer, screen, terminal:
        os.close(descriptor)
