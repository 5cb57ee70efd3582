#!/usr/bin/env python3
"""Compares Truenear's exact search and its `recall` with approximate indexes, on the same data in one run.

The peers are cuVS's CAGRA on a card, FAISS's HNSW on the CPU, and FAISS's IVFFlat on either. Each gets its
quickest setting that reaches each recall, and all are judged by the same exact answers. See docs/bench.md.
"""

import argparse
import functools
import sys
from pathlib import Path

import indexes
import subject
from compare import Comparison, add_shared_arguments, describe_data, job_of, positive, run


def compare(args: argparse.Namespace, scratch: Path) -> Comparison:
    device = subject.default_device(args.binary) if args.device == "auto" else args.device
    job = job_of(args, device, scratch)
    report = subject.measure(
        args.binary, device, "search", job, {"recall": ",".join(map(str, [1, *args.recall]))}
    ).report
    ours = report["results"]["search"]
    exact_ms = {row["batch"]: row["p50_ms"] for row in ours if row["wanted"] == 1}

    setup = {key: report["setup"][key] for key in ("device", "device_name", "rows", "dimension", "metric")}
    comparison = Comparison(setup | describe_data(args))
    comparison.results = [
        {key: row[key] for key in ("batch", "wanted", "recall")}
        | {"truenear_ms": row["p50_ms"], "exact_ms": exact_ms[row["batch"]]}
        for row in ours
        if row["wanted"] < 1
    ]
    goal = indexes.Goal(args.recall, ours[-1]["kth_scores"])
    for name in args.peers:
        if theirs := comparison.run_peer(name, functools.partial(indexes.tune, name, goal), job):
            comparison.setup |= {name: theirs.version, f"{name}_build_s": theirs.build_s}
            for row in comparison.results:
                reached = theirs.best.get((row["wanted"], row["batch"]))
                row |= {
                    f"{name}_ms": reached and reached.median_ms,
                    f"{name}_recall": reached and reached.recall,
                    f"{name}_setting": reached and reached.setting,
                }
    return comparison


def recalls_of(text: str) -> list[float]:
    recalls = [float(part) for part in text.split(",")]
    if not all(0.5 <= wanted < 1 for wanted in recalls):
        raise argparse.ArgumentTypeError(
            "each recall is at least 0.5 and under 1; exact search is always timed"
        )
    return recalls


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_shared_arguments(parser, data="clustered", batch="1,64,1024", peer_names=list(indexes.BUILDERS))
    parser.add_argument("--k", type=positive, default=10)
    parser.add_argument("--recall", type=recalls_of, default="0.99,0.95")
    parser.set_defaults(workload="search", bags=[(1, 1)], pool_mode="sum")
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(run(parse_args(), compare))
