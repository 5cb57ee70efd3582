"""The map benchmark, on the CPU at a tiny size, against the binary that TRUENEAR_BINARY names."""

import json
import os
import subprocess
import sys
from pathlib import Path

import faithfulness
import numpy as np
import pytest

# A stand-in for the package, whose map is the rows' first two components.
PACKAGE = """
class PaCMAP:
    def fit_transform(self, rows, init): return rows[:, :2]
"""


def measure(folder, vectors, labels, *options):
    np.save(folder / "vectors.npy", vectors.astype(np.float32))
    np.save(folder / "labels.npy", labels)
    (folder / "pacmap.py").write_text(PACKAGE)
    command = [
        sys.executable,
        Path(__file__).with_name("maps.py"),
        "--device=cpu",
        "--metric=l2",
        "--seeds=1",
    ]
    command += [f"--vectors={folder}/vectors.npy", f"--labels={folder}/labels.npy", *options]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(folder)}
    )
    assert not done.stderr
    return done.returncode, *map(json.loads, done.stdout.splitlines())


def test_a_faithful_map_scores_one_and_a_random_map_scores_chance():
    random, asked = np.random.default_rng(0), np.arange(600)
    plane, noise = random.standard_normal((2, 600, 2), np.float32)
    labels = (plane[:, 0] > 0).astype(np.int64)
    faithful, chance = (faithfulness.neighbours(xy, asked) for xy in (plane, noise))
    assert faithfulness.trustworthiness(plane, asked, faithful) == 1
    assert faithfulness.label_accuracy(labels, asked, faithful) > 0.95
    assert faithfulness.trustworthiness(plane, asked, chance) == pytest.approx(0.5, abs=0.03)
    assert faithfulness.label_accuracy(labels, asked, chance) == pytest.approx(0.5, abs=0.08)


@pytest.mark.needs_binary
def test_a_map_parts_clusters_that_two_components_cannot(tmp_path):
    labels = np.arange(1200) % 20
    vectors = 10 * np.eye(20)[labels] + np.random.default_rng(0).standard_normal((1200, 20))
    status, ours, theirs = measure(tmp_path, vectors, labels, "--searches")
    assert (status, ours["device"], ours["label_accuracy"]) == (0, "cpu", 1)
    assert ours["trustworthiness"] > 0.98 > theirs["trustworthiness"]
    assert ours["search_during_ms"]["p50"] > 0


@pytest.mark.needs_binary
def test_a_shortfall_fails_the_run(tmp_path):
    # Only the stand-in sees these labels, which lie along an axis of next to no spread.
    random = np.random.default_rng(0)
    vectors = random.standard_normal((300, 6)) * [1e-3, 1e-3, 1, 1, 1, 1]
    status, ours, theirs = measure(tmp_path, vectors, vectors[:, 0] > 0)
    assert status == 1
    assert ours["label_accuracy"] < 0.7 < theirs["label_accuracy"]
