//! A Parquet file of flat columns and lists of floats, written a row group at a time.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use parquet::basic::{Compression, ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::column::writer::ColumnWriterImpl;
use parquet::data_type::{ByteArray, ByteArrayType, FloatType, Int64Type};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;
use truenear_core::{Matrix, PointId};

use super::{IdKind, id_json};

const GROUP_BYTES: usize = 64 << 20;

/// A column, with its values in the row group being gathered.
pub enum Column {
    Unsigned(Vec<i64>),
    Signed(Vec<i64>),
    Float(Vec<f32>),
    Text(Vec<ByteArray>),
    Json(Vec<ByteArray>),
    /// For each row, whether it has a vector.
    Vectors {
        dimension: usize,
        present: Vec<bool>,
        values: Vec<f32>,
    },
}

pub enum Value<'a> {
    Id(&'a PointId),
    Signed(i64),
    Float(f32),
    Text(&'a [u8]),
    Vector(Option<Matrix>),
}

impl Column {
    pub fn ids(kind: IdKind) -> Self {
        match kind {
            IdKind::Integers => Self::Unsigned(Vec::new()),
            IdKind::Texts => Self::Text(Vec::new()),
            IdKind::Mixed => Self::Json(Vec::new()),
        }
    }

    pub fn vectors(dimension: u32) -> Self {
        Self::Vectors { dimension: dimension as usize, present: Vec::new(), values: Vec::new() }
    }

    fn schema(&self, name: &str) -> Result<Type> {
        let plain = |name, physical| {
            Type::primitive_type_builder(name, physical).with_repetition(Repetition::REQUIRED)
        };
        match self {
            Self::Unsigned(_) => {
                plain(name, Physical::INT64).with_converted_type(ConvertedType::UINT_64).build()
            }
            Self::Signed(_) => plain(name, Physical::INT64).build(),
            Self::Float(_) => plain(name, Physical::FLOAT).build(),
            Self::Text(_) => {
                plain(name, Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::String)).build()
            }
            Self::Json(_) => {
                plain(name, Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::Json)).build()
            }
            Self::Vectors { .. } => {
                let group = |name, repetition, only: Type| {
                    Type::group_type_builder(name).with_repetition(repetition).with_fields(vec![only.into()])
                };
                let list = group("list", Repetition::REPEATED, plain("element", Physical::FLOAT).build()?)
                    .build()?;
                group(name, Repetition::OPTIONAL, list).with_logical_type(Some(LogicalType::List)).build()
            }
        }
    }

    /// Gives roughly the memory that the value takes.
    fn push(&mut self, value: Value) -> io::Result<usize> {
        let mut bytes = size_of::<u64>();
        let mut text = |text: &[u8]| {
            bytes = 2 * size_of::<ByteArray>() + text.len();
            ByteArray::from(text.to_vec())
        };
        match (self, value) {
            (Self::Unsigned(column), Value::Id(PointId::Int(id))) => column.push(id.cast_signed()),
            (Self::Text(column), Value::Id(PointId::Text(id))) => column.push(text(id.as_bytes())),
            (Self::Json(column), Value::Id(id)) => column.push(text(id_json(id).as_bytes())),
            (_, Value::Id(id)) => {
                let problem = format!(
                    "the id {id} is of another type than its column was given; write JSON Lines instead"
                );
                return Err(io::Error::other(problem));
            }
            (Self::Signed(column), Value::Signed(number)) => column.push(number),
            (Self::Float(column), Value::Float(number)) => column.push(number),
            (Self::Text(column), Value::Text(value)) => column.push(text(value)),
            (Self::Vectors { dimension, present, values }, Value::Vector(vector)) => {
                if vector.as_ref().is_some_and(|vector| vector.dimension() as usize != *dimension) {
                    return Err(super::replaced());
                }
                present.push(vector.is_some());
                let vector = vector.map(|vector| vector.to_f32()).unwrap_or_default();
                values.extend_from_slice(&vector);
                bytes += size_of_val(&vector[..]);
            }
            _ => unreachable!("values come in the order of the columns"),
        }
        Ok(bytes)
    }

    fn drain(&mut self, writer: &mut SerializedColumnWriter) -> Result<()> {
        use std::mem::take;
        match self {
            Self::Unsigned(values) | Self::Signed(values) => {
                writer.typed::<Int64Type>().write_batch(&take(values), None, None)?
            }
            Self::Float(values) => writer.typed::<FloatType>().write_batch(&take(values), None, None)?,
            Self::Text(values) | Self::Json(values) => {
                writer.typed::<ByteArrayType>().write_batch(&take(values), None, None)?
            }
            Self::Vectors { dimension, present, values } => {
                return write_vectors(writer.typed(), *dimension, &take(present), &take(values));
            }
        };
        Ok(())
    }
}

fn write_vectors(
    writer: &mut ColumnWriterImpl<FloatType>,
    dimension: usize,
    present: &[bool],
    values: &[f32],
) -> Result<()> {
    // A value is defined at level 2, and all but a row's first go on with its list.
    let definitions = vec![2; dimension];
    let repetitions: Vec<i16> = (0..dimension).map(|at| i16::from(at > 0)).collect();
    let mut rows = values.chunks_exact(dimension);
    for &is_present in present {
        match is_present.then(|| rows.next()).flatten() {
            Some(row) => writer.write_batch(row, Some(&definitions), Some(&repetitions))?,
            None => writer.write_batch(&[], Some(&[0]), Some(&[0]))?,
        };
    }
    Ok(())
}

pub struct Table {
    writer: SerializedFileWriter<BufWriter<File>>,
    columns: Vec<Column>,
    bytes: usize,
}

impl Table {
    pub fn new(file: File, columns: Vec<(String, Column)>, metadata: Option<KeyValue>) -> io::Result<Self> {
        let fields = columns.iter().map(|(name, column)| column.schema(name).map(Arc::new));
        let schema =
            Type::group_type_builder("schema").with_fields(fields.collect::<Result<_>>()?).build()?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_write_batch_size(64)
            .set_key_value_metadata(metadata.map(|pair| vec![pair]));
        let writer =
            SerializedFileWriter::new(BufWriter::new(file), schema.into(), properties.build().into())?;
        Ok(Self { writer, columns: columns.into_iter().map(|(_, column)| column).collect(), bytes: 0 })
    }

    /// Any values beyond the last column are left out.
    pub fn push<'a>(&mut self, row: impl IntoIterator<Item = Value<'a>>) -> io::Result<()> {
        for (column, value) in self.columns.iter_mut().zip(row) {
            self.bytes += column.push(value)?;
        }
        if self.bytes >= GROUP_BYTES { Ok(self.write_group()?) } else { Ok(()) }
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for column in &mut self.columns {
            let mut writer = group.next_column()?.expect("the schema has each column");
            column.drain(&mut writer)?;
            writer.close()?;
        }
        self.bytes = 0;
        group.close().map(drop)
    }

    pub fn finish(&mut self) -> io::Result<()> {
        if self.bytes > 0 {
            self.write_group()?;
        }
        self.writer.finish()?;
        self.writer.inner_mut().flush()
    }
}
