#!/usr/bin/env python3
"""Times one batch of queries from Python beside the engine alone, on the same data in one run.

The paths are gRPC over loopback, gRPC over the Unix socket and, on a CUDA card with PyTorch, device input.
All must give equal results. See docs/bench.md.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import workload
from server import serving

import truenear

WARM_UP_CALLS = 20
BATCHES = 8
CHECKED_QUERIES = 8
# Whether each copies its results, and whether it waits on the stream rather than on the host.
DEVICE_PATHS = {
    "device_input": (True, False),
    "device_input_on_stream": (True, True),
    "device_input_in_place": (False, False),
}


def engine_times(args: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    options = {name: getattr(args, name) for name in ("device", "rows", "batch", "k", "calls")}
    options |= {
        "vectors": scratch / "vectors.npy",
        "queries": scratch / "queries.npy",
        "check": CHECKED_QUERIES,
    }
    command = [
        args.binary,
        "bench",
        "search",
        "--json",
        *(f"--{name}={value}" for name, value in options.items()),
    ]
    row: dict[str, Any] = json.loads(subprocess.check_output(command))["results"]["search"][0]
    return row


def median_ms(search: Callable[[Any], object], batches: Sequence[Any], calls: int) -> float:
    seconds = []
    for call in range(WARM_UP_CALLS + calls):
        started = time.perf_counter()
        search(batches[call % len(batches)])
        seconds.append(time.perf_counter() - started)
    return 1e3 * statistics.median(seconds[WARM_UP_CALLS:])


def time_device_input(
    docs: truenear.Collection, args: argparse.Namespace, batches: Sequence[Any], copy: bool, on_stream: bool
) -> tuple[float, Any]:
    """From a tensor that is ready to result tensors that are complete."""
    import torch

    with docs.device_session(queries_max=args.batch, k_max=args.k) as session:

        def search(queries: Any) -> truenear.DeviceResult:
            completion = session.search(queries, args.k, copy=copy)
            if not on_stream:
                return completion.result()
            found = completion.wait()
            torch.cuda.synchronize(session.device)
            return found

        tensors = [torch.from_numpy(batch).to(f"cuda:{session.device}") for batch in batches]
        return median_ms(search, tensors, args.calls), [
            [part.cpu().numpy() for part in search(it)] for it in tensors
        ]


def measure(args: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    rows = workload.generate("gaussian", args.rows + BATCHES * args.batch, args.dimension, seed=1)
    vectors, queries = rows[: args.rows], rows[args.rows :]
    np.save(scratch / "vectors.npy", vectors)
    np.save(scratch / "queries.npy", queries)
    engine, batches = engine_times(args, scratch), np.split(queries, BATCHES)

    times, answers = {}, []
    with (
        serving(args.binary, args.device, scratch, f"--unix-socket={scratch}/socket") as addresses,
        truenear.Client(addresses["grpc"]) as remote,
        truenear.Client(f"unix:{scratch}/socket") as local,
    ):
        docs = local.create_collection("docs", args.dimension, "cosine")
        docs.upsert(range(args.rows), vectors)
        for path, collection in ("grpc_tcp", remote.collection("docs")), ("grpc_socket", docs):
            times[path] = median_ms(functools.partial(collection.search, k=args.k), batches, args.calls)
            answers.append([list(collection.search(batch, args.k)) for batch in batches])
        if args.device.startswith("cuda"):
            for path, way in DEVICE_PATHS.items():
                times[path], found = time_device_input(docs, args, batches, *way)
                answers.append(found)

    scores = workload.true_scores(vectors, queries[:CHECKED_QUERIES], "cosine")
    pairs = (
        zip(ours, theirs, strict=True)
        for other in answers
        for ours, theirs in zip(answers[0], other, strict=True)
    )
    return {
        "engine_ms": engine["p50_ms"],
        "engine_device_ms": engine["device_ms"],
        **{f"{path}_ms": median for path, median in times.items()},
        **{f"{path}_ratio": median / engine["p50_ms"] for path, median in times.items()},
        "recall": workload.recall(scores, answers[0][0][0].astype(np.int64)),
        "equal": all(np.array_equal(ours, theirs) for pair in pairs for ours, theirs in pair),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--binary", default=os.environ.get("TRUENEAR_BINARY", "target/release/truenear"))
    parser.add_argument("--device", default="cuda:0")
    for name, default in {"rows": 1_000_000, "dimension": 768, "batch": 1024, "k": 10, "calls": 300}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    with tempfile.TemporaryDirectory() as scratch:
        figures = measure(parser.parse_args(), Path(scratch))
    print(json.dumps(figures, indent=2))
    return 0 if figures["equal"] else 1


if __name__ == "__main__":
    sys.exit(main())
