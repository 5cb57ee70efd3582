//! Hits for people, as JSON Lines and as Parquet.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use arrow_array::{Float32Array, Int64Array, StringArray};
use truenear_core::{Hits, Ids, PointId};

use super::parquet::{Column, Table, id_column};
use super::{HitWriter, IdKind, payload_of};
use crate::json_text::to_json;
use crate::record::PAYLOAD_COLUMN;

/// Each hit's query, its rank from 1, and its place in `hits`.
fn each_hit(queries: &Ids, hits: &Hits) -> impl Iterator<Item = (PointId, i64, usize)> {
    let of_query = |(query, outcome): (PointId, &truenear_core::Outcome)| {
        (1..).zip(outcome.hits.clone()).map(move |(rank, at)| (query.clone(), rank, at))
    };
    queries.iter().zip(&hits.queries).flat_map(of_query)
}

/// A line for each hit, with tabs between its columns.
pub struct TextHits<W: Write> {
    out: BufWriter<W>,
    with_payload: bool,
    has_heading: bool,
}

impl<W: Write> TextHits<W> {
    pub fn new(out: W, with_payload: bool) -> Self {
        Self { out: BufWriter::new(out), with_payload, has_heading: false }
    }
}

impl<W: Write> HitWriter for TextHits<W> {
    fn write(&mut self, queries: &Ids, hits: &Hits) -> io::Result<()> {
        if !std::mem::replace(&mut self.has_heading, true) {
            writeln!(self.out, "query\trank\tid\tscore{}", if self.with_payload { "\tpayload" } else { "" })?;
        }
        for (query, rank, at) in each_hit(queries, hits) {
            write!(self.out, "{query}\t{rank}\t{}\t{:?}", hits.points.ids.at(at), hits.scores[at])?;
            if self.with_payload {
                write!(self.out, "\t{}", payload_of(&hits.points, at))?;
            }
            writeln!(self.out)?;
        }
        self.out.flush()
    }
}

/// A line for each query: REST's reply to it, with the query's id.
pub struct JsonHits<W: Write> {
    out: BufWriter<W>,
    with_payload: bool,
}

impl<W: Write> JsonHits<W> {
    pub fn new(out: W, with_payload: bool) -> Self {
        Self { out: BufWriter::new(out), with_payload }
    }
}

impl<W: Write> HitWriter for JsonHits<W> {
    fn write(&mut self, queries: &Ids, hits: &Hits) -> io::Result<()> {
        let out = &mut self.out;
        for (query, outcome) in queries.iter().zip(&hits.queries) {
            write!(out, "{{\"query\":{},\"hits\":[", to_json(query))?;
            for at in outcome.hits.clone() {
                let comma = if at == outcome.hits.start { "" } else { "," };
                let (id, score) = (to_json(hits.points.ids.at(at)), to_json(hits.scores[at]));
                write!(out, "{comma}{{\"id\":{id},\"score\":{score}")?;
                if self.with_payload {
                    write!(out, ",\"{PAYLOAD_COLUMN}\":{}", payload_of(&hits.points, at))?;
                }
                out.write_all(b"}")?;
            }
            match outcome.truncated {
                Some(truncated) => writeln!(out, "],\"truncated\":{truncated}}}")?,
                None => writeln!(out, "]}}")?,
            }
        }
        out.flush()
    }
}

/// A row for each hit: `query`, `rank`, `id`, `score`, and `payload` as JSON text.
pub struct ParquetHits {
    table: Table,
    kinds: (IdKind, IdKind),
    with_payload: bool,
}

impl ParquetHits {
    pub fn new(file: File, queries: IdKind, ids: IdKind, with_payload: bool) -> io::Result<Self> {
        let columns = columns((queries, ids), with_payload, &Ids::default(), &Hits::default())?;
        Ok(Self { table: Table::new(file, &columns, None)?, kinds: (queries, ids), with_payload })
    }
}

fn columns(
    kinds: (IdKind, IdKind),
    with_payload: bool,
    queries: &Ids,
    hits: &Hits,
) -> io::Result<Vec<Column>> {
    let each = || each_hit(queries, hits);
    let payloads = || StringArray::from_iter_values(each().map(|(.., at)| payload_of(&hits.points, at)));
    let columns = [
        id_column("query", kinds.0, each().map(|(query, ..)| query))?,
        Column::new("rank", Int64Array::from_iter_values(each().map(|(_, rank, _)| rank))),
        id_column("id", kinds.1, each().map(|(.., at)| hits.points.ids.at(at)))?,
        Column::new("score", Float32Array::from_iter_values(each().map(|(.., at)| hits.scores[at]))),
    ];
    Ok(columns.into_iter().chain(with_payload.then(|| Column::new(PAYLOAD_COLUMN, payloads()))).collect())
}

impl HitWriter for ParquetHits {
    fn write(&mut self, queries: &Ids, hits: &Hits) -> io::Result<()> {
        self.table.write(columns(self.kinds, self.with_payload, queries, hits)?)
    }

    fn finish(&mut self) -> io::Result<()> {
        self.table.finish()
    }
}
