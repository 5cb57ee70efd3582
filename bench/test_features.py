import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from feature.cases import CASES

ROOT = Path(__file__).parents[1]


@pytest.mark.needs_binary
def test_every_case_goes_through_every_interface_that_has_it(tmp_path):
    command = [sys.executable, ROOT / "bench/features.py", f"--scratch-dir={tmp_path}", "--json"]
    command += ["--rows=200", "--dimension=4", "--seconds=0"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "clients/python/src")}
    timings = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment).stdout)
    for case in CASES:
        gaps = {one["interface"]: one["gap"] for one in timings if one["case"] == case}
        assert all(gaps[name] > 0 for name in ["rest", "grpc", "python", "python_async"]), case
    searched = {one["interface"] for one in timings if one["case"] == "batch of 64"}
    assert {"rest_npy", "qdrant_rest", "qdrant_grpc", "qdrant_edge"} < searched
    assert sum(one["interface"] == "command" for one in timings) == 6
    assert list(tmp_path.iterdir()) == []
