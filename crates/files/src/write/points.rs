//! Points as JSON Lines and as Parquet, in forms that read back exactly.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};

use arrow_array::builder::{Float32Builder, ListBuilder};
use arrow_array::{Array, ListArray, StringArray};
use arrow_schema::{DataType, Field};
use parquet::file::metadata::KeyValue;
use truenear_core::{DEFAULT_FIELD, Matrix, Points, Schema};

use super::parquet::{Column, Table, id_column};
use super::{IdKind, PayloadColumns, PointWriter, payload_of};
use crate::columnar::SCHEMA_KEY;
use crate::json_text::to_json;
use crate::layout::{NAMED_PREFIX, SPARSE_PREFIX};
use crate::record::PAYLOAD_COLUMN;
use crate::vector::Components;

/// Each line is a point as REST spells it.
pub struct JsonPoints<W: Write> {
    out: BufWriter<W>,
    has_named_fields: bool,
}

impl<W: Write> JsonPoints<W> {
    pub fn new(out: W, schema: &Schema) -> Self {
        let has_named_fields = schema.names().any(|field| field != DEFAULT_FIELD);
        Self { out: BufWriter::new(out), has_named_fields }
    }
}

impl<W: Write> PointWriter for JsonPoints<W> {
    fn write(&mut self, points: &Points) -> io::Result<usize> {
        let out = &mut self.out;
        for (at, id) in points.ids.iter().enumerate() {
            let mut named: BTreeMap<_, _> = points.dense_of(at).collect();
            let sparse: BTreeMap<_, Components> =
                points.sparse_of(at).map(|(field, it)| (field, it.into())).collect();
            let default = named.remove(DEFAULT_FIELD);
            write!(out, "{{\"id\":{}", to_json(id))?;
            if let Some(vector) = &default {
                write!(out, ",\"vector\":{}", to_json(vector))?;
            }
            // Even empty, it tells a reader that `vector` is absent on purpose, and to look out for fields.
            if self.has_named_fields || default.is_none() {
                write!(out, ",\"vectors\":{}", to_json(named))?;
            }
            if !sparse.is_empty() {
                write!(out, ",\"sparse\":{}", to_json(sparse))?;
            }
            writeln!(out, ",\"{PAYLOAD_COLUMN}\":{}}}", payload_of(points, at))?;
        }
        Ok(points.len())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// The columns are `id`, `vector`, `vectors.NAME` for each named field, and as JSON text, `sparse.NAME` for each
/// sparse one and `payload`.
pub struct ParquetPoints {
    table: Table,
    schema: Schema,
    ids: IdKind,
    keys: PayloadColumns,
}

impl ParquetPoints {
    /// Each of `keys` leaves `payload` for a column of its own.
    pub fn new(file: File, schema: &Schema, ids: IdKind, keys: PayloadColumns) -> io::Result<Self> {
        let metadata = KeyValue::new(SCHEMA_KEY.to_owned(), to_json(schema));
        let table = Table::new(file, &columns(schema, ids, &keys, &Points::default())?, Some(metadata))?;
        Ok(Self { table, schema: schema.clone(), ids, keys })
    }
}

fn float_lists() -> ListBuilder<Float32Builder> {
    ListBuilder::new(Float32Builder::new()).with_field(Field::new("element", DataType::Float32, false))
}

fn vector_lists(vectors: impl Iterator<Item = Option<Matrix>>) -> ListArray {
    let mut lists = float_lists();
    for vector in vectors {
        vector.iter().for_each(|vector| lists.values().append_slice(&vector.to_f32()));
        lists.append(vector.is_some());
    }
    lists.finish()
}

fn multivector_lists(multivectors: impl Iterator<Item = Option<Matrix>>) -> ListArray {
    let item = Field::new("element", float_lists().finish().data_type().clone(), false);
    let mut lists = ListBuilder::new(float_lists()).with_field(item);
    for multivector in multivectors {
        if let Some(vectors) = &multivector {
            for vector in vectors.to_f32().chunks(vectors.dimension() as usize) {
                lists.values().values().append_slice(vector);
                lists.values().append(true);
            }
        }
        lists.append(multivector.is_some());
    }
    lists.finish()
}

fn columns(schema: &Schema, ids: IdKind, keys: &PayloadColumns, points: &Points) -> io::Result<Vec<Column>> {
    let mut columns = vec![id_column("id", ids, points.ids.iter())?];
    for (field, dense) in &schema.dense {
        let vectors =
            (0..points.len()).map(|at| Some(points.vectors_of(at).find(|(name, _)| name == field)?.1));
        let name =
            if field == DEFAULT_FIELD { "vector".to_owned() } else { format!("{NAMED_PREFIX}{field}") };
        columns.push(Column::new(
            &name,
            if dense.multi { multivector_lists(vectors) } else { vector_lists(vectors) },
        ));
    }
    for field in schema.sparse.keys() {
        let vector =
            |at| points.sparse_of(at).find(|(name, _)| name == field).map(|(_, it)| Components::from(it));
        let texts = StringArray::from_iter_values((0..points.len()).map(vector).map(to_json));
        columns.push(Column::new(&format!("{SPARSE_PREFIX}{field}"), texts));
    }
    Ok(columns.into_iter().chain(keys.columns(points)).collect())
}

impl PointWriter for ParquetPoints {
    fn write(&mut self, points: &Points) -> io::Result<usize> {
        let dimension = |field| self.schema.dense.get(field).map(|field| field.dimension);
        if points.vectors.iter().any(|vectors| dimension(&vectors.field) != Some(vectors.matrix.dimension()))
            || points.sparse.iter().any(|vectors| !self.schema.sparse.contains_key(&vectors.field))
        {
            return Err(super::replaced());
        }
        self.table.write(columns(&self.schema, self.ids, &self.keys, points)?).map(|()| points.len())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.table.finish()
    }
}
