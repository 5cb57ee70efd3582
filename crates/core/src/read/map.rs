//! Laying points out in two dimensions.

use std::sync::Arc;

use crate::limits::MAP_POINTS_MAX;
use crate::{Filter, Ids, RequestError};

#[derive(Debug, Clone, Default)]
pub struct MapRequest {
    pub field: String,
    pub filter: Option<Arc<Filter>>,
    /// The most points in the map, which is a sample if more match.
    pub limit: Option<u64>,
    pub seed: u64,
}

impl MapRequest {
    /// Gives the most points that the map may hold.
    pub fn check(&self) -> Result<usize, RequestError> {
        let limit = self.limit.unwrap_or(MAP_POINTS_MAX as u64);
        RequestError::check_range("limit", "`limit`", limit, MAP_POINTS_MAX).map(|()| limit as usize)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Map {
    /// In id order.
    pub ids: Ids,
    /// One for each id.
    pub xy: Vec<[f32; 2]>,
    /// The points that have a vector in the field and pass the filter.
    pub matches: u64,
    /// Where the layout was optimised: `cpu` or `wgpu:N`.
    pub device: String,
}

impl Map {
    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        self.ids.bytes() + size_of_val(&self.xy[..])
    }
}
