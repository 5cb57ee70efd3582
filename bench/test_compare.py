"""The comparison, on the CPU at a tiny size, against the binary that TRUENEAR_BINARY names."""

import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import subject
import workload

SCRIPT = Path(__file__).with_name("compare.py")
QUICK = ["--device=cpu", "--calls=4", "--seconds=0", "--check=6"]


def compare(*args, script=SCRIPT, **environment):
    command = [sys.executable, script, *QUICK, *args]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)


def report(*args):
    done = compare("--json", *args)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def installed(*names):
    return [name for name in names if importlib.util.find_spec(name)]


@pytest.mark.needs_binary
@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_every_system_finds_the_true_neighbours_in_a_file(tmp_path, metric):
    random = np.random.default_rng(1)
    vectors = random.standard_normal((500, 12)) * random.uniform(0.5, 2, (500, 1))
    np.save(tmp_path / "vectors.npy", vectors.astype(np.float32))
    found = report("--vectors", tmp_path / "vectors.npy", "--batch=1,5", f"--metric={metric}")

    peers = installed("faiss", "torch")
    assert set(found["skipped"]) == {"faiss", "cuvs", "torch"} - set(peers)
    assert (found["setup"]["rows"], found["setup"]["metric"]) == (450, metric)
    assert [row["batch"] for row in found["results"]] == [1, 5]
    for row in found["results"]:
        assert {row[f"{name}_recall"] for name in ["truenear", *peers]} == {1}
        if peers:
            assert row["speedup_over_best"] == min(row[f"{name}_ms"] for name in peers) / row["truenear_ms"]


@pytest.mark.needs_binary
def test_a_missing_peer_is_skipped_and_a_crashed_one_fails_the_run(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('not here')")
    (tmp_path / "faiss.py").write_text("import os; os._exit(1)")
    done = compare("--rows=200", "--dimension=8", "--batch=2", "--data=clustered", PYTHONPATH=str(tmp_path))
    assert done.returncode == 1
    assert "truenear_recall" in done.stdout
    assert "torch skipped: not here" in done.stdout
    assert "faiss FAILED" in done.stdout


@pytest.mark.needs_binary
def test_both_sides_pool_the_same_ids():
    command = [os.environ["TRUENEAR_BINARY"], "bench", "pool", *QUICK, "--json", "--seed=7"]
    ours = json.loads(subprocess.check_output([*command, "--rows=300", "--dimension=8", "--bags=5x3"]))
    assert ours["results"]["pool"][0]["id_sum"] == workload.bag_ids(7, 0, 15, 300).sum()

    found = report("pool", "--rows=300", "--bags=5x3")
    assert [(row["bags"], row["length"]) for row in found["results"]] == [(5, 3)]
    assert ("speedup" in found["results"][0]) == bool(installed("torch"))


@pytest.mark.needs_binary
@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_every_index_gets_the_least_effort_that_reaches_each_recall(metric):
    options = ["--rows=3000", "--dimension=24", "--data=gaussian", "--batch=64", "--recall=0.6,0.995"]
    done = compare("--json", *options, f"--metric={metric}", script=SCRIPT.with_name("approximate.py"))
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    low, high = found["results"]
    assert (low["recall"] >= 0.6, high["recall"] >= 0.995) == (True, True)
    assert found["skipped"]["cagra"] == "it runs only on a card"
    if not installed("faiss"):
        pytest.skip("faiss is not installed, so only Truenear was measured")
    for peer in ["hnsw", "ivf"]:
        assert 0.6 <= low[f"{peer}_recall"] < 0.995 <= high[f"{peer}_recall"]
    assert low["ivf_recall"] < 0.7


def test_far_queries_are_half_noise():
    queries = 3 * workload.generate("gaussian", 200, 512, seed=1)
    far = workload.far_from(queries, seed=1)
    cosines = np.vecdot(far / workload.lengths(far), queries / 3)
    assert cosines.mean() == pytest.approx(0.5**0.5, abs=0.01)


def test_recall_counts_ties_but_not_misses_or_repeats():
    scores = np.array([[4.0, 3.0, 3.0, 1.0]])
    recalls = [workload.recall(scores, np.array([ids])) for ids in ([0, 1], [0, 2], [0, 3], [0, 0], [0, -1])]
    assert recalls == [1, 1, 0.5, 0.5, 0.5]


def test_a_file_that_is_no_float32_matrix_is_refused_by_name(tmp_path):
    np.save(tmp_path / "ids.npy", np.arange(5))
    done = compare("--vectors", tmp_path / "ids.npy")
    assert done.returncode == 1
    assert "ids.npy holds int64 of shape (5,)" in done.stderr


def test_driver_memory_is_the_peak_less_the_level_before(tmp_path, monkeypatch):
    mock = tmp_path / "nvidia-smi"
    looping = f"printf '100\\n164\\n130\\n'; touch {tmp_path}/sampled; exec sleep 60"
    mock.write_text(f"#!/bin/sh\ncase $* in *-lms*) {looping};; *) echo 100;; esac\n")
    mock.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    sampler, before = subject.start_sampler(0)
    while sampler.poll() is None and not (tmp_path / "sampled").exists():
        time.sleep(0.01)
    assert subject.stop_sampler(sampler, before) == 64 << 20


def test_rows_gather_around_as_many_centres_as_asked_and_as_closely():
    rows = workload.generate("clustered", 5000, 512, seed=1, clusters=workload.Clusters(3, 0.2))
    near = rows[:60] @ rows.T > 0.5
    assert len(np.unique(near, axis=0)) == 3
    assert (rows[:60] @ rows.T)[near].mean() == pytest.approx(1 / (1 + 0.2**2), abs=0.005)


@pytest.mark.needs_binary
def test_clusters_are_reported_with_the_figures():
    setup = report("--rows=200", "--dimension=8", "--batch=2", "--clusters=2", "--peers")["setup"]
    assert (setup["data"], setup["clusters"], setup["spread"]) == ("clustered", 2, 0.5)
