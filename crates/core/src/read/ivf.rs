//! Requests for an IVF index, and what is known of one.

use crate::limits::{CENTROID_VALUES_MAX, LISTS_MAX};
use crate::{Code, DenseField, Metric, RequestError};

/// The name of the one kind of index.
pub const IVF: &str = "ivf";
/// The `k` at which an index's recall is measured.
pub const RECALL_K: u32 = 10;

#[derive(Debug, Clone, Default)]
pub struct IndexRequest {
    pub field: String,
    pub lists: Option<u64>,
}

impl IndexRequest {
    pub fn new(kind: &str, field: String, lists: Option<u64>) -> Result<Self, RequestError> {
        if kind != IVF {
            return Err(RequestError::rule("kind", "must be \"ivf\""));
        }
        Ok(Self { field, lists })
    }

    /// The lists of a field with this many vectors: by default, the power of two nearest to their square root.
    pub fn lists_for(&self, field: &DenseField, vectors: u32) -> Result<u32, RequestError> {
        if field.metric == Metric::Manhattan {
            return Err(RequestError::rule("metric", "is manhattan, and an index needs cosine, dot or l2"));
        }
        let affordable = LISTS_MAX.min(CENTROID_VALUES_MAX / field.dimension as usize);
        let usual = (1 << (f64::from(vectors.max(1)).log2() / 2.0).round() as u32).min(affordable as u64);
        let lists = self.lists.unwrap_or(usual);
        RequestError::check_range("lists", "`lists`", lists, affordable)?;
        if lists > vectors.into() {
            return Err(RequestError::TooFewVectors { lists, vectors });
        }
        Ok(lists as u32)
    }
}

/// The share of the true nearest neighbours that a search with this many probes finds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Recall {
    pub probes: u32,
    pub recall: f32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct IndexInfo {
    pub field: String,
    /// Zero if its file is damaged.
    pub lists: u32,
    /// As measured when it was built.
    pub recall: Vec<Recall>,
    /// Rows that are in no list yet, which every search reads.
    pub pending_rows: u64,
    pub device_bytes: u64,
    /// Why new rows are not being assigned to lists.
    pub error: Option<(Code, String)>,
}
