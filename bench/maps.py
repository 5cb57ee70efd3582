#!/usr/bin/env python3
"""Measures Truenear's maps beside those of the `pacmap` package, on the same data in one run.

Each line of output is one system's maps of one data set, as JSON. The package is skipped if it is not
installed. The exit status is 1 if a score of Truenear's is more than 0.02 under the package's.
See docs/map.md.
"""

import argparse
import json
import os
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import faithfulness
import numpy as np
import workload
from mapper import Mapped, Mapper, npy
from server import serving
from workload import Floats, Ids

Row = dict[str, Any]

SHORTFALL_MAX = 0.02
SCORES = ("trustworthiness", "label_accuracy")
IDLE_SEARCHES = 500
SEARCHES_A_POLL = 20


@dataclass(frozen=True)
class Data:
    name: str
    vectors: Floats
    metric: str
    labels: Ids | None = None


def data_sets(args: argparse.Namespace) -> list[Data]:
    if args.digits:
        from sklearn.datasets import load_digits

        vectors, labels = load_digits(return_X_y=True)
        return [Data("digits", vectors.astype(np.float32), "l2", labels)]
    if args.vectors is None:
        vectors = workload.generate("clustered", max(args.rows or [100_000]), args.dimension, 0)
    else:
        vectors = workload.load(args.vectors)
    name = args.vectors.name if args.vectors else "clustered"
    labels = np.unique(np.load(args.labels), return_inverse=True)[1] if args.labels else None
    sizes = args.rows or [len(vectors)]
    return [Data(name, vectors[:n], args.metric, None if labels is None else labels[:n]) for n in sizes]


def as_euclidean(data: Data) -> Floats:
    """Rows whose Euclidean distances rank as the metric does."""
    rows = data.vectors / workload.lengths(data.vectors) if data.metric == "cosine" else data.vectors
    return np.asarray(rows, np.float32)


def package_maps(vectors: Floats, runs: int) -> list[Mapped]:
    """It is given no seed, since with one it finds neighbours on a single thread."""
    try:
        import pacmap
    except ImportError as error:
        print(f"SKIPPED pacmap: {error}", file=sys.stderr)
        return []
    # Its kernels compile on first use, which is left off the clock.
    pacmap.PaCMAP().fit_transform(vectors[:500].copy(), init="pca")
    maps = []
    for _ in range(runs):
        rows, started = vectors.copy(), time.perf_counter()
        xy = pacmap.PaCMAP().fit_transform(rows, init="pca")
        maps.append(Mapped(xy, time.perf_counter() - started, "cpu"))
    return maps


def judge(system: str, data: Data, maps: list[Mapped], judged: int) -> Row:
    """Times are in the order run, so the first includes any set-up. Scores are means over the maps."""
    rows, dimension = data.vectors.shape
    row: Row = {"system": system, "data": data.name, "rows": rows, "dimension": dimension}
    row |= {"device": maps[0].device, "seconds": [round(mapped.seconds, 3) for mapped in maps]}
    if judged:
        asked, vectors = np.random.default_rng(0).permutation(rows)[:judged], as_euclidean(data)
        lists = [faithfulness.neighbours(mapped.xy, asked) for mapped in maps]
        scores = {SCORES[0]: [faithfulness.trustworthiness(vectors, asked, near) for near in lists]}
        if data.labels is not None:
            scores[SCORES[1]] = [faithfulness.label_accuracy(data.labels, asked, near) for near in lists]
        row |= {name: round(statistics.mean(values), 4) for name, values in scores.items()}
    return row


def beside_searches(server: Mapper, vectors: Floats) -> Row:
    """One client's single searches, back to back: alone, and then throughout a map."""
    queries = [npy(vectors[at % len(vectors)]) for at in range(IDLE_SEARCHES)]
    idle = [server.search_ms(query) for query in queries]
    busy: list[float] = []

    def search_some() -> None:
        for _ in range(SEARCHES_A_POLL):
            busy.append(server.search_ms(queries[len(busy) % len(queries)]))

    row: Row = {"seconds_beside_searches": round(server.map(0, search_some).seconds, 3)}
    for name, times in {"search_idle_ms": idle, "search_during_ms": busy}.items():
        row[name] = {f"p{share}": round(float(np.percentile(times, share)), 3) for share in (50, 99, 100)}
    return row


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--binary", default=os.environ.get("TRUENEAR_BINARY", "target/release/truenear"))
    add("--device", default="auto")
    add("--digits", action="store_true", help="map scikit-learn's digits, under l2")
    add("--vectors", type=Path, help="an .npy file of float32 rows; otherwise they are generated in clusters")
    add("--labels", type=Path, help="an .npy file with a label for each row")
    add("--rows", type=lambda text: [int(n) for n in text.split(",")], help="sizes to map, such as 1000,5000")
    add("--dimension", type=int, default=384, help="of generated rows")
    add("--metric", choices=["cosine", "l2"], default="cosine")
    add("--seeds", type=int, default=3, help="maps that Truenear makes of each size")
    add("--package-runs", type=int, default=3, help="maps that the package makes of each size")
    add("--package-rows-max", type=int, default=100_000, help="the package skips larger sizes")
    add("--judged", type=int, default=2000, help="points whose neighbours are scored; 0 for no scores")
    add("--searches", action="store_true", help="also time searches during one more map")
    add("--scratch-dir", type=Path, help="where the server keeps its data")
    add("--log", type=Path, help="where the server's log is kept")
    return parser.parse_args()


def main() -> int:
    args, shortfalls = parse_args(), []
    sets = data_sets(args)
    with serving(args.binary, args.device, args.scratch_dir, log=args.log) as addresses:
        server = Mapper(addresses["http"])
        for data in sets:
            with server.holding(data.vectors, data.metric):
                maps = [server.map(seed) for seed in range(args.seeds)]
                searches = beside_searches(server, data.vectors) if args.searches else {}
            ours = judge("truenear", data, maps, args.judged)
            print(json.dumps(ours | searches), flush=True)
            is_wanted = args.package_runs and len(data.vectors) <= args.package_rows_max
            if is_wanted and (maps := package_maps(as_euclidean(data), args.package_runs)):
                theirs = judge("pacmap", data, maps, args.judged)
                print(json.dumps(theirs), flush=True)
                shortfalls += [theirs[score] - ours[score] for score in SCORES if score in ours]
    return int(any(shortfall > SHORTFALL_MAX for shortfall in shortfalls))


if __name__ == "__main__":
    sys.exit(main())
