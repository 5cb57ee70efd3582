//! Opens Parquet for Arrow's reader, which holds one page of each column however large a row group is.

use std::io::BufReader;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::extension::EXTENSION_TYPE_NAME_KEY;
use arrow_schema::{DataType, Field, Fields, TimeUnit};
use bytes::Bytes;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type};
use truenear_core::Schema;

use super::cells::{INTERVAL, JSON, UUID};
use super::{BATCH_BYTES, BATCH_ROWS_MAX, Columns};
use crate::FileFault;
use crate::context::Context;
use crate::record::Rows;
use crate::source::{Seekable, read_up_to};
use crate::threads::ahead;

/// The key under which an export's metadata holds its collection's fields, as JSON.
pub const SCHEMA_KEY: &str = "truenear.schema";

pub fn parquet(file: Seekable, context: &Arc<Context>) -> Result<(Rows, Option<Schema>), FileFault> {
    let stored = ParquetMetaDataReader::new().parse_and_finish(&file)?;
    let about = stored.file_metadata().clone();
    let value_of = |key| about.key_value_metadata()?.iter().find(|pair| pair.key == key)?.value.as_deref();
    let exported: Option<Schema> = value_of(SCHEMA_KEY).and_then(|json| serde_json::from_str(json).ok());
    // An export is complete in itself, in whatever folder it lies.
    let partitions = if exported.is_some() { Vec::new() } else { context.partitions.clone() };
    let context = Arc::new(Context { partitions, ..Context::clone(context) });

    let metadata = mended(stored)?;
    let plain = parquet_to_arrow_schema(metadata.file_metadata().schema_descr(), None)?;
    let leaves = &mut about.schema_descr().columns().iter();
    let fields: Fields = plain.fields().iter().map(|field| annotated(field, leaves)).collect();
    let options = ArrowReaderOptions::new().with_schema(arrow_schema::Schema::new(fields.clone()).into());
    let metadata = ArrowReaderMetadata::try_new(metadata.into(), options)?;
    let columns =
        Columns::new(&fields, value_of("pandas"), Some(about.num_rows()), exported.is_some(), &context)?;

    let mut used = columns.layout.used();
    used.retain(|&column| column < fields.len());
    let batch_rows = (BATCH_BYTES / row_bytes(metadata.metadata(), &used).max(1)).clamp(1, BATCH_ROWS_MAX);
    // Each of a few columns has a thread. Of many, each thread takes several.
    let open = |roots: &[usize]| {
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), metadata.clone());
        let mask = ProjectionMask::roots(metadata.parquet_schema(), roots.iter().copied());
        let batches = builder.with_projection(mask).with_batch_size(batch_rows).build()?;
        Ok(ahead(batches.map(|batch| batch.map_err(FileFault::damaged)), 2))
    };
    let mut readers = used.chunks(used.len().div_ceil(8).max(1)).map(open).collect::<Result<Vec<_>>>()?;
    let rows = about.num_rows().max(0) as usize;
    let batches = (0..rows).step_by(batch_rows).map(move |first| {
        let mut arrays: Vec<ArrayRef> = Vec::new();
        for reader in &mut readers {
            let batch =
                reader.next().transpose()?.filter(|batch| batch.num_rows() == batch_rows.min(rows - first));
            arrays.extend_from_slice(batch.ok_or_else(uneven)?.columns());
        }
        Ok(arrays)
    });
    Ok((columns.rows(batches), exported))
}

fn uneven() -> FileFault {
    FileFault::damaged("it does not have the rows that its footer claims")
}

/// About what a row of these columns takes once it is decoded, in the row group where that is most.
fn row_bytes(metadata: &ParquetMetaData, roots: &[usize]) -> usize {
    let is_used = |leaf| {
        roots.binary_search(&metadata.file_metadata().schema_descr().get_column_root_idx(leaf)).is_ok()
    };
    let bytes = |chunk: &ColumnChunkMetaData| {
        let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
        chunk.uncompressed_size().max(text).max(chunk.num_values().saturating_mul(8))
    };
    let groups = metadata.row_groups().iter().map(|group| {
        let used = group.columns().iter().enumerate().filter(|(leaf, _)| is_used(*leaf));
        used.map(|(_, chunk)| bytes(chunk)).fold(0, i64::saturating_add) / group.num_rows().max(1)
    });
    groups.max().unwrap_or(0) as usize
}

/// Without what Arrow's reader would refuse or misread.
fn mended(stored: ParquetMetaData) -> Result<ParquetMetaData, FileFault> {
    let about = stored.file_metadata();
    let (version, rows, schema) =
        (about.version(), about.num_rows(), SchemaDescriptor::new(bare(about.schema())?.into()));
    let mut groups = stored.into_builder().take_row_groups();
    // Some versions of parquet-mr give the offset 0 for a dictionary that is not there.
    let chunks = groups.iter_mut().flat_map(|group| group.columns_mut());
    for chunk in chunks.filter(|chunk| chunk.dictionary_page_offset() == Some(0)) {
        *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
    }
    let is_even = groups.iter().map(|group| i128::from(group.num_rows())).sum::<i128>() == rows.into();
    let about = FileMetaData::new(version, rows, None, None, schema.into(), None);
    is_even.then(|| ParquetMetaData::new(about, groups)).ok_or_else(uneven)
}

/// Drops the logical types that are newer than the library, and that of intervals, whose months it would lose.
fn bare(field: &Type) -> Result<Type> {
    let info = field.get_basic_info();
    let is_unknown = matches!(info.logical_type_ref(), Some(LogicalType::_Unknown { .. }));
    match field {
        Type::GroupType { fields, .. } => {
            let fields = fields.iter().map(|field| bare(field).map(Arc::new)).collect::<Result<_>>()?;
            Ok(Type::GroupType { basic_info: info.clone(), fields })
        }
        &Type::PrimitiveType { physical_type, type_length, .. }
            if is_unknown || info.converted_type() == ConvertedType::INTERVAL =>
        {
            let builder = Type::primitive_type_builder(info.name(), physical_type);
            builder.with_repetition(info.repetition()).with_length(type_length).build()
        }
        _ => Ok(field.clone()),
    }
}

/// Adds what only Parquet's own types say. `leaves` has those, in the order of the field's leaves.
fn annotated(field: &Field, leaves: &mut std::slice::Iter<ColumnDescPtr>) -> Field {
    let typed = |kind| field.clone().with_data_type(kind);
    let marked =
        |name: &str| field.clone().with_metadata([(EXTENSION_TYPE_NAME_KEY.to_owned(), name.to_owned())]);
    match field.data_type() {
        DataType::List(item) => typed(DataType::List(annotated(item, leaves).into())),
        DataType::Map(entry, sorted) => typed(DataType::Map(annotated(entry, leaves).into(), *sorted)),
        DataType::Struct(fields) => {
            typed(DataType::Struct(fields.iter().map(|it| annotated(it, leaves)).collect()))
        }
        _ => match leaves
            .next()
            .map(|leaf| (leaf.physical_type(), leaf.logical_type_ref(), leaf.converted_type()))
        {
            // In nanoseconds, a year such as 9999 would overflow.
            Some((Physical::INT96, ..)) => typed(DataType::Timestamp(TimeUnit::Microsecond, None)),
            Some((_, Some(LogicalType::Uuid), _)) => marked(UUID),
            Some((.., ConvertedType::JSON)) => marked(JSON),
            Some((.., ConvertedType::INTERVAL)) => marked(INTERVAL),
            _ => field.clone(),
        },
    }
}

impl From<ParquetError> for FileFault {
    fn from(error: ParquetError) -> Self {
        Self::damaged(error)
    }
}

impl Length for Seekable {
    fn len(&self) -> u64 {
        self.bytes
    }
}

/// The library's own, for `File`, shares one position between threads.
impl ChunkReader for Seekable {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(BufReader::with_capacity(256, self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let bytes = Some(read_up_to(&mut self.at(start), length)?).filter(|bytes| bytes.len() == length);
        bytes
            .map(Bytes::from)
            .ok_or_else(|| ParquetError::EOF("a page claims more than the file holds".into()))
    }
}
