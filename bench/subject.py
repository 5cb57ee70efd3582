"""Truenear, measured through `truenear bench`, and its card as the driver sees it."""

import json
import signal
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

from peers import Job

SAMPLE_MS = 100


@dataclass(frozen=True)
class Measured:
    report: dict[str, Any]
    # The most memory that the card held during the run, less what it held before.
    driver_bytes: int | None


def default_device(binary: str) -> str:
    """The first device that `auto` takes."""
    probe = [binary, "bench", "search", "--rows=1", "--dimension=1", "--batch=1", "--calls=1", "--json"]
    return str(json.loads(subprocess.check_output(probe))["setup"]["device"]).split(" + ")[0]


def measure(binary: str, device: str, workload: str, job: Job, extra: dict[str, object]) -> Measured:
    options = {
        "device": device,
        "vectors": job.vectors,
        "queries": job.queries,
        "rows": job.rows,
        "metric": job.metric,
        "k": job.k,
        "batch": ",".join(map(str, job.batches)),
        "bags": ",".join(f"{bags}x{length}" for bags, length in job.bags),
        "pool-mode": job.pool_mode,
        "calls": job.calls,
        "seconds": job.seconds,
        "check": job.check,
        "seed": job.seed,
        **{name: value for name, value in extra.items() if value is not None},
    }
    command = [binary, "bench", workload, "--json", *(f"--{name}={value}" for name, value in options.items())]
    sampler = start_sampler(job.gpu)
    try:
        report = json.loads(subprocess.check_output(command))
    finally:
        growth = stop_sampler(*sampler) if sampler else None
    return Measured(report, growth)


def start_sampler(gpu: int | None) -> tuple[subprocess.Popen[str], int] | None:
    """Starts sampling the card's used memory, and gives the MiB in use now."""
    if gpu is None:
        return None
    query = ["nvidia-smi", f"--id={gpu}", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    try:
        before = int(subprocess.check_output(query))
        return subprocess.Popen([*query, "-lms", str(SAMPLE_MS)], stdout=subprocess.PIPE, text=True), before
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(f"not measuring device memory: {error}", file=sys.stderr)
        return None


def stop_sampler(sampler: subprocess.Popen[str], before: int) -> int | None:
    sampler.send_signal(signal.SIGINT)  # On this signal it flushes its output.
    try:
        output, _ = sampler.communicate(timeout=2)
    except subprocess.TimeoutExpired:
        sampler.kill()
        output, _ = sampler.communicate()
    samples = [int(word) for word in output.split() if word.isdigit()]
    return (max(samples) - before) << 20 if samples else None
