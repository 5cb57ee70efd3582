#!/usr/bin/env python3
"""Runs `truenear bench text`, and then times tantivy's BM25 on the same documents and queries.

Arguments that it does not know go to `truenear bench`. It needs `pip install tantivy`.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tantivy

K = 10
# Fewer segments than tantivy merges, so that no merge runs beside the searches.
INDEXING_THREADS = 7
INDEXING_BYTES = 7 << 30


def build(documents: Path, folder: Path) -> tantivy.Index:
    """Without positions and stored text, which ranking does not need."""
    schema = tantivy.SchemaBuilder()
    schema.add_text_field("text", index_option="freq")
    index = tantivy.Index(schema.build(), path=str(folder))
    writer = index.writer(INDEXING_BYTES, INDEXING_THREADS)
    with documents.open() as lines:
        for line in lines:
            document = tantivy.Document()
            document.add_text("text", line)
            writer.add_document(document)
    writer.commit()
    writer.wait_merging_threads()
    index.reload()
    return index


def latencies_ms(index: tantivy.Index, texts: list[str], seconds: float) -> list[float]:
    """With the queries parsed beforehand, and no count of the matches, so that it can prune."""
    searcher, queries = index.searcher(), [index.parse_query(text, ["text"]) for text in texts]
    for query in queries[:64]:
        searcher.search(query, K, count=False)
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < end:
        query, start = queries[len(times) % len(queries)], time.perf_counter()
        hits = searcher.search(query, K, count=False).hits
        times.append(1e3 * (time.perf_counter() - start))
        if not hits:
            sys.exit("tantivy found nothing for words of one of its documents")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/truenear")
    parser.add_argument("--seconds", type=float, default=2.0, help="the time for each case")
    args, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory(prefix="truenear-bench-") as scratch:
        folder = Path(scratch)
        ours = [args.binary, "bench", "text", f"--seconds={args.seconds}", f"--export={folder}", *others]
        if subprocess.run(ours, check=False).returncode != 0:
            sys.exit(1)
        (folder / "index").mkdir()
        start = time.perf_counter()
        index = build(folder / "documents.txt", folder / "index")
        built = time.perf_counter() - start
        times = latencies_ms(index, (folder / "queries.txt").read_text().splitlines(), args.seconds)
        p50, p99 = statistics.median(times), statistics.quantiles(times, n=100, method="inclusive")[98]
        print(f"\ntantivy bm25: p50_ms {p50:.3f}  p99_ms {p99:.3f}  calls {len(times)}  build_s {built:.1f}")


if __name__ == "__main__":
    main()
