#!/usr/bin/env python3
"""Times DataFrames through the Python client, in and out, against a private server.

Each row has a UUID, a vector, and a payload of a text, an integer, a float with NaNs and a timestamp.
It needs pandas, Polars and pyarrow, and finds the server as `truenear.serve` does.
"""

import argparse
import contextlib
import time
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars
import pyarrow

import truenear

KEYS = ["title", "year", "price", "published"]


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
    args = parser.parse_args()
    table = make_table(args.rows, args.dimension)
    with truenear.serve(device=args.device) as client:
        for name, frame in (
            ("arrow", table),
            ("polars", polars.from_arrow(table)),
            ("pandas", table.to_pandas()),
        ):
            docs = client.create_collection(name, args.dimension, "dot")
            with timed(f"upsert from {name}"):
                docs.upsert(
                    frame["id"], frame["vector"], frame.select(KEYS) if name != "pandas" else frame[KEYS]
                )
        with timed("scroll_all, collected"):
            points = docs.scroll_all(with_vector=True).collect()
        assert len(points) == args.rows
        with timed("then to_arrow"):
            points.to_arrow()
        with timed("or to_pandas"):
            points.to_pandas()


if __name__ == "__main__":
    main()
