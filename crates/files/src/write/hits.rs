//! Hits for people, as JSON Lines and as Parquet.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use truenear_core::{Hits, Ids, PointId};

use super::points::payload_of;
use super::table::{Column, Table, Value};
use super::{HitWriter, IdKind, id_json};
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
                self.out.write_all(b"\t")?;
                self.out.write_all(payload_of(&hits.points, at))?;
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
            write!(out, "{{\"query\":{},\"hits\":[", id_json(&query))?;
            for at in outcome.hits.clone() {
                let comma = if at == outcome.hits.start { "" } else { "," };
                write!(out, "{comma}{{\"id\":{},\"score\":", id_json(&hits.points.ids.at(at)))?;
                serde_json::to_writer(&mut *out, &hits.scores[at])?;
                if self.with_payload {
                    write!(out, ",\"{PAYLOAD_COLUMN}\":")?;
                    out.write_all(payload_of(&hits.points, at))?;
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
pub struct ParquetHits(Table);

impl ParquetHits {
    pub fn new(file: File, queries: IdKind, ids: IdKind, with_payload: bool) -> io::Result<Self> {
        let columns = [
            ("query", Column::ids(queries)),
            ("rank", Column::Signed(Vec::new())),
            ("id", Column::ids(ids)),
            ("score", Column::Float(Vec::new())),
        ];
        let payload = with_payload.then(|| (PAYLOAD_COLUMN, Column::Text(Vec::new())));
        let columns = columns.into_iter().chain(payload).map(|(name, column)| (name.to_owned(), column));
        Table::new(file, columns.collect(), None).map(Self)
    }
}

impl HitWriter for ParquetHits {
    fn write(&mut self, queries: &Ids, hits: &Hits) -> io::Result<()> {
        each_hit(queries, hits).try_for_each(|(query, rank, at)| {
            let (id, payload) = (hits.points.ids.at(at), payload_of(&hits.points, at));
            let score = Value::Float(hits.scores[at]);
            self.0.push([Value::Id(&query), Value::Signed(rank), Value::Id(&id), score, Value::Text(payload)])
        })
    }

    fn finish(&mut self) -> io::Result<()> {
        self.0.finish()
    }
}
