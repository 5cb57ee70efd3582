//! A Parquet file, written from Arrow's arrays.

use std::fs::File;
use std::io;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, StringArray, UInt64Array};
use arrow_schema::{Field, Schema, SchemaRef};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, LogicalType, Type as Physical};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::{SchemaDescriptor, Type};
use truenear_core::PointId;

use super::IdKind;
use crate::json_text::to_json;

const GROUP_BYTES: usize = 64 << 20;

pub struct Column {
    name: String,
    values: ArrayRef,
    /// Whether its text is marked as JSON.
    is_json: bool,
}

impl Column {
    pub fn new(name: &str, values: impl Array + 'static) -> Self {
        Self { name: name.to_owned(), values: Arc::new(values), is_json: false }
    }

    pub fn json(name: &str, values: StringArray) -> Self {
        Self { is_json: true, ..Self::new(name, values) }
    }
}

pub fn id_column(name: &str, kind: IdKind, ids: impl Iterator<Item = PointId>) -> io::Result<Column> {
    let (mut integers, mut texts) = (Vec::new(), Vec::new());
    for id in ids {
        match (kind, id) {
            (IdKind::Integers, PointId::Int(id)) => integers.push(id),
            (IdKind::Texts, PointId::Text(id)) => texts.push(id.to_string()),
            (IdKind::Mixed, id) => texts.push(to_json(id)),
            (_, id) => {
                let problem = format!(
                    "the id {id} is of another type than its column was given; write JSON Lines instead"
                );
                return Err(io::Error::other(problem));
            }
        }
    }
    Ok(match kind {
        IdKind::Integers => Column::new(name, UInt64Array::from(integers)),
        IdKind::Texts => Column::new(name, StringArray::from(texts)),
        IdKind::Mixed => Column::json(name, StringArray::from(texts)),
    })
}

pub struct Table(ArrowWriter<File>, SchemaRef);

impl Table {
    /// `columns` only give their names and types.
    pub fn new(file: File, columns: &[Column], metadata: Option<KeyValue>) -> io::Result<Self> {
        let fields = columns.iter().map(|it| Field::new(&it.name, it.values.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let mut fields = ArrowSchemaConverter::new().convert(&schema)?.root_schema().get_fields().to_vec();
        for (field, column) in fields.iter_mut().zip(columns).filter(|(_, column)| column.is_json) {
            let text = Type::primitive_type_builder(&column.name, Physical::BYTE_ARRAY);
            *field = text.with_logical_type(Some(LogicalType::Json)).build()?.into();
        }
        let stored =
            SchemaDescriptor::new(Type::group_type_builder("schema").with_fields(fields).build()?.into());
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_max_row_group_bytes(Some(GROUP_BYTES))
            .set_key_value_metadata(metadata.map(|pair| vec![pair]));
        let options = ArrowWriterOptions::new().with_properties(properties.build());
        let options = options.with_parquet_schema(stored).with_skip_arrow_metadata(true);
        Ok(Self(ArrowWriter::try_new_with_options(file, schema.clone(), options)?, schema))
    }

    pub fn write(&mut self, columns: Vec<Column>) -> io::Result<()> {
        let batch = RecordBatch::try_new(self.1.clone(), columns.into_iter().map(|it| it.values).collect());
        Ok(self.0.write(&batch.map_err(io::Error::other)?)?)
    }

    pub fn finish(&mut self) -> io::Result<()> {
        Ok(self.0.finish().map(drop)?)
    }
}
