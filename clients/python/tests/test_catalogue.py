import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from servers import key_is, random_rows, refused

import truenear
from truenear._schema import SERVICE


def test_collections_and_aliases_come_and_go(client, line):
    alias = f"{line.name}-alias"
    assert client.create_collection(line.name, 2, "l2").count() == 10
    with refused(truenear.ConflictError, "collection_exists"):
        client.create_collection(line.name, 3, "l2")
    with pytest.raises(ValueError, match="cosine, dot, l2, manhattan"):
        client.create_collection("other", 3, "euclid")
    client.set_alias(alias, line.name)
    assert (
        client.get_alias(alias)
        == client.list_aliases()[alias]
        == client.collection(alias).info().name
        == line.name
    )
    client.delete_alias(alias)
    with refused(truenear.NotFoundError, "alias_not_found"):
        client.get_alias(alias)
    assert line.name in [info.name for info in client.list_collections()]
    assert client.delete_collection(line.name).count == 10
    with refused(truenear.NotFoundError, "collection_not_found", line.name):
        line.count()


def test_devices_are_described(client):
    [cpu] = client.list_devices().devices
    assert (cpu.id, cpu.lost) == ("cpu", None) and 0 < cpu.memory_budget <= cpu.memory_total


def test_a_snapshot_round_trips_and_a_failure_leaves_the_old_file(client, name, tmp_path):
    vectors, file = random_rows(3000, 256), tmp_path / "docs.snapshot"
    docs = client.create_collection(name, 256, "dot")
    docs.upsert(range(3000), vectors)
    docs.save_snapshot(file)
    with refused(truenear.NotFoundError, "collection_not_found"):
        client.collection("absent").save_snapshot(file)
    assert list(tmp_path.iterdir()) == [file]
    assert file.stat().st_mode & 0o007 == 0
    assert client.restore_snapshot(f"{name}-copy", file).count == 3000
    assert np.array_equal(client.collection(f"{name}-copy").get(range(3000)).vectors, vectors)
    with refused(truenear.ConflictError, "collection_exists"):
        client.restore_snapshot(name, file)
    for size in 2_000_000, 0:
        file.write_bytes(file.read_bytes()[:size])
        with refused(truenear.InvalidRequestError, "invalid_snapshot"):
            client.restore_snapshot(f"{name}-cut", file)
    with pytest.raises(FileNotFoundError):
        client.restore_snapshot("never", tmp_path / "absent")


def test_a_map_is_a_job_that_can_be_waited_for(client, name):
    docs, seen = client.create_collection(name, 8, "l2"), []
    docs.upsert(range(120), random_rows(120, 8), [{"even": n % 2 == 0} for n in range(120)])
    started = docs.start_map(filter=key_is("even", True), limit=50, seed=3)
    done = client.wait_for_job(started, on_progress=seen.append)
    assert (done.id, done.kind, done.collection, done.state, seen[-1].progress) == (
        started.id,
        "map",
        name,
        "done",
        1,
    )
    assert done.map.xy.shape == (50, 2) and np.isfinite(done.map.xy).all() and done.map.matches == 60
    assert len(set(done.map.ids.tolist())) == 50 and not (done.map.ids % 2).any()
    assert client.cancel_job(started.id).state == "done" and started.id in [
        job.id for job in client.list_jobs()
    ]
    with refused(truenear.NotFoundError, "job_not_found"):
        client.get_job("absent")


def test_an_index_serves_only_searches_with_probes(client, name):
    docs, vectors = client.create_collection(name, 8, "l2"), random_rows(2000, 8)
    docs.upsert(range(2000), vectors)
    exact = docs.search(vectors[:5]).ids
    index = client.wait_for_job(docs.create_index(lists=16)).index
    assert (index.kind, index.lists, index.error) == ("ivf", 16, None) and 0 < index.recall[1] <= 1
    assert [(found.lists, found.recall) for found in docs.info().indexes] == [(16, index.recall)]
    assert np.array_equal(docs.search(vectors[:5], probes=16).ids, exact)
    assert docs.search(vectors[:5], 1, per_query=[{"probes": 1}] * 5).ids[:, 0].tolist() == [0, 1, 2, 3, 4]
    assert [client.wait_for_job(docs.delete_index()).deleted_index for _ in range(2)] == [True, False]
    with pytest.raises(truenear.InvalidRequestError, match="index"):
        docs.search(vectors[:5], probes=1)


def test_a_recall_is_an_option_and_a_default(client, name):
    docs, vectors = client.create_collection(name, 8, "l2"), random_rows(200, 8)
    docs.upsert(range(200), vectors)
    assert (docs.info().recall, docs.info().cells) == (None, [])
    assert docs.update(recall=0.75).recall == docs.update().recall == 0.75
    assert docs.search(vectors[:2], 1, recall=0.9, per_query=[{}, {"recall": 1}]).ids[:, 0].tolist() == [0, 1]
    with pytest.raises(truenear.InvalidRequestError, match="recall"):
        docs.search(vectors[:2], recall=0.1)
    client.wait_for_job(docs.create_index(lists=4))
    assert [(cells.cells, cells.pending_rows, cells.measured_recall) for cells in docs.info().cells] == [
        (4, 0, None)
    ]
    assert docs.update(recall=1).recall is None


def test_a_compaction_frees_what_was_deleted(client, name):
    docs = client.create_collection(name, 8, "l2")
    docs.upsert(range(100), random_rows(100, 8))
    docs.delete(range(10))
    job = client.wait_for_job(docs.compact())
    assert job.kind == "compact" and job.freed_bytes >= 10 * 8 * 4 and docs.count() == 90


def test_a_wait_ends_at_its_timeout_or_when_the_job_is_cancelled(client, name):
    docs = client.create_collection(name, 8, "l2")
    docs.upsert(range(50_000), random_rows(50_000, 8))
    job = docs.start_map()
    with refused(truenear.DeadlineExceededError, "deadline_exceeded", job.id):
        client.wait_for_job(job, timeout=0)
    assert client.cancel_job(job).state == "cancelled"
    with refused(truenear.JobError, "cancelled"):
        client.wait_for_job(job)


@pytest.mark.parametrize(
    ("blocking", "awaited"),
    [(truenear.Client, truenear.AsyncClient), (truenear.Collection, truenear.AsyncCollection)],
)
def test_both_clients_take_the_same_arguments(blocking, awaited):
    def methods(kind):
        public = (name for name in dir(kind) if name == "__init__" or not name.startswith("_"))
        return {name: inspect.signature(getattr(kind, name)).parameters for name in public}

    assert methods(blocking) == methods(awaited)


def test_a_lone_server_is_in_no_cluster_and_takes_the_read_options(client, line):
    assert client.get_cluster() == truenear.Cluster(None, None, 0, {}, None, {})
    with pytest.raises(truenear.TruenearError, match="needs a cluster"):
        client.drain_node("a:1")
    sequence = line.info().sequence
    assert line.with_consistency("local", min_sequence=sequence).count() == 10
    ahead = line.with_consistency("local", min_sequence=sequence + 1)
    with pytest.raises(truenear.TruenearError, match="min_sequence"):
        ahead.count()
    assert ahead.with_consistency("fresh").count() == line.count() == 10
    with pytest.raises(truenear.TruenearError, match="`fresh` or `local`"):
        line.with_consistency("quorum").count()


def test_the_package_is_typed_and_makes_every_call_of_the_service():
    folder = Path(truenear.__file__).parent
    source = "".join(file.read_text() for file in folder.rglob("*.py"))
    # UpsertStream is the streamed form of Upsert.
    assert set(SERVICE.methods_by_name) - set(re.findall(r'"(\w+)"', source)) == {"UpsertStream"}
    assert (folder / "py.typed").exists()
