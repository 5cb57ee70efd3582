#!/usr/bin/env python3
"""Times DataFrames through the Python client, in and out, against a private server.

Each row has a UUID, a vector, and a payload of a text, an integer, a float with NaNs and a timestamp.
It needs pyarrow and the libraries that it is to time, and finds the server as `truenear.serve` does.
"""

import argparse
import contextlib
import importlib
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow

import truenear

KEYS = ["title", "year", "price", "published"]
LIBRARIES: dict[str, Callable[[Any], Any]] = {
    "arrow": lambda table: table,
    "polars": lambda table: importlib.import_module("polars").from_arrow(table),
    "pandas": lambda table: table.to_pandas(),
}


def make_table(rows: int, dimension: int) -> Any:
    random = np.random.default_rng(0)
    vectors = random.random(rows * dimension, np.float32)
    seconds = random.integers(0, 2**31, rows)
    columns = {
        "id": [str(uuid.UUID(int=n * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128)) for n in range(rows)],
        "vector": pyarrow.FixedSizeListArray.from_arrays(vectors, dimension),
        "title": [f"The title of document number {n}" for n in range(rows)],
        "year": random.integers(1900, 2030, rows),
        "price": np.where(random.random(rows) < 0.1, np.nan, random.random(rows).round(2)),
        "published": pyarrow.array(seconds, pyarrow.timestamp("s", "UTC")),
    }
    return pyarrow.table(columns)


@contextlib.contextmanager
def timed(what: str) -> Iterator[None]:
    wall, processor = time.perf_counter(), time.process_time()
    yield
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    print(f"{what:<24} {wall:6.2f} s, with {processor:6.2f} s of the client's processor time", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dimension", type=int, default=128)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--library", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    args = parser.parse_args()
    table = make_table(args.rows, args.dimension)
    with truenear.serve(device=args.device) as client:
        for name in args.library:
            frame, payloads = map(LIBRARIES[name], (table.select(["id", "vector"]), table.select(KEYS)))
            docs = client.create_collection(name, args.dimension, "dot")
            with timed(f"upsert from {name}"):
                docs.upsert(frame["id"], frame["vector"], payloads)
        with timed("scroll_all, collected"):
            points = docs.scroll_all(with_vector=True).collect()
        assert len(points) == args.rows
        with timed("then to_arrow"):
            points.to_arrow()
        with timed("or to_pandas"):
            points.to_pandas()


if __name__ == "__main__":
    main()
