//! Batches in which each query brings its own table and the ranges of rows that it reads.

use std::ops::Range;

use super::{Backend, Rows};
use crate::batch::Batch;

/// The queries of one view. They read no cells and have no first pass or session, and their rows have plain codes.
///
/// Every query has a mask, which is evaluated only within its ranges. Excluded rows are left out of the ranges instead.
pub struct RangedPart<'a, B: Backend> {
    pub rows: Rows<'a, B>,
    pub batch: Batch<'a>,
    /// For each query. They ascend, and each lies in one segment and has a row.
    pub ranges: Vec<&'a [Range<u32>]>,
}

/// The figures that decide how much memory and time a ranged batch takes. Each is a sum over its queries.
#[derive(Debug, Clone, Copy, Default)]
pub struct RangedSize {
    pub queries: usize,
    pub hits: usize,
    /// The size of the queries' own codes.
    pub query_bytes: usize,
    /// The rows in their ranges, and the size of those rows' codes.
    pub rows: usize,
    pub code_bytes: usize,
    /// The size of their ranges and of their bags' members.
    pub list_bytes: usize,
}

/// The most that one ranged query may ask for.
#[derive(Debug, Clone, Copy)]
pub struct RangedLimits {
    pub rows_max: u32,
    pub k_max: u32,
}
