"""Default budgets follow a cgroup's limit wherever it is set. The cgroups here are plain files."""

import json
import shutil
from pathlib import Path

import pytest
from running import Server, binary, passes, run, started, wait_for

LIMIT = 512 << 20
VERSIONS = {
    "v1": ("4:memory:", "cgroup cgroup rw,memory", "memory.limit_in_bytes", "memory.usage_in_bytes", 2**62),
    "v2": ("0::", "cgroup2 cgroup2 rw", "memory.max", "memory.current", "max"),
}
# The shell covers its own two files in a private mount namespace, and then becomes the server.
IN_CGROUP = 'for f in cgroup mountinfo; do mount --bind "$0/$f" /proc/$$/$f || exit; done; exec "$@"'


def in_cgroup(tmp_path: Path, version: str, limited: str) -> list[str | Path]:
    """The command that runs the server two levels below the root, with LIMIT set at one level."""
    if not shutil.which("unshare") or run("unshare", "-Urm", "true").returncode != 0:
        pytest.skip("this user cannot make a mount namespace")
    hierarchy, mount, limit_file, usage_file, unlimited = VERSIONS[version]
    for name in ["tree", "tree/jobs", "tree/jobs/server"]:
        folder = tmp_path / name
        folder.mkdir()
        other = 2 * LIMIT if name == "tree/jobs/server" else unlimited
        (folder / limit_file).write_text(f"{LIMIT if name == limited else other}\n")
        (folder / usage_file).write_text("0\n")
        (folder / "memory.stat").write_text("anon 0\ntotal_rss 0\n")
    (tmp_path / "cgroup").write_text(f"{hierarchy}/jobs/server\n")
    (tmp_path / "mountinfo").write_text(f"1 0 0:1 / {tmp_path}/tree rw - {mount}\n")
    return ["unshare", "-Urm", "sh", "-c", IN_CGROUP, tmp_path, binary()]


@pytest.mark.parametrize("limited", ["tree", "tree/jobs", "tree/jobs/server"])
@pytest.mark.parametrize("version", VERSIONS)
def test_the_tightest_limit_above_the_process_sets_the_budget(
    tmp_path: Path, version: str, limited: str
) -> None:
    listed = passes(*in_cgroup(tmp_path, version, limited), "devices", "--json")
    cpu = next(device for device in json.loads(listed)["devices"] if device["id"] == "cpu")
    assert (cpu["memory_total"], cpu["memory_budget"]) == (LIMIT, LIMIT // 4 * 3)


def test_the_budget_for_filter_columns_fits_the_limit_too(tmp_path: Path) -> None:
    command = [*in_cgroup(tmp_path, "v2", "tree/jobs"), "serve", "--device=cpu", "--log-format=json"]
    command += [f"--data-dir={tmp_path}/data", "--http=127.0.0.1:0", "--grpc=127.0.0.1:0"]
    with started(command, tmp_path / "log") as process:
        server = Server(process, tmp_path / "log", None)
        wait_for("the load", lambda: server.ask("GET", "/readyz"))
        assert f"truenear_filter_memory_budget_bytes {LIMIT // 8}\n" in server.ask("GET", "/metrics")
