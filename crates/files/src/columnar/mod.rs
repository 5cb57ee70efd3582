//! Parquet and Arrow. Their libraries give record batches, and several threads make rows of those.

mod cells;
mod pandas;
mod parquet;

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatchReader, new_empty_array};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{DataType, Field, Fields};
use truenear_core::PointId;

use self::cells::{Encoder, encoder, floats, spelling};
use self::pandas::RangeIndex;
pub use self::parquet::{SCHEMA_KEY, parquet};
use crate::context::Context;
use crate::layout::{Layout, UNNAMED_INDEX};
use crate::numbers::push_number;
use crate::record::{Entry, Record, Row, Rows};
use crate::source::Source;
use crate::threads::{Task, ahead};
use crate::vector::Spelling;
use crate::{FileFault, RowFault};

/// The most rows that one thread converts at a time, and about the most bytes.
const BATCH_ROWS_MAX: usize = 1024;
const BATCH_BYTES: usize = 4 << 20;
const BATCHES_IN_FLIGHT: usize = 6;

/// A file's columns, and what they are for.
struct Columns {
    fields: Vec<Arc<Field>>,
    /// If there is one, it is the last of `fields`, and the file does not store it.
    index: Option<RangeIndex>,
    layout: Layout,
}

impl Columns {
    /// `pandas` is the metadata under that key.
    fn new(
        stored: &Fields,
        pandas: Option<&str>,
        rows: Option<i64>,
        is_export: bool,
        context: &Arc<Context>,
    ) -> Result<Self, FileFault> {
        let index = pandas.and_then(|json| RangeIndex::of(json, rows, context));
        let index = index.filter(|index| stored.find(&index.name).is_none());
        let mut fields = stored.to_vec();
        fields.extend(index.iter().map(|index| Field::new(&index.name, DataType::Int64, true).into()));
        let names = fields.iter().map(|field| field.name().clone()).collect();
        let mut layout = Layout { is_export, ..Layout::find(names, context, is_export)?.checked()? };
        // Beside ids, an index without a name is only an old row number.
        layout.payload.retain(|&at| layout.id.is_none() || !layout.names[at].starts_with(UNNAMED_INDEX));
        if index.as_ref().is_some_and(|index| index.is_stale) && layout.used().contains(&stored.len()) {
            return Err(FileFault::StaleIndex(layout.names[stored.len()].clone()));
        }
        if let Some(name) =
            layout.payload.iter().map(|&at| &layout.names[at]).find(|it| it.starts_with(UNNAMED_INDEX))
        {
            context.note(format!("pandas' index goes in the payload; --id-column {name} makes it the ids"));
        }
        Ok(Self { fields, index, layout })
    }

    /// Each batch has an array for every stored column that the layout uses, in their order.
    fn rows(self, batches: impl Iterator<Item = Result<Vec<ArrayRef>, FileFault>> + Send + 'static) -> Rows {
        let (columns, mut done) = (Arc::new(self), 0);
        let tasks = batches.map(move |arrays| {
            let (mut arrays, columns) = (arrays?, columns.clone());
            let rows = arrays.first().map_or(0, |array| array.len());
            arrays.extend(columns.index.as_ref().map(|index| index.values(done..done + rows as i64)));
            done += rows as i64;
            Ok(Task::start(move || columns.entries(&arrays, rows)))
        });
        Box::new(ahead(tasks, BATCHES_IN_FLIGHT).map(|task| task?.finish()))
    }

    fn entries(&self, arrays: &[ArrayRef], rows: usize) -> Result<Vec<Entry>, FileFault> {
        let Self { fields, layout, .. } = self;
        let mut columns: Vec<_> = fields.iter().map(|_| None).collect();
        for (at, array) in layout.used().into_iter().zip(arrays) {
            let unsupported =
                || FileFault::ColumnType(layout.names[at].clone(), array.data_type().to_string());
            columns[at] =
                Some((array, encoder(&fields[at], array, &layout.context).ok_or_else(unsupported)?));
        }
        let id_type = layout.id.and_then(|at| fields.get(at)).map(|field| field.data_type());
        let is_rounded = |id: u64| id_type == Some(&DataType::Float32) && id >> f32::MANTISSA_DIGITS > 0;
        let is_packed = layout.context.options.vector_bytes.is_some();
        let entry = |row| match layout.row(&ArrowRecord { columns: &columns, row, is_packed })? {
            Row { id: Some(PointId::Int(id)), .. } if is_rounded(id) => {
                Err(RowFault::RoundedId(id.to_string()))
            }
            row => Ok(row),
        };
        Ok((0..rows).map(|row| (None, entry(row))).collect())
    }
}

/// Arrow's file format, which is also Feather's, or its stream format.
pub fn arrow(source: Source, context: &Arc<Context>) -> Result<Rows, FileFault> {
    let batches: Box<dyn RecordBatchReader + Send> = match source.start.starts_with(b"ARROW1") {
        true => Box::new(FileReader::try_new(source.into_seekable()?, None).map_err(FileFault::damaged)?),
        false => Box::new(StreamReader::try_new(source.into_stream(0), None).map_err(FileFault::damaged)?),
    };
    let schema = batches.schema();
    let columns =
        Columns::new(schema.fields(), schema.metadata().get("pandas").map(|it| &**it), None, false, context)?;
    let used = columns.layout.used();
    let slices = batches.flat_map(move |batch| {
        let Ok(batch) = batch else { return vec![batch.map(|_| Vec::new()).map_err(FileFault::damaged)] };
        let (rows, arrays) = (batch.num_rows(), || used.iter().filter_map(|&at| batch.columns().get(at)));
        let slice = |first: usize| {
            Ok(arrays().map(|array| array.slice(first, (rows - first).min(BATCH_ROWS_MAX))).collect())
        };
        // Empty slices push a large batch's last ones out of the queue, so that it is freed before the next is read.
        let empty = |_| Ok(arrays().map(|array| new_empty_array(array.data_type())).collect());
        let spacers = if rows > BATCH_ROWS_MAX { 0..BATCHES_IN_FLIGHT + 1 } else { 0..0 };
        (0..rows).step_by(BATCH_ROWS_MAX).map(slice).chain(spacers.map(empty)).collect()
    });
    Ok(columns.rows(slices))
}

struct ArrowRecord<'a> {
    /// `None` for a column that is not used.
    columns: &'a [Option<(&'a ArrayRef, Encoder<'a>)>],
    row: usize,
    is_packed: bool,
}

impl ArrowRecord<'_> {
    fn column(&self, column: usize) -> &(&ArrayRef, Encoder<'_>) {
        self.columns[column].as_ref().expect("the layout uses it")
    }
}

impl Record for ArrowRecord<'_> {
    fn json(&self, column: usize) -> Cow<'_, str> {
        self.column(column).1(self.row).into()
    }

    fn vector(&self, column: usize) -> Option<Spelling<'_>> {
        spelling(self.column(column).0, self.row, self.is_packed)
    }

    fn component(&self, column: usize, out: &mut Vec<f32>) -> Result<(), RowFault> {
        let value = floats(self.column(column).0, self.row..self.row + 1);
        value.map(|value| out.extend(value)).map_or_else(|| push_number(&self.json(column), false, out), Ok)
    }
}
