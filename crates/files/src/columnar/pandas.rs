//! The evenly spaced index that pandas keeps only in a file's metadata.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array};
use serde_json::Value;

use crate::context::Context;
use crate::layout::UNNAMED_INDEX;

pub struct RangeIndex {
    /// That of the column which any other index would have been stored as.
    pub name: String,
    /// Whether it has another length than the file, as when chunks were appended under the first one's metadata.
    pub is_stale: bool,
    start: i64,
    step: i64,
}

impl RangeIndex {
    /// One without a name that only counts the rows is no column, unless it is asked for.
    pub fn of(metadata: &str, rows: Option<i64>, context: &Context) -> Option<Self> {
        let index = serde_json::from_str::<Value>(metadata).ok()?.pointer_mut("/index_columns/0")?.take();
        let (start, stop, step) =
            (index["start"].as_i64()?, index["stop"].as_i64()?, index["step"].as_i64()?);
        let length = stop.abs_diff(start).div_ceil(step.unsigned_abs().max(1));
        let is_stale = rows.is_some_and(|rows| rows as u64 != length);
        let name = match &index["name"] {
            Value::Null => format!("{UNNAMED_INDEX}0__"),
            name => name.as_str().map_or_else(|| name.to_string(), str::to_owned),
        };
        let is_row_number = index["name"].is_null() && (is_stale || (start, step) == (0, 1));
        let is_wanted = !is_row_number || context.options.id_column.as_ref() == Some(&name);
        is_wanted.then_some(Self { name, is_stale, start, step })
    }

    pub fn values(&self, rows: Range<i64>) -> ArrayRef {
        Arc::new(Int64Array::from_iter(rows.map(|row| self.start.checked_add(row.checked_mul(self.step)?))))
    }
}
