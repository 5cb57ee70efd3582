//! Sparse vectors in files, spelt as in REST.

use serde::{Deserialize, Serialize};
use truenear_core::SparseVector;

use crate::RowFault;
use crate::error::excerpt;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spelt {
    indices: Vec<u32>,
    values: Vec<f32>,
}

impl From<&SparseVector> for Spelt {
    fn from(vector: &SparseVector) -> Self {
        Self { indices: vector.indices().collect(), values: vector.values().collect() }
    }
}

/// Reads null, an object, or a string that holds one of those.
pub fn parse_sparse(json: &str) -> Result<Option<SparseVector>, RowFault> {
    let text = serde_json::from_str::<String>(json);
    let json = text.as_deref().unwrap_or(json).trim();
    match serde_json::from_str(json) {
        _ if matches!(json, "" | "null") => Ok(None),
        Ok(Spelt { indices, values }) if json.starts_with('{') => SparseVector::new(&indices, &values)
            .map(Some)
            .map_err(|fault| RowFault::Sparse(fault.to_string())),
        _ => Err(RowFault::NotSparse(excerpt(json))),
    }
}
