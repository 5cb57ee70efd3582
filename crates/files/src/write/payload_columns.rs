//! The keys of payloads as columns of their own.

use std::collections::BTreeMap;

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::{BooleanArray, Float64Array, Int64Array, StringArray};
use serde::de::DeserializeOwned;
use truenear_core::Points;

use super::parquet::Column;
use super::payload_of;
use crate::json_text::{items, unquoted};
use crate::layout::{NAMED_PREFIX, SPARSE_PREFIX, UNNAMED_INDEX, VECTOR_NAMES, same_name};
use crate::record::{EXACT_BELOW, PAYLOAD_COLUMN};

const COLUMNS_MAX: usize = 1024;

/// The types that a column may have, the narrowest first, each with a test of a value and a maker of the column.
type Kind = (fn(&str) -> bool, fn(&str, &[Option<&str>]) -> Column);
const KINDS: [Kind; 6] = [
    (is::<bool>, |name, cells| Column::new(name, BooleanArray::from_iter(parsed::<bool>(cells)))),
    (is::<i64>, |name, cells| Column::new(name, Int64Array::from_iter(parsed::<i64>(cells)))),
    (is_float, |name, cells| Column::new(name, Float64Array::from_iter(parsed::<f64>(cells)))),
    (
        |json| json.starts_with('"'),
        |name, cells| Column::new(name, StringArray::from_iter(parsed::<String>(cells))),
    ),
    (is::<Vec<String>>, |name, cells| {
        let mut lists = ListBuilder::new(StringBuilder::new());
        lists.extend(parsed::<Vec<Option<String>>>(cells));
        Column::new(name, lists.finish())
    }),
    (|_| true, |name, cells| Column::json(name, cells.iter().collect())),
];

fn is<T: DeserializeOwned>(json: &str) -> bool {
    serde_json::from_str::<T>(json).is_ok()
}

fn is_float(json: &str) -> bool {
    json.parse::<f64>().is_ok_and(|value| value.abs() < EXACT_BELOW || json.contains(['.', 'e', 'E']))
}

fn parsed<T: DeserializeOwned>(cells: &[Option<&str>]) -> impl Iterator<Item = Option<T>> {
    cells.iter().map(|cell| serde_json::from_str((*cell)?).ok())
}

/// For each key, which of [`KINDS`] hold all its values.
#[derive(Clone, Default)]
pub struct PayloadColumns(BTreeMap<String, [bool; 6]>);

impl PayloadColumns {
    /// Learns from these payloads. A key that an import would take for something else gets no column.
    pub fn add(&mut self, points: &Points) {
        let is_taken = |key: &str| {
            ["id", PAYLOAD_COLUMN].iter().chain(VECTOR_NAMES.as_flattened()).any(|name| same_name(name, key))
                || [NAMED_PREFIX, SPARSE_PREFIX, UNNAMED_INDEX].iter().any(|prefix| key.starts_with(prefix))
        };
        for (key, value) in (0..points.len()).flat_map(|at| items(payload_of(points, at))) {
            let Some(key) = key.and_then(unquoted).filter(|_| value != "null") else { continue };
            if self.0.contains_key(&key) || (self.0.len() < COLUMNS_MAX && !is_taken(&key)) {
                let fits = self.0.entry(key).or_insert([true; 6]);
                fits.iter_mut().zip(KINDS).for_each(|(fits, (holds, _))| *fits = *fits && holds(value));
            }
        }
    }

    /// The keys' columns, and then `payload`, with all that those do not hold.
    pub(super) fn columns(&self, points: &Points) -> Vec<Column> {
        let kind = |fits: &[bool; 6]| KINDS[fits.iter().position(|&fits| fits).expect("JSON holds anything")];
        let mut columns: BTreeMap<_, _> =
            self.0.iter().map(|(key, fits)| (&**key, (kind(fits), vec![None; points.len()]))).collect();
        let rest = (0..points.len()).map(|at| {
            let rest = items(payload_of(points, at)).filter_map(|(key, value)| {
                match columns
                    .get_mut(&*unquoted(key?)?)
                    .filter(|((holds, _), _)| value != "null" && holds(value))
                {
                    Some((_, cells)) => cells[at] = Some(value),
                    None => return Some(format!("{}:{value}", key?)),
                }
                None
            });
            format!("{{{}}}", rest.collect::<Vec<_>>().join(","))
        });
        let rest = Column::new(PAYLOAD_COLUMN, StringArray::from_iter_values(rest));
        columns.into_iter().map(|(key, ((_, make), cells))| make(key, &cells)).chain([rest]).collect()
    }
}
