//! What a collection reports about itself.

use truenear_core::{IndexInfo, Schema, Sequence};
use truenear_table::{DeviceChoice, Placed, Tier};

use crate::EngineError;
use crate::view::View;

#[derive(Debug, Clone)]
pub struct CollectionInfo {
    pub name: String,
    pub schema: Schema,
    pub count: u64,
    pub sequence: Sequence,
    pub disk_bytes: u64,
    /// The engine's tables of ids and rows, without filter columns.
    pub host_bytes: u64,
    /// Where its vectors are, by field and then by device and tier.
    pub placement: Vec<Placement>,
    pub indexes: Vec<IndexInfo>,
    /// Why the collection cannot serve. Its figures are then zero, and its schema may be empty.
    pub error: Option<EngineError>,
}

/// The live vectors of one dense field that one device scans in one tier, and the memory that they take.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placement {
    pub field: String,
    pub device: DeviceChoice,
    pub tier: Tier,
    pub rows: u64,
    pub device_bytes: u64,
    pub host_bytes: u64,
}

impl Placement {
    pub(super) fn of(view: &View) -> Vec<Self> {
        let fields = view.schema.dense.keys().zip(&view.fields);
        let placed = fields
            .flat_map(|(name, field)| field.table.placement().into_iter().map(move |part| (name, part)));
        placed
            .map(|(name, Placed { device, tier, rows, device_bytes, host_bytes })| Self {
                field: name.clone(),
                device,
                tier,
                rows,
                device_bytes,
                host_bytes,
            })
            .collect()
    }
}

impl CollectionInfo {
    pub(crate) fn failed(name: &str, schema: Schema, error: EngineError) -> Self {
        Self {
            name: name.to_owned(),
            schema,
            count: 0,
            sequence: 0,
            disk_bytes: 0,
            host_bytes: 0,
            placement: Vec::new(),
            indexes: Vec::new(),
            error: Some(error),
        }
    }
}
