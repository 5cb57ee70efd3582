//! Pairs of points for people, as JSON Lines and as Parquet.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use arrow_array::Float32Array;
use truenear_core::Ids;

use super::IdKind;
use super::parquet::{Column, Table, id_column};
use crate::json_text::to_json;

const SCORE_COLUMN: &str = "score";

/// What pairs stand for, which names their columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PairKind {
    Duplicates,
    Neighbours,
    /// A group's lowest id, with each of its ids. These have no scores.
    Groups,
}

impl PairKind {
    fn names(self) -> [&'static str; 2] {
        match self {
            Self::Duplicates => ["id", "duplicate"],
            Self::Neighbours => ["id", "neighbour"],
            Self::Groups => ["group", "id"],
        }
    }
}

/// Columns of one length, except that groups have no scores.
#[derive(Default)]
pub struct Pairs {
    pub ids: Ids,
    pub others: Ids,
    pub scores: Vec<f32>,
}

pub trait PairWriter {
    fn write(&mut self, pairs: Pairs) -> io::Result<()>;

    /// The file is whole only after this.
    fn finish(&mut self) -> io::Result<()>;
}

/// A line for each pair: a JSON object, or columns with tabs between them under a heading.
pub struct LinePairs<W: Write> {
    out: BufWriter<W>,
    kind: PairKind,
    is_json: bool,
}

impl<W: Write> LinePairs<W> {
    pub fn json(out: W, kind: PairKind) -> Self {
        Self { out: BufWriter::new(out), kind, is_json: true }
    }

    pub fn table(out: W, kind: PairKind) -> io::Result<Self> {
        let (mut out, score) = (BufWriter::new(out), (kind != PairKind::Groups).then_some(SCORE_COLUMN));
        writeln!(out, "{}", kind.names().into_iter().chain(score).collect::<Vec<_>>().join("\t"))?;
        Ok(Self { out, kind, is_json: false })
    }
}

impl<W: Write> PairWriter for LinePairs<W> {
    fn write(&mut self, Pairs { ids, others, scores }: Pairs) -> io::Result<()> {
        let (out, [first, second]) = (&mut self.out, self.kind.names());
        for (at, (id, other)) in ids.iter().zip(others.iter()).enumerate() {
            if self.is_json {
                write!(out, "{{\"{first}\":{},\"{second}\":{}", to_json(id), to_json(other))?;
                scores
                    .get(at)
                    .map_or(Ok(()), |score| write!(out, ",\"{SCORE_COLUMN}\":{}", to_json(score)))?;
                writeln!(out, "}}")?;
            } else {
                write!(out, "{id}\t{other}")?;
                scores.get(at).map_or(Ok(()), |score| write!(out, "\t{score:?}"))?;
                writeln!(out)?;
            }
        }
        out.flush()
    }

    fn finish(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

pub struct ParquetPairs {
    table: Table,
    kinds: (PairKind, IdKind),
}

impl ParquetPairs {
    pub fn new(file: File, kind: PairKind, ids: IdKind) -> io::Result<Self> {
        Ok(Self {
            table: Table::new(file, &columns((kind, ids), Pairs::default())?, None)?,
            kinds: (kind, ids),
        })
    }
}

fn columns(
    (kind, id_kind): (PairKind, IdKind),
    Pairs { ids, others, scores }: Pairs,
) -> io::Result<Vec<Column>> {
    let [first, second] = kind.names();
    let ids = [id_column(first, id_kind, ids.iter())?, id_column(second, id_kind, others.iter())?];
    let scores = (kind != PairKind::Groups).then(|| Column::new(SCORE_COLUMN, Float32Array::from(scores)));
    Ok(ids.into_iter().chain(scores).collect())
}

impl PairWriter for ParquetPairs {
    fn write(&mut self, pairs: Pairs) -> io::Result<()> {
        self.table.write(columns(self.kinds, pairs)?)
    }

    fn finish(&mut self) -> io::Result<()> {
        self.table.finish()
    }
}
