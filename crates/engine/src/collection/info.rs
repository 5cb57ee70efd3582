//! What a collection reports about itself.

use truenear_core::{IndexInfo, Schema, Sequence};
use truenear_table::Placed;

use crate::EngineError;

#[derive(Debug, Clone, Default)]
pub struct CollectionInfo {
    pub name: String,
    pub schema: Schema,
    pub count: u64,
    pub sequence: Sequence,
    pub disk_bytes: u64,
    /// The engine's tables of ids and rows, without filter columns.
    pub host_bytes: u64,
    /// Where its vectors are: each dense field's name, once for each device and tier that holds some.
    pub placement: Vec<(String, Placed)>,
    pub indexes: Vec<IndexInfo>,
    /// Why the collection cannot serve. Its figures are then zero, and its schema may be empty.
    pub error: Option<EngineError>,
}

impl CollectionInfo {
    pub(crate) fn failed(name: &str, schema: Schema, error: EngineError) -> Self {
        Self { name: name.to_owned(), schema, error: Some(error), ..Self::default() }
    }
}
