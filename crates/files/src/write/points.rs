//! Points as JSON Lines and as Parquet, in forms that read back exactly.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};

use parquet::file::metadata::KeyValue;
use truenear_core::{DEFAULT_FIELD, Matrix, Points, Schema};

use super::table::{Column, Table, Value};
use super::{IdKind, PointWriter, id_json};
use crate::layout::{NAMED_PREFIX, SPARSE_PREFIX};
use crate::parquet::SCHEMA_KEY;
use crate::record::PAYLOAD_COLUMN;
use crate::sparse::Spelt;

/// Each line is a point as REST spells it.
pub struct JsonPoints<W: Write> {
    out: BufWriter<W>,
    has_named_fields: bool,
}

impl<W: Write> JsonPoints<W> {
    pub fn new(out: W, schema: &Schema) -> Self {
        Self {
            out: BufWriter::new(out),
            has_named_fields: schema.names().any(|field| field != DEFAULT_FIELD),
        }
    }
}

impl<W: Write> PointWriter for JsonPoints<W> {
    fn write(&mut self, points: &Points) -> io::Result<usize> {
        let out = &mut self.out;
        for (at, id) in points.ids.iter().enumerate() {
            let (default, named): (Vec<_>, Vec<_>) =
                points.vectors_of(at).partition(|(field, _)| *field == DEFAULT_FIELD);
            write!(out, "{{\"id\":{}", id_json(&id))?;
            for (_, vector) in &default {
                out.write_all(b",\"vector\":")?;
                serde_json::to_writer(&mut *out, &vector.to_f32())?;
            }
            // Even empty, it tells a reader that `vector` is absent on purpose, and to look out for fields.
            if self.has_named_fields || default.is_empty() {
                let named: BTreeMap<_, _> =
                    named.iter().map(|(field, vector)| (field, vector.to_f32())).collect();
                out.write_all(b",\"vectors\":")?;
                serde_json::to_writer(&mut *out, &named)?;
            }
            let sparse: BTreeMap<_, Spelt> =
                points.sparse_of(at).map(|(field, it)| (field, it.into())).collect();
            if !sparse.is_empty() {
                out.write_all(b",\"sparse\":")?;
                serde_json::to_writer(&mut *out, &sparse)?;
            }
            write!(out, ",\"{PAYLOAD_COLUMN}\":")?;
            out.write_all(payload_of(points, at))?;
            out.write_all(b"}\n")?;
        }
        Ok(points.len())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

pub(super) fn payload_of(points: &Points, at: usize) -> &[u8] {
    points.payloads.get(at).map_or(b"{}", |payload| payload.json())
}

/// The columns are `id`, `vector`, `vectors.NAME` for each named field, and as JSON text, `sparse.NAME` for each
/// sparse one and `payload`.
pub struct ParquetPoints {
    table: Table,
    fields: Vec<String>,
    sparse_fields: Vec<String>,
}

impl ParquetPoints {
    pub fn new(file: File, schema: &Schema, ids: IdKind) -> io::Result<Self> {
        let vectors = schema.dense.iter().map(|(name, field)| {
            let name =
                if name == DEFAULT_FIELD { "vector".to_owned() } else { format!("{NAMED_PREFIX}{name}") };
            (name, Column::vectors(field.dimension))
        });
        let columns = [("id".to_owned(), Column::ids(ids))].into_iter().chain(vectors);
        let texts =
            schema.sparse.keys().map(|name| format!("{SPARSE_PREFIX}{name}")).chain([PAYLOAD_COLUMN.into()]);
        let columns = columns.chain(texts.map(|name| (name, Column::Text(Vec::new())))).collect();
        let metadata = KeyValue::new(SCHEMA_KEY.to_owned(), serde_json::to_string(schema)?);
        Ok(Self {
            table: Table::new(file, columns, Some(metadata))?,
            fields: schema.dense.keys().cloned().collect(),
            sparse_fields: schema.sparse.keys().cloned().collect(),
        })
    }
}

impl PointWriter for ParquetPoints {
    fn write(&mut self, points: &Points) -> io::Result<usize> {
        if points.vectors.iter().any(|vectors| !self.fields.contains(&vectors.field))
            || points.sparse.iter().any(|vectors| !self.sparse_fields.contains(&vectors.field))
        {
            return Err(super::replaced());
        }
        for (at, id) in points.ids.iter().enumerate() {
            let vector = |field: &String| -> Option<Matrix> {
                points.vectors_of(at).find_map(|(name, vector)| (name == field).then_some(vector))
            };
            let vectors = self.fields.iter().map(|field| Value::Vector(vector(field)));
            let sparse = self.sparse_fields.iter().map(|field| {
                let vector = points.sparse_of(at).find(|(name, _)| name == field);
                serde_json::to_vec(&vector.map(|(_, vector)| Spelt::from(vector)))
            });
            let sparse: Vec<_> = sparse.collect::<Result<_, _>>()?;
            let texts = sparse.iter().map(Vec::as_slice).chain([payload_of(points, at)]).map(Value::Text);
            self.table.push([Value::Id(&id)].into_iter().chain(vectors).chain(texts))?;
        }
        Ok(points.len())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.table.finish()
    }
}
