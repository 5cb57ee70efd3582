"""Snapshots that the server saves, of a collection and of all of them."""

import hashlib
import os
import subprocess
import time

import httpx
import pytest
from qdrant_client import models as m
from test_client import PLANE, ids, refused

SECRET = "a-text-that-must-be-erased"


def fill(client, name, count=3, text=SECRET):
    client.create_collection(name, PLANE)
    client.upsert(name, [m.PointStruct(id=n, vector=[n, 1], payload={"text": text}) for n in range(count)])


def upload(server, name, file, **parameters):
    url = f"{server.url}/collections/{name}/snapshots/upload"
    form = httpx.Request("POST", url, data={"note": "x"}, files={"snapshot": ("any.name", file)})
    # In one piece, so that a small form arrives all at once.
    return httpx.post(url, params=parameters, headers=form.headers, content=form.read(), timeout=60)


def eventually(attempt):
    deadline = time.monotonic() + 60
    while not (found := attempt()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def holds_secret(folder):
    return any(SECRET.encode() in file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_a_snapshot_is_listed_downloaded_uploaded_and_deleted(server, transport, http, name):
    client = server.client(transport, timeout=120)
    # It is larger than what the parser of a form may hold.
    fill(client, name, 40, "x" * 500_000)
    client.create_payload_index(name, "text", "keyword")
    snapshot = client.create_snapshot(name)
    assert client.list_snapshots(name) == [snapshot]
    file = http.get(f"/collections/{name}/snapshots/{snapshot.name}", timeout=60).raise_for_status().content
    assert (len(file), hashlib.sha256(file).hexdigest()) == (snapshot.size, snapshot.checksum)

    copy = f"{name}-copy"
    assert (
        upload(server, copy, file, checksum=snapshot.checksum, priority="snapshot").json()["result"] is True
    )
    assert ids(client.query_points(copy, [1.0, 0.0], limit=2, with_payload=False)) == [39, 38]
    assert client.get_collection(copy) == client.get_collection(name)
    assert client.list_snapshots(copy) == []

    client.delete_snapshot(name, snapshot.name)
    assert client.list_snapshots(name) == []
    with refused(404, "Snapshot"):
        client.delete_snapshot(name, snapshot.name)
    for collection in (name, copy):
        client.delete_collection(collection)


def test_only_a_whole_file_replaces_a_collection_and_its_aliases_stay(server, http, name):
    client = server.client("rest")
    fill(client, name)
    alias = m.CreateAlias(collection_name=name, alias_name=f"{name}-now")
    client.update_collection_aliases([m.CreateAliasOperation(create_alias=alias)])
    file = http.get(f"/collections/{name}/snapshots/{client.create_snapshot(name).name}").content
    client.delete(name, [0])
    url = f"{server.url}/collections/{name}/snapshots/upload"
    for reply, status, words in [
        (upload(server, name, file, checksum="0" * 64), 400, "Checksum mismatch"),
        (upload(server, name, file, checksum="0"), 422, "checksum"),
        (upload(server, name, file[:-1]), 400, "ends too soon"),
        (upload(server, name, b"a tar file of Qdrant's own".ljust(1024, b"\0")), 400, "snapshot"),
        (upload(server, alias.alias_name, file), 409, "already exists"),
        (httpx.post(url, content=file), 400, "multipart/form-data"),
        (httpx.post(url, files={"file": file}), 400, "no part named"),
    ]:
        assert (reply.status_code, words in reply.json()["status"]["error"]) == (status, True), reply.text
        assert client.count(alias.alias_name).count == 2
    upload(server, name, file).raise_for_status()
    assert client.count(alias.alias_name).count == 3


def test_a_dropped_collection_is_recovered_from_a_saved_snapshot_and_from_nothing_else(
    start_server, tmp_path
):
    with start_server() as server:
        fill(server.client("rest"), "c")
        snapshot = server.client("rest").create_snapshot("c")
        server.client("rest").delete_collection("c")
    with start_server() as server:
        client = server.client("rest")
        assert client.list_snapshots("c") == [snapshot]
        stray = tmp_path / "stray.snapshot"
        stray.write_bytes((tmp_path / "data/snapshots" / snapshot.name).read_bytes())
        with refused(404, "stray.snapshot"):
            client.recover_snapshot("c", stray.as_uri())
        with refused(400, "recovering from a URL"):
            client.recover_snapshot("c", f"{server.url}/collections/c/snapshots/{snapshot.name}")
        with refused(400, "Checksum mismatch"):
            client.recover_snapshot("c", f"file:///{snapshot.name}", checksum="0" * 64)
        assert client.recover_snapshot("c", f"file:///qdrant/snapshots/c/{snapshot.name}")
        assert client.count("c").count == 3


def test_one_that_is_not_waited_for_is_accepted_and_then_listed(client, http, name):
    fill(client, name)
    reply = http.post(f"/collections/{name}/snapshots?wait=false")
    assert (reply.status_code, reply.json()["status"]) == (202, "accepted")
    assert len(eventually(lambda: client.list_snapshots(name))) == 1
    assert http.post(f"/collections/{name}-not/snapshots?wait=false").status_code == 404


def test_a_full_snapshot_is_a_backup(start_server, transport, tmp_path):
    with start_server() as server:
        client = server.client(transport)
        fill(client, "one", 1), fill(client, "two", 2)
        alias = m.CreateAlias(collection_name="two", alias_name="now")
        client.update_collection_aliases([m.CreateAliasOperation(create_alias=alias)])
        snapshot = client.create_full_snapshot()
        assert (client.list_full_snapshots(), client.list_snapshots("one")) == ([snapshot], [])
        (tmp_path / "file").write_bytes(httpx.get(f"{server.url}/snapshots/{snapshot.name}").content)
        client.delete_full_snapshot(snapshot.name)
        assert client.list_full_snapshots() == []
        client.delete_collection("one"), client.delete_collection("two")
        command = [
            os.environ["TRUENEAR_BINARY"],
            "backup",
            "restore",
            tmp_path / "file",
            f"--url={server.url}",
        ]
        subprocess.run(command, check=True, timeout=120)
        assert [client.count(name).count for name in ("one", "now")] == [1, 2]


def compact(server, name):
    job = httpx.post(f"{server.url}/v1/collections/{name}/compact").json()
    eventually(lambda: httpx.get(f"{server.url}/v1/jobs/{job['id']}").json()["state"] == "done")


def test_a_compaction_erases_the_snapshots_that_may_hold_its_collection(start_server, tmp_path):
    with start_server() as server:
        client = server.client("rest")
        fill(client, "c"), fill(client, "other", text="")
        client.create_snapshot("c"), client.create_full_snapshot(), client.create_snapshot("other")
        client.delete("c", m.Filter())
        compact(server, "c")
        assert not holds_secret(tmp_path / "data")
        lists = client.list_snapshots("c"), client.list_full_snapshots(), client.list_snapshots("other")
        assert [*map(len, lists)] == [0, 0, 1]


def test_a_snapshot_expires_unless_it_is_outside_the_data_directory(start_server, tmp_path):
    def save(server, name):
        client = server.client("rest")
        fill(client, name)
        described = httpx.post(f"{server.url}/collections/{name}/snapshots").json()["result"]
        client.delete_collection(name)
        return described

    with start_server() as server:
        assert "expiry_time" in save(server, "inside")
    assert holds_secret(tmp_path / "data/snapshots")
    outside = ["--erase-after=1s", f"--snapshot-dir={tmp_path / 'kept'}"]
    with start_server(*outside) as server:
        kept = save(server, "outside")
        assert "expiry_time" not in kept
        eventually(lambda: not any((tmp_path / "data/snapshots").iterdir()))
        fill(server.client("rest"), "outside", text="")
        compact(server, "outside")
    with start_server(*outside) as server:
        assert [it.name for it in server.client("rest").list_snapshots("outside")] == [kept["name"]]
    assert (holds_secret(tmp_path / "data"), holds_secret(tmp_path / "kept")) == (False, True)


def test_snapshots_stay_within_the_disk_budget_and_a_refused_one_leaves_nothing(start_server, tmp_path):
    with start_server("--disk-budget=16MiB") as server:
        client = server.client("rest", timeout=120)
        fill(client, "c", 5, "x" * 1_000_000)
        first = client.create_snapshot("c")
        reply = httpx.post(f"{server.url}/collections/c/snapshots", timeout=60)
        assert (reply.status_code, "disk budget" in reply.text) == (507, True), reply.text
        assert {file.name for file in (tmp_path / "data/snapshots").iterdir()} == {
            first.name,
            f"{first.name}.about",
        }
        client.upsert("c", [m.PointStruct(id=9, vector=[1, 1])])
        client.delete_snapshot("c", first.name)
        assert client.create_snapshot("c").size > first.size


@pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")
def test_a_token_reaches_only_the_snapshots_of_what_it_may_read_whole(start_server, transport, token):
    with start_server(f"--api-key={token.key}") as server:
        admin = server.client(transport, api_key=token.key)
        fill(admin, "c")
        earlier = admin.create_snapshot("c")
        admin.delete_collection("c")
        fill(admin, "c", text="")
        owner, reader = (server.client(transport, api_key=token("c", access)) for access in ("rw", "r"))
        own = owner.create_snapshot("c")
        assert reader.list_snapshots("c") == [own] and admin.list_snapshots("c") == [earlier, own]

        def download(key, snapshot):
            return httpx.get(
                f"{server.url}/collections/c/snapshots/{snapshot.name}", headers={"api-key": key}
            )

        keys = [token("c", "r"), token("c", "prw"), token("c", "rw", payload={"text": ""})]
        assert [download(key, own).status_code for key in keys] == [200, 403, 403]
        assert download(token("c", "rw"), earlier).status_code == 404
        for attempt in [lambda: reader.delete_snapshot("c", own.name), owner.list_full_snapshots]:
            with refused(403, "Forbidden"):
                attempt()
