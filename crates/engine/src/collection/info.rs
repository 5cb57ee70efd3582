//! What a collection reports about itself.

use truenear_core::{IndexInfo, Schema, Sequence};
use truenear_table::{MeasuredRecall, Placed};

use crate::{EngineError, Layout, Quota, ShardInfo};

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
    /// The dense fields that have cells, or are about to be judged for them.
    pub cells: Vec<CellsInfo>,
    /// That of the searches that give none, unless they are exact.
    pub recall: Option<f32>,
    /// Its own limits, or else the server's.
    pub quota: Quota,
    /// Where its shards should be, if it is sharded. `placement` then has only this node's vectors.
    pub layout: Option<Layout>,
    /// Where they are, as this node last heard.
    pub shards: Vec<ShardInfo>,
    /// Why the collection cannot serve. Its figures are then zero, and its schema may be empty.
    pub error: Option<EngineError>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CellsInfo {
    pub field: String,
    pub cells: u32,
    /// Whether its rows are coded relative to their cells' centroids.
    pub is_centred: bool,
    /// Rows that are in no cell yet.
    pub pending_rows: u64,
    /// Whether work on its cells is running, or will once writes pause.
    pub is_sealing: bool,
    pub measured: MeasuredRecall,
}

impl CollectionInfo {
    pub(crate) fn failed(name: &str, schema: Schema, error: EngineError) -> Self {
        Self { name: name.to_owned(), schema, error: Some(error), ..Self::default() }
    }
}
