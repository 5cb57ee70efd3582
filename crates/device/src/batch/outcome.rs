//! What a back end gives back for each query.

use bytemuck::{Pod, Zeroable};
use truenear_core::{Label, Metric};

#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Hit {
    pub label: Label,
    /// A similarity, or a distance under l2.
    pub score: f32,
}

impl Hit {
    #[inline]
    pub fn new(metric: Metric, label: Label, signed_score: f32) -> Self {
        Self { label, score: if metric.is_distance() { 0.0 - signed_score } else { signed_score } }
    }
}

/// Why one query has no answer. It harms no other query.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum QueryFault {
    #[error("it holds NaN or infinity")]
    NotFinite,
    #[error("it has a component beyond 1e15, the limit under all but cosine")]
    TooLarge,
    #[error("it is a zero vector, which has no direction for cosine to compare")]
    Zero,
}

/// How one query ended. `Outcome` in `kernels/common/types.cuh` is the same.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Outcome {
    pub count: u32,
    pub route: u32,
    pub rescored: u32,
}

impl Outcome {
    /// A quantised scan chose the rows to rescore.
    pub const SCANNED: u32 = 0;
    /// So few rows were allowed that all were scored.
    pub const DIRECT: u32 = 1;
    /// Too many rows passed the scan, so all were scored in full precision.
    pub const FALLBACK: u32 = 2;
    pub const NOT_FINITE: u32 = 3;
    pub const TOO_LARGE: u32 = 4;
    pub const ZERO: u32 = 5;
    /// It left some cells unread, so its answer is approximate.
    pub const PROBED: u32 = 16;
    /// It read some cells, but could not be sure of its best rows, so it has no hits.
    pub const UNSURE: u32 = 17;

    /// The route of a query whose vectors have these. A zero vector is no fault there, and adds nothing to a score.
    pub fn route_of_multi(routes: impl Iterator<Item = u32>) -> u32 {
        routes
            .filter(|&route| matches!(route, Self::NOT_FINITE | Self::TOO_LARGE))
            .min()
            .unwrap_or(Self::SCANNED)
    }

    #[inline]
    pub fn fault(&self) -> Option<QueryFault> {
        match self.route {
            Self::NOT_FINITE => Some(QueryFault::NotFinite),
            Self::TOO_LARGE => Some(QueryFault::TooLarge),
            Self::ZERO => Some(QueryFault::Zero),
            _ => None,
        }
    }
}
