"""Points as a retrieval application has them: a UUID, a vector, and about 1 KB of payload."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

TAGS, CHUNKS_IN_DOCUMENT = 1000, 8
WORDS, SENTENCES, SENTENCE_WORDS, TEXT_SENTENCES = 50_000, 20_000, 18, 9
FILE_GROUP_ROWS = 32_768

Json = dict[str, Any]


@dataclass
class Data:
    rows: int
    dimension: int
    seed: int

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.seed)
        self.ids = self.new_ids(self.rows)
        self._sentences = pa.array([self.words(SENTENCE_WORDS) for _ in range(SENTENCES)])

    def new_ids(self, count: int) -> list[str]:
        random = self.rng.bytes(16 * count)
        return [str(uuid.UUID(bytes=random[at : at + 16], version=4)) for at in range(0, len(random), 16)]

    def stored_ids(self, count: int) -> list[str]:
        return [self.ids[row] for row in self.rng.choice(self.rows, min(count, self.rows), replace=False)]

    def vectors(self, count: int) -> NDArray[np.float32]:
        return self.rng.random((count, self.dimension), np.float32) - np.float32(0.5)

    def words(self, count: int) -> str:
        """They follow Zipf's law."""
        return " ".join(f"w{int(rank):x}" for rank in WORDS ** self.rng.random(count))

    def below(self, end: int) -> int:
        return int(self.rng.integers(end))

    def payloads(self, count: int) -> pa.Table:
        sentences = self.rng.integers(SENTENCES, size=(TEXT_SENTENCES, count))
        columns = {
            "text": pc.binary_join_element_wise(*map(self._sentences.take, sentences), ". "),
            "tag": np.char.add("t", self.rng.integers(TAGS, size=count).astype(str)),
            "doc": self.rng.integers(self.rows // CHUNKS_IN_DOCUMENT + 1, size=count),
            "time": self.rng.integers(self.rows, size=count),
        }
        return pa.table(columns)

    def points(self, count: int) -> Json:
        """New ones, in columns."""
        payloads = self.payloads(count).to_pylist()
        return {"ids": self.new_ids(count), "vectors": self.vectors(count), "payloads": payloads}

    def save(self, path: Path) -> None:
        def group(first: int) -> pa.Table:
            ids = self.ids[first : first + FILE_GROUP_ROWS]
            vectors = pa.FixedSizeListArray.from_arrays(self.vectors(len(ids)).ravel(), self.dimension)
            return self.payloads(len(ids)).append_column("id", [ids]).append_column("vector", [vectors])

        first = group(0)
        with pq.ParquetWriter(path, first.schema, use_dictionary=["tag"]) as writer:
            writer.write_table(first)
            for start in range(FILE_GROUP_ROWS, self.rows, FILE_GROUP_ROWS):
                writer.write_table(group(start))
