//! Columns that a Parquet file implies but does not store: pandas' range index, and Hive's `key=value` folders.

use std::path::Path;

use parquet::file::metadata::FileMetaData;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;

/// What pandas calls a stored index that has no name, before its level's number.
pub const UNNAMED_INDEX: &str = "__index_level_";

pub enum Implied {
    /// Row `n` has `start + n * step`.
    Range { start: i64, step: i64 },
    /// A range of another length than the file's, as when chunks were appended under the first one's metadata.
    StaleRange,
    /// The same JSON in every row.
    Constant(String),
}

impl Implied {
    pub fn json(&self, row: u64) -> String {
        match self {
            &Self::Range { start, step } => {
                (i128::from(start) + i128::from(row) * i128::from(step)).to_string()
            }
            Self::StaleRange => "null".to_owned(),
            Self::Constant(json) => json.clone(),
        }
    }
}

#[derive(Deserialize)]
struct Pandas {
    /// A stored index is only a column's name here.
    index_columns: (RangeIndex,),
}

#[derive(Deserialize)]
struct RangeIndex {
    name: Value,
    start: i64,
    stop: i64,
    step: i64,
}

pub fn value_of<'a>(metadata: &'a FileMetaData, key: &str) -> Option<&'a str> {
    metadata.key_value_metadata()?.iter().find(|pair| pair.key == key)?.value.as_deref()
}

/// pandas keeps an evenly spaced index only in the footer. It becomes the column that any other index would have
/// been stored as. One without a name that only counts the rows from 0 is no column, unless `is_wanted`.
pub fn range_index(metadata: &FileMetaData, is_wanted: impl Fn(&str) -> bool) -> Option<(String, Implied)> {
    let Pandas { index_columns: (RangeIndex { name, start, stop, step },) } =
        serde_json::from_str(value_of(metadata, "pandas")?).ok()?;
    let is_unnamed = name.is_null();
    let name = match name {
        Value::Null => format!("{UNNAMED_INDEX}0__"),
        Value::String(name) => name,
        other => other.to_string(),
    };
    let span = (i128::from(stop) - i128::from(start)) * i128::from(step.signum());
    let length = (span.max(0) as u128).div_ceil(step.unsigned_abs().max(1).into());
    let is_stale = Ok(length) != metadata.num_rows().try_into();
    let is_useless = is_unnamed && (is_stale || (start, step) == (0, 1)) && !is_wanted(&name);
    (!is_useless)
        .then_some((name, if is_stale { Implied::StaleRange } else { Implied::Range { start, step } }))
}

/// The `key=value` folders directly above the file, the outermost first. Hive takes these columns out of its files.
pub fn partitions(path: &Path) -> Vec<(String, Implied)> {
    let partition = |folder: &Path| {
        let (key, value) =
            folder.file_name()?.to_str()?.split_once('=').filter(|(key, _)| !key.is_empty())?;
        let [key, value] = [key, value].map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
        let json = match value.parse::<i64>() {
            Ok(number) if number.to_string() == value => value,
            _ if value == "__HIVE_DEFAULT_PARTITION__" => "null".to_owned(),
            _ => Value::String(value).to_string(),
        };
        Some((key, Implied::Constant(json)))
    };
    let mut found: Vec<_> = path.ancestors().skip(1).map_while(partition).collect();
    found.reverse();
    found
}
