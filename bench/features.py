#!/usr/bin/env python3
"""Times every feature through every interface, and ranks the gaps. docs/bench.md says what each figure is.

It needs the Python client, pyarrow, qdrant-client and qdrant-edge-py.
"""

import argparse
import asyncio
import contextlib
import http.client
import inspect
import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
from feature import native, qdrant
from feature.cases import CASES, Case, Request
from feature.data import Data
from feature.native import COLLECTION, Call
from feature.peer import Peer
from feature.recorder import Recorder
from node import Node
from qdrant_client import QdrantClient

import truenear

INDEXES = {"text": "text", "tag": "keyword", "doc": "integer", "time": "integer"}
CALLS_MAX, PEER = 200, "qdrant_edge"
# The cheapest request that both protocols have. Its time is that of the interface itself.
EMPTY = Request("count", {}, {})

Interface = Callable[[Request], Call | None]


@dataclass
class Timing:
    rows: int
    case: str
    interface: str
    ms: float
    # The mean time from a request's head to its reply, as the server's metrics have it.
    server_ms: float | None = None
    # What it could take, and where that figure is from.
    goal_ms: float | None = None
    goal: str = ""

    def gap(self) -> float:
        return self.ms / self.goal_ms if self.goal_ms else 0


def served_seconds(node: Node) -> float:
    sums = re.findall(
        r"^truenear_request_duration_seconds_sum(.+) (\S+)$", node.request("GET", "/metrics"), re.M
    )
    return sum(float(seconds) for labels, seconds in sums if "/metrics" not in labels)


async def timed(call: Call) -> float:
    started = time.perf_counter()
    if inspect.isawaitable(outcome := call()):
        await outcome
    return time.perf_counter() - started


async def measure(
    node: Node, interface: Interface, make: Callable[[], Request], seconds: float
) -> tuple[float, float] | None:
    """The median milliseconds of a call, and the server's mean. Each call has a request of its own."""
    started = time.perf_counter()
    if (first := interface(make())) is None:
        return None
    warm_up = await timed(first)
    if time.perf_counter() - started > 20 * seconds:
        # A call that is this long, or this long in the making, is timed only once more.
        count = 1
    else:
        count = min(CALLS_MAX, max(3, int(seconds / warm_up)))
    calls: list[Call | None] = []
    deadline = time.perf_counter() + seconds
    while len(calls) < count and (len(calls) < 3 or time.perf_counter() < deadline):
        calls.append(interface(make()))
    before = served_seconds(node)
    times = [await timed(call) for call in calls if call]
    return 1e3 * statistics.median(times), 1e3 * (served_seconds(node) - before) / len(times)


@contextlib.contextmanager
def interfaces_of(node: Node) -> Iterator[dict[str, Interface]]:
    """All but the asynchronous client."""
    with (
        contextlib.closing(http.client.HTTPConnection(node.http)) as connection,
        contextlib.closing(Recorder(node.grpc)) as recorder,
        truenear.Client(node.grpc) as client,
        truenear.Client(f"127.0.0.1:{recorder.port}") as recorded,
    ):
        theirs = QdrantClient(
            node.url,
            grpc_port=recorder.port,
            prefer_grpc=True,
            check_compatibility=False,
            cloud_inference=True,
        )
        yield {
            "rest": partial(native.rest, connection),
            "rest_npy": partial(native.rest_npy, connection),
            "grpc": lambda request: recorder.replay(native.python(recorded.collection(COLLECTION), request)),
            "python": partial(native.python, client.collection(COLLECTION)),
            "qdrant_rest": partial(qdrant.rest, connection),
            "qdrant_grpc": lambda request: recorder.replay(qdrant.through_client(theirs, request)),
        }


async def time_requests(args: argparse.Namespace, node: Node, data: Data, peer: Peer | None) -> list[Timing]:
    async def time_case(name: str, case: Case, interfaces: dict[str, Interface]) -> dict[str, Timing]:
        measured = {
            it: await measure(node, of, partial(case, data), args.seconds) for it, of in interfaces.items()
        }
        return {it: Timing(data.rows, name, it, *times) for it, times in measured.items() if times}

    timings = []
    with interfaces_of(node) as interfaces:
        async with truenear.AsyncClient(node.grpc) as client:
            interfaces["python_async"] = partial(native.python, client.collection(COLLECTION))
            empty = await time_case("an empty request", lambda _: EMPTY, interfaces)
            empty["rest_npy"] = empty["rest"]
            interfaces |= {PEER: peer.prepare} if peer else {}
            for name, case in CASES.items():
                if not re.search(args.only, name):
                    continue
                ours = await time_case(name, case, interfaces)
                theirs = ours.pop(PEER, None)
                goals = [(min(one.server_ms or one.ms for one in ours.values()), "server")]
                work_ms, goal = min(goals + ([(theirs.ms / 2, "peer")] if theirs else []))
                for one in ours.values():
                    one.goal_ms, one.goal = work_ms + empty[one.interface].ms, goal
                timings += [*ours.values(), *([theirs] if theirs else [])]
    return [one for name, one in empty.items() if name != "rest_npy"] + timings


def copy_ms(file: Path) -> float:
    """The time to write a file's bytes again, and to sync them."""
    started, copy = time.perf_counter(), file.with_suffix(".copy")
    shutil.copyfile(file, copy)
    with copy.open("rb") as written:
        os.fsync(written.fileno())
    took = 1e3 * (time.perf_counter() - started)
    copy.unlink()
    return took


def time_command(
    args: argparse.Namespace, node: Node, rows: int, command: str, file: Path, *options: str
) -> Timing:
    started = time.perf_counter()
    words = [args.binary, *command.split(), str(file), *options, f"--url={node.url}"]
    if (done := subprocess.run(words, capture_output=True, text=True)).returncode != 0:
        raise RuntimeError(done.stderr)
    timing = Timing(
        rows,
        f"{command.rsplit(maxsplit=1)[0]} {file.suffix}",
        "command",
        1e3 * (time.perf_counter() - started),
    )
    if not options:
        timing.goal_ms, timing.goal = copy_ms(file), "copy"
    return timing


def time_size(args: argparse.Namespace, rows: int, folder: Path) -> list[Timing]:
    data, points = Data(rows, args.dimension, args.seed), folder / "points.parquet"
    data.save(points)
    with contextlib.ExitStack() as stack:
        node = stack.enter_context(Node(args.binary, folder, 0, f"--device={args.device}"))
        command = partial(time_command, args, node, rows)
        timings = [command(f"import {COLLECTION}", points)]
        if re.search(args.only, "commands"):
            np.save(queries := folder / "queries.npy", data.vectors(10_000))
            timings.append(command(f"search {COLLECTION}", queries, f"--out={folder}/hits.parquet"))
            timings.append(command(f"export {COLLECTION}", folder / "export.parquet"))
            timings.append(command(f"snapshot save {COLLECTION}", folder / "docs.snapshot"))
            timings.append(command("snapshot restore copy", folder / "docs.snapshot"))
            node.ask("DELETE", "collections/copy")
            node.stop()
            node.start()
            timings.append(Timing(rows, "restart", "command", 1e3 * node.start_seconds))
        for key, kind in INDEXES.items():
            node.ask("PUT", f"collections/{COLLECTION}/payload-indexes", {"key": key, "kind": kind})
        peer = None
        if rows <= args.peer_rows_max:
            peer = stack.enter_context(
                contextlib.closing(Peer(folder / "peer", points, args.dimension, INDEXES))
            )
        return timings + asyncio.run(time_requests(args, node, data, peer))


def print_report(timings: list[Timing], worst: int) -> None:
    interfaces = list(dict.fromkeys(one.interface for one in timings))
    print(f"{'rows':>8} {'milliseconds':<27}{'server':>9}", *(f"{name:>12}" for name in interfaces))
    for rows, case in dict.fromkeys((one.rows, one.case) for one in timings):
        own = {one.interface: one for one in timings if (one.rows, one.case) == (rows, case)}
        least = min((one.server_ms for one in own.values() if one.server_ms), default=None)
        cells = (f"{own[name].ms:12.2f}" if name in own else " " * 12 for name in interfaces)
        print(f"{rows:8} {case:<27}{f'{least:.2f}' if least else '':>9}", *cells)
    print("\nThe widest gaps")
    for one in sorted(timings, key=Timing.gap, reverse=True)[:worst]:
        served = f", {one.server_ms:.2f} of them in the server" if one.server_ms else ""
        what = f"{one.rows:8} {one.case:<27} {one.interface:<12}"
        print(f"{one.gap():6.1f} x {one.goal:<6} {what} {one.ms:.2f} ms{served}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default=os.environ.get("TRUENEAR_BINARY", "target/release/truenear"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--scratch-dir", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 1_000_000])
    parser.add_argument("--peer-rows-max", type=int, default=100_000, help="Qdrant's engine loads slowly")
    parser.add_argument("--dimension", type=int, default=768)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each case in each interface")
    parser.add_argument("--only", default="", help="a pattern for the names of cases, or `commands`")
    parser.add_argument("--worst", type=int, default=25, help="how many gaps to list")
    parser.add_argument("--json", action="store_true")
    args, timings = parser.parse_args(), []
    for rows in args.rows:
        with tempfile.TemporaryDirectory(prefix="truenear-bench-", dir=args.scratch_dir) as folder:
            timings += time_size(args, rows, Path(folder))
    if args.json:
        print(json.dumps([asdict(one) | {"gap": one.gap()} for one in timings]))
    else:
        print_report(timings, args.worst)


if __name__ == "__main__":
    main()
