//! Reads Parquet a row at a time, holding one page of each column however large a row group is.

mod abridge;
mod budget;
mod delta;
mod footer;
mod integers;
mod leaf;
mod levels;
mod pages;
mod scalar;
mod tree;
mod unpack;

use std::sync::Arc;

use parquet::basic::Type;
use parquet::file::metadata::ParquetMetaData;
use truenear_core::{PointId, Schema};

use self::budget::Budget;
use self::leaf::Leaf;
use self::pages::guarded;
use self::tree::Node;
use crate::layout::Layout;
use crate::reader::{Entry, Reader, Row};
use crate::record::Record;
use crate::source::{Seekable, Source};
use crate::{FileFault, ReadOptions, RowFault};

/// The key under which an export's metadata holds its collection's fields, as JSON.
pub const SCHEMA_KEY: &str = "truenear.schema";

pub struct Parquet {
    file: Arc<Seekable>,
    metadata: ParquetMetaData,
    metadata_bytes: usize,
    schema: Option<Schema>,
    layout: Layout,
    columns: Columns,
    next_group: usize,
    /// In the row group that is open.
    rows_left: u64,
}

/// The top-level columns, each with its leaves in the open row group. One that is not used has none.
struct Columns(Vec<(Node, Vec<Leaf>)>);

impl Parquet {
    pub fn open(source: Source, options: &ReadOptions) -> Result<Self, FileFault> {
        let file = Arc::new(source.into_seekable(u64::MAX)?);
        let (metadata, metadata_bytes) = guarded(|| footer::read(&file))?;
        let exported = metadata
            .file_metadata()
            .key_value_metadata()
            .into_iter()
            .flatten()
            .find(|pair| pair.key == SCHEMA_KEY);
        let schema: Option<Schema> =
            exported.and_then(|pair| serde_json::from_str(pair.value.as_ref()?).ok());
        let fields = metadata.file_metadata().schema().get_fields();
        let names = fields.iter().map(|field| field.name().to_owned()).collect();
        let mut layout = Layout::find(names, options, schema.is_some())?;
        layout.check_options(options)?;
        // What pandas calls an index that has no name. Beside ids, it is only an old row number.
        let has_id = layout.id.is_some();
        layout.drop_payload(|_, name| has_id && name.starts_with("__index_level_"));
        let columns =
            guarded(|| Ok(Columns(fields.iter().map(|field| (Node::of(field), Vec::new())).collect())))?;
        Ok(Self { file, metadata, metadata_bytes, schema, layout, columns, next_group: 0, rows_left: 0 })
    }

    fn open_group(&mut self) -> Result<(), FileFault> {
        let Self { file, metadata, metadata_bytes, layout, columns, next_group, rows_left, .. } = self;
        let (group, budget) = (metadata.row_group(*next_group), Budget::holding(*metadata_bytes));
        let mut is_used = vec![false; columns.0.len()];
        let roles = [layout.id.as_slice(), layout.vector.columns(), &layout.named, &layout.payload];
        roles.concat().into_iter().for_each(|column| is_used[column] = true);
        let mut chunks = group.columns().iter();
        for ((node, leaves), is_used) in columns.0.iter_mut().zip(is_used) {
            leaves.clear();
            for chunk in chunks.by_ref().take(node.leaves.len()).filter(|_| is_used) {
                leaves.push(Leaf::open(file, chunk, &budget)?);
            }
        }
        *rows_left = group.num_rows().try_into().map_err(|_| uneven(*next_group))?;
        *next_group += 1;
        Ok(())
    }

    fn row(&mut self) -> Result<Row, RowFault> {
        let row = self.layout.row(&mut self.columns)?;
        let fields = self.metadata.file_metadata().schema().get_fields();
        let is_float32 =
            |at: usize| fields[at].is_primitive() && fields[at].get_physical_type() == Type::FLOAT;
        match row.id {
            Some(PointId::Int(id))
                if id >> f32::MANTISSA_DIGITS > 0 && self.layout.id.is_some_and(is_float32) =>
            {
                Err(RowFault::RoundedId(id.to_string()))
            }
            _ => Ok(row),
        }
    }

    /// Moves every leaf on, so that a bad value in one column cannot put it out of step with the others.
    fn advance(&mut self) -> Result<bool, FileFault> {
        loop {
            for leaf in self.columns.0.iter_mut().flat_map(|(_, leaves)| leaves) {
                if leaf.advance()? != (self.rows_left > 0) {
                    return Err(uneven(self.next_group - 1));
                }
            }
            if self.rows_left > 0 {
                self.rows_left -= 1;
                return Ok(true);
            }
            if self.next_group == self.metadata.num_row_groups() {
                return Ok(false);
            }
            self.open_group()?;
        }
    }
}

fn uneven(group: usize) -> FileFault {
    FileFault::Parquet(format!(
        "a column of row group {} does not have the rows that the footer gives",
        group + 1
    ))
}

impl Reader for Parquet {
    fn next(&mut self) -> Result<Option<Entry>, FileFault> {
        guarded(|| Ok(self.advance()?.then(|| Entry::Row { line: None, row: self.row() })))
    }

    fn schema(&self) -> Option<Schema> {
        self.schema.clone()
    }
}

impl Record for Columns {
    fn json(&mut self, column: usize, out: &mut String) -> Result<(), RowFault> {
        let (node, leaves) = &mut self.0[column];
        node.write_json(leaves, out)
    }

    fn vector(&mut self, column: usize, out: &mut Vec<f32>) -> Result<(), RowFault> {
        let (node, leaves) = &mut self.0[column];
        node.read_vector(leaves, out)
    }
}
