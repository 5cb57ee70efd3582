//! Reads Parquet a row at a time, holding one page of each column however large a row group is.

mod abridge;
mod budget;
mod delta;
mod footer;
mod implied;
mod integers;
mod leaf;
mod levels;
mod pages;
mod scalar;
mod tree;
mod unpack;

use std::path::Path;
use std::sync::Arc;

use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::file::metadata::ParquetMetaData;
use truenear_core::{PointId, Quoted, Schema};

use self::budget::Budget;
use self::implied::{Implied, UNNAMED_INDEX, partitions, range_index, value_of};
use self::leaf::Leaf;
use self::pages::guarded;
use self::tree::Node;
use crate::json::{parse_json_vector, without_non_finite};
use crate::layout::{Layout, Vector};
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

struct Columns {
    /// The top-level columns, each with its leaves in the open row group. One that is not used has none.
    stored: Vec<(Node, Vec<Leaf>)>,
    /// In the layout, these follow the stored ones.
    implied: Vec<Implied>,
    /// The rows reached so far, the current one included.
    rows: u64,
    /// Whether a value of the current row was an infinity.
    lost_infinity: bool,
}

impl Parquet {
    pub fn open(source: Source, path: &Path, options: &ReadOptions) -> Result<Self, FileFault> {
        let file = Arc::new(source.into_seekable(u64::MAX)?);
        let (metadata, metadata_bytes) = guarded(|| footer::read(&file))?;
        let about = metadata.file_metadata();
        let schema: Option<Schema> =
            value_of(about, SCHEMA_KEY).and_then(|json| serde_json::from_str(json).ok());
        let fields = about.schema().get_fields();
        let (mut names, mut implied): (Vec<_>, _) =
            (fields.iter().map(|field| field.name().to_owned()).collect(), Vec::new());
        let index = range_index(about, |name| options.id_column.as_deref() == Some(name));
        // An export is complete in itself, in whatever folder it lies.
        for (name, column) in index.into_iter().chain(partitions(path)).filter(|_| schema.is_none()) {
            if !names.contains(&name) {
                names.push(name);
                implied.push(column);
            }
        }
        let mut layout =
            Layout { stored_count: fields.len(), ..Layout::find(names, options, schema.is_some())? };
        layout.check_options(options)?;
        // Beside ids, an index without a name is only an old row number.
        let has_id = layout.id.is_some();
        layout.drop_payload(|_, name| has_id && name.starts_with(UNNAMED_INDEX));
        let is_stale =
            |&at: &usize| at >= fields.len() && matches!(implied[at - fields.len()], Implied::StaleRange);
        if let Some(at) = layout.id.into_iter().chain(layout.payload.iter().copied()).find(is_stale) {
            return Err(FileFault::StaleIndex(layout.names[at].clone()));
        }
        let stored = guarded(|| Ok(fields.iter().map(|field| (Node::of(field), Vec::new())).collect()))?;
        let columns = Columns { stored, implied, rows: 0, lost_infinity: false };
        Ok(Self { file, metadata, metadata_bytes, schema, layout, columns, next_group: 0, rows_left: 0 })
    }

    /// What the user may not expect of a column that is used.
    fn note(&self, column: usize) -> Option<&'static str> {
        let (layout, schema) = (&self.layout, self.metadata.file_metadata().schema_descr());
        let Some(field) = schema.root_schema().get_fields().get(column) else {
            return match self.columns.implied[column - self.columns.stored.len()] {
                Implied::Constant(_) => Some("is taken from the name of the file's folder"),
                _ if layout.id == Some(column) || !layout.names[column].starts_with(UNNAMED_INDEX) => None,
                _ => Some("is pandas' index, and goes in the payload; --id-column makes it the ids"),
            };
        };
        let is_bytes = |leaf: usize| {
            schema.get_column_root_idx(leaf) == column
                && schema.column(leaf).converted_type() == ConvertedType::UINT_8
        };
        if layout.vector == Vector::Cell(column) && (0..schema.num_columns()).any(is_bytes) {
            return Some(
                "holds bytes, and each is taken as one value; if they encode floats, save them as floats",
            );
        }
        let is_variant = matches!(field.get_basic_info().logical_type_ref(), Some(LogicalType::Variant(_)));
        is_variant.then_some("is a Variant, which is kept in its stored form; cast it to a struct first")
    }

    fn open_group(&mut self) -> Result<(), FileFault> {
        let Self { file, metadata, metadata_bytes, layout, columns, next_group, rows_left, .. } = self;
        let (group, budget) = (metadata.row_group(*next_group), Budget::holding(*metadata_bytes));
        let mut is_used = vec![false; layout.names.len()];
        layout.used().into_iter().for_each(|column| is_used[column] = true);
        let mut chunks = group.columns().iter();
        for ((node, leaves), is_used) in columns.stored.iter_mut().zip(is_used) {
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
        self.columns.lost_infinity = false;
        let mut row = self.layout.row(&mut self.columns)?;
        row.lost_infinity = self.columns.lost_infinity;
        let fields = self.metadata.file_metadata().schema().get_fields();
        let is_float32 = |at: usize| {
            fields.get(at).is_some_and(|it| it.is_primitive() && it.get_physical_type() == Type::FLOAT)
        };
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
            for leaf in self.columns.stored.iter_mut().flat_map(|(_, leaves)| leaves) {
                if leaf.advance()? != (self.rows_left > 0) {
                    return Err(uneven(self.next_group - 1));
                }
            }
            if self.rows_left > 0 {
                (self.rows_left, self.columns.rows) = (self.rows_left - 1, self.columns.rows + 1);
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

    fn notes(&self) -> Vec<String> {
        let note =
            |at: usize| self.note(at).map(|note| format!("column {} {note}", Quoted(&self.layout.names[at])));
        self.layout.used().into_iter().filter_map(note).collect()
    }
}

impl Columns {
    fn implied_json(&self, column: usize) -> String {
        self.implied[column - self.stored.len()].json(self.rows - 1)
    }
}

impl Record for Columns {
    fn json(&mut self, column: usize, out: &mut String) -> Result<(), RowFault> {
        let start = out.len();
        match self.stored.get_mut(column) {
            Some((node, leaves)) => node.write_json(leaves, out)?,
            None => out.push_str(&self.implied_json(column)),
        }
        if !out[start..].starts_with('"') && out[start..].contains("Infinity") {
            let (finite, had_infinity) = without_non_finite(&out[start..]);
            out.replace_range(start.., &finite);
            self.lost_infinity |= had_infinity;
        }
        Ok(())
    }

    fn vector(&mut self, column: usize, out: &mut Vec<f32>) -> Result<(), RowFault> {
        match self.stored.get_mut(column) {
            Some((node, leaves)) => node.read_vector(leaves, out),
            None => parse_json_vector(&self.implied_json(column), out),
        }
    }
}
