#!/usr/bin/env python3
"""Measures `truenear import`: its rate beside that of `truenear bench ingest`, and its peak memory."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from import_files import LARGE_FILES, write_documents, write_large, write_npy
from server import serving

MIB = 1 << 20


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mib: float
    output: str
    succeeded: bool


def run_import(binary: str, address: str, path: Path) -> Run:
    """Times the whole process. Its peak includes this one's, which is why others write the files."""
    started = time.perf_counter()
    command = [binary, "import", path.name, str(path), f"--url=http://{address}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    output = output.replace(f"{path.parent}/", "").partition("\n")[0]
    return Run(time.perf_counter() - started, usage.ru_maxrss / 1024, output, status == 0)


def rate(args: argparse.Namespace, scratch: Path) -> bool:
    path = scratch / f"rate.{args.format}"
    with ProcessPoolExecutor(1) as pool:
        pool.submit(
            write_npy if args.format == "npy" else write_documents, path, args.rows, args.dimension
        ).result()
    runs = []
    for _ in range(args.repeats):
        with serving(args.binary, args.device, scratch) as addresses:
            runs.append(run_import(args.binary, addresses["http"], path))
        if not runs[-1].output.startswith(f"imported {args.rows} points"):
            sys.exit(runs[-1].output)
    imported = args.rows / statistics.median(run.seconds for run in runs)
    each = ", ".join(f"{run.seconds:.2f}" for run in runs)
    print(f"import: {imported:,.0f} points/s ({each} s), peak {max(run.peak_mib for run in runs):.0f} MiB")
    path.unlink()
    if args.format != "npy":
        return True

    bench = [args.binary, "bench", "ingest", "--json", "--check=1", f"--device={args.device}"]
    bench += [f"--rows={args.rows}", f"--dimension={args.dimension}", f"--scratch-dir={scratch}"]
    for label, flags in [("in process", []), ("through gRPC", ["--serve"])]:
        for row in json.loads(subprocess.check_output([*bench, *flags]))["results"]["ingest"]:
            theirs = row["points_per_s"]
            case = f"bench ingest {label}, writers={row['writers']}"
            print(f"{case}: {theirs:,.0f} points/s; import is {imported / theirs:.0%} of it")
    return True


def memory(args: argparse.Namespace, scratch: Path) -> bool:
    all_as_expected = True
    print(f"{'file':<22}{'file_mib':>9}{'peak_mib':>9}{'seconds':>9}  outcome")
    for name, (_, is_valid) in LARGE_FILES.items():
        if args.only and name not in args.only:
            continue
        if name.endswith((".parquet", ".feather")) and not find_spec("pyarrow"):
            print(f"{name:<22}skipped: pyarrow is not installed")
            continue
        path = scratch / name
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_large, name, path, args.mib * MIB).result()
        with serving(args.binary, args.device, scratch) as addresses:
            run = run_import(args.binary, addresses["http"], path)
        file_mib = path.stat().st_size / MIB
        print(f"{name:<22}{file_mib:>9.0f}{run.peak_mib:>9.0f}{run.seconds:>9.1f}  {run.output}")
        all_as_expected &= run.succeeded == is_valid and run.peak_mib < 512
        path.unlink()
    return all_as_expected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["rate", "memory"])
    parser.add_argument("--binary", default=os.environ.get("TRUENEAR_BINARY", "target/release/truenear"))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--scratch-dir", help="where the files and the server's data go")
    parser.add_argument("--format", choices=["npy", "parquet"], default="npy", help="for rate")
    parser.add_argument("--rows", type=int, default=1_000_000, help="for rate")
    parser.add_argument("--dimension", type=int, default=768, help="for rate")
    parser.add_argument(
        "--repeats", type=int, default=3, help="for rate: imports, of which the median counts"
    )
    parser.add_argument("--mib", type=int, default=1024, help="for memory: each file's size, unpacked")
    parser.add_argument("--only", nargs="+", choices=LARGE_FILES, help="for memory: just these files")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="truenear-bench-", dir=args.scratch_dir) as scratch:
        sys.exit(not {"rate": rate, "memory": memory}[args.workload](args, Path(scratch)))


if __name__ == "__main__":
    main()
