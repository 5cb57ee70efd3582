import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MINIO = ROOT / ".tools/minio/bin/minio"


@pytest.mark.needs_binary
@pytest.mark.skipif(not MINIO.exists(), reason="MinIO is missing")
def test_a_tiny_cluster_gives_every_figure(tmp_path):
    sizes = "--rows=200 --search-rows=100 --dimension=8 --writers=20 --clients=4 --seconds=0.2 --delay-ms=50"
    command = [sys.executable, ROOT / "bench/cluster.py", f"--binary={os.environ['TRUENEAR_BINARY']}"]
    command += [f"--minio={MINIO}", f"--scratch={tmp_path}", *sizes.split()]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    figures = {
        line[:16].strip(): {name: float(value) for name, value in re.findall(r"(\w+) (\S+)", line[24:])}
        for line in printed.splitlines()
    }
    assert len(figures) == 14
    assert figures["bucket"]["put_ms"] > 50 and figures["writers 1"]["p50_ms"] > 50
    assert figures["writers 1"]["writes_per_put"] == 1 < figures["writers 20"]["writes_per_put"]
    assert figures["failover"]["longest_gap_s"] > 3
    assert list(tmp_path.iterdir()) == []
