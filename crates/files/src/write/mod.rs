//! Writes points and hits, a batch at a time.

mod hits;
mod npy;
mod pairs;
mod parquet;
mod payload_columns;
mod points;

use std::io;
use std::path::Path;

use truenear_core::{Hits, Ids, Points};

pub use self::hits::{JsonHits, ParquetHits, TextHits};
pub use self::npy::NpyPoints;
pub use self::pairs::{LinePairs, PairKind, PairWriter, Pairs, ParquetPairs};
pub use self::payload_columns::PayloadColumns;
pub use self::points::{JsonPoints, ParquetPoints};

pub trait PointWriter {
    /// The points come with their payloads and vectors. Gives how many of them the format could hold.
    fn write(&mut self, points: &Points) -> io::Result<usize>;

    /// The file is whole only after this.
    fn finish(&mut self) -> io::Result<()>;
}

pub trait HitWriter {
    /// `queries` has an id for each query of `hits`.
    fn write(&mut self, queries: &Ids, hits: &Hits) -> io::Result<()>;

    /// A Parquet file is whole only after this. Text is flushed by every write.
    fn finish(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Parquet,
    JsonLines,
    Npy,
}

impl Output {
    pub fn of_name(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "parquet" => Some(Self::Parquet),
            "jsonl" | "ndjson" => Some(Self::JsonLines),
            "npy" => Some(Self::Npy),
            _ => None,
        }
    }
}

/// Which ids a column of Parquet is to hold, since that decides its type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IdKind {
    Integers,
    Texts,
    /// Each as its JSON, which keeps `1` apart from `"1"`.
    Mixed,
}

impl IdKind {
    pub fn of(has_integers: bool, has_texts: bool) -> Self {
        match (has_integers, has_texts) {
            (_, false) => Self::Integers,
            (false, true) => Self::Texts,
            (true, true) => Self::Mixed,
        }
    }
}

fn payload_of(points: &Points, at: usize) -> &str {
    points.payloads.get(at).and_then(|payload| str::from_utf8(payload.json()).ok()).unwrap_or("{}")
}

fn replaced() -> io::Error {
    io::Error::other("the collection was replaced by another while it was being read")
}
