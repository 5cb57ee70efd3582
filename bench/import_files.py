"""Large files of each kind that `truenear import` reads, and some made to exhaust its memory."""

import gzip
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

DIMENSION = 768
BLOCK_ROWS = 8192

Writer = Callable[[Path, int], None]


def gaussian(rows: int, dimension: int = DIMENSION) -> NDArray[np.float32]:
    return np.random.default_rng(1).standard_normal((rows, dimension), np.float32)


def write_npy(path: Path, rows: int, dimension: int, *, fortran: bool = False) -> None:
    """One Gaussian block, scaled anew each time that it repeats."""
    block = gaussian(BLOCK_ROWS, dimension)
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": fortran, "shape": (rows, dimension)}
        np.lib.format.write_array_header_1_0(file, header)
        for first in range(0, rows, BLOCK_ROWS):
            file.write((block[: rows - first] * np.float32(1 + first / rows)).tobytes())


def write_documents(path: Path, rows: int, dimension: int) -> None:
    """UUIDs as text, vectors, and 1 KB of payload in four columns, with pyarrow's defaults."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = np.random.default_rng(2)
    digits = np.frombuffer(b"0123456789abcdef", np.uint8)[rng.integers(0, 16, (rows, 36), np.uint8)]
    digits[:, [8, 13, 18, 23]] = ord("-")
    words = ["".join(map(chr, rng.integers(97, 123, rng.integers(2, 10)))) for _ in range(5000)]
    texts = [" ".join(words[at] for at in rng.integers(0, 5000, 200))[:950] for _ in range(BLOCK_ROWS)]
    offsets = np.arange(BLOCK_ROWS + 1, dtype=np.int32) * dimension
    block = pa.table(
        {
            "embedding": pa.ListArray.from_arrays(offsets, gaussian(BLOCK_ROWS, dimension).ravel()),
            "text": texts,
            "title": [text[:30] for text in texts],
            "lang": rng.choice(["en", "de", "fr"], BLOCK_ROWS),
            "year": rng.integers(1990, 2030, BLOCK_ROWS),
        }
    )
    table = pa.concat_tables([block] * (1 + rows // BLOCK_ROWS)).slice(0, rows)
    pq.write_table(table.append_column("id", pa.array(digits.view("S36").ravel()).cast("string")), path)


def npy(*, fortran: bool) -> Writer:
    return lambda path, size: write_npy(path, size // (4 * DIMENSION), DIMENSION, fortran=fortran)


def repeated(head: bytes, piece: Callable[[], bytes], tail: bytes = b"") -> Writer:
    def write(path: Path, size: int) -> None:
        once = piece()
        chunk = once * (1 + (4 << 20) // len(once))
        # Members of a gzip file join up, so one chunk is packed only once.
        pack: Callable[[bytes], bytes] = gzip.compress if path.suffix == ".gz" else bytes
        with path.open("wb") as file:
            file.writelines([pack(head), *[pack(chunk)] * (1 + size // len(chunk)), pack(tail)])

    return write


def text_rows(template: str) -> Callable[[], bytes]:
    return lambda: "".join(template % ",".join(map(str, row)) for row in gaussian(16)).encode()


def fvecs_rows() -> bytes:
    return b"".join(DIMENSION.to_bytes(4, "little") + row.tobytes() for row in gaussian(16))


def parquet(page_mib: int) -> Writer:
    def write(path: Path, size: int) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        rows = size // (4 * DIMENSION)
        vectors = pa.FixedSizeListArray.from_arrays(
            np.resize(gaussian(BLOCK_ROWS), rows * DIMENSION), DIMENSION
        )
        table = pa.table({"id": np.arange(rows), "vector": vectors, "n": np.arange(rows)})
        pages = {"data_page_size": page_mib << 20, "max_rows_per_page": rows}
        pq.write_table(table, path, row_group_size=rows, use_dictionary=False, **pages)

    return write


def feather(path: Path, size: int) -> None:
    """As pandas writes it, in record batches of 65,536 rows, but not compressed."""
    import pyarrow as pa
    from pyarrow.feather import write_feather

    values = np.resize(gaussian(BLOCK_ROWS), size // (4 * DIMENSION) * DIMENSION)
    table = pa.table({"vector": pa.FixedSizeListArray.from_arrays(values, DIMENSION)})
    write_feather(table, path, compression="uncompressed")


# By name: how to write one of some size, and whether it can be imported.
LARGE_FILES: dict[str, tuple[Writer, bool]] = {
    "c-order.npy": (npy(fortran=False), True),
    "fortran-order.npy": (npy(fortran=True), True),
    "rows.fvecs": (repeated(b"", fvecs_rows), True),
    "one-row-group.parquet": (parquet(1), True),
    "documents.parquet": (lambda path, size: write_documents(path, size // 4096, DIMENSION), True),
    "large-pages.parquet": (parquet(64), True),
    "batches.feather": (feather, True),
    "one-line-array.json": (repeated(b"[", text_rows('{"vector":[%s],"lang":"en"},'), b"]"), True),
    "cells.csv.gz": (repeated(b"lang,vector\n", text_rows('en,"[%s]"\n')), True),
    "one-string.jsonl.gz": (repeated(b'{"vector":[1],"text":"', lambda: b"x", b'"}'), False),
    "one-cell.csv.gz": (repeated(b'id,vector\n1,[1]\n2,"', lambda: b"1,", b'"'), False),
    "one-line.csv.gz": (repeated(b"id,vector\n1,[1]\n", lambda: b"1,"), False),
    "one-nest.json.gz": (repeated(b"", lambda: b"["), False),
    "zeros.fvecs.gz": (repeated(b"", lambda: b"\0"), False),
}


def write_large(name: str, path: Path, size: int) -> None:
    LARGE_FILES[name][0](path, size)
