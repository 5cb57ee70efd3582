//! The layout and the arithmetic of int8 codes that every back end must agree on. docs/internals/search.md has the method.

use truenear_core::{DenseField, Label, Metric, Words};

/// Rows that a scan handles together. Segments start on a tile.
pub const TILE_ROWS: u32 = 128;

/// The share by which the bound's terms are raised, to cover its float32 roundings of at most 6e-8 each. WGSL has no
/// float64 to compute the terms in, so it uses a larger one.
pub const ROUNDING: f64 = 1e-6;
/// A threshold is lowered by this share of the part of a score that was summed in float64, and by this much more.
pub const SLACK_SHARE: f64 = 1e-11;
pub const SLACK_MIN: f64 = 1e-42;

/// Bytes in one row's int8 code, which is padded with zeros.
#[inline]
pub fn code_bytes(field: &DenseField) -> usize {
    (field.dimension as usize).next_multiple_of(64)
}

/// Bytes that a scan reads of a row: its code, four terms of the bound and its label.
#[inline]
pub fn scan_bytes(field: &DenseField) -> usize {
    code_bytes(field) + 16 + 4
}

/// Bytes that a row of a segment takes besides its vector.
#[inline]
pub fn row_overhead_bytes(field: &DenseField) -> usize {
    scan_bytes(field) + size_of::<u64>()
}

/// What a row carries with it wherever it is moved.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RowTag {
    pub label: Label,
    /// The row's place in the order of writing. Of rows with equal scores, the one with the lowest comes first, so
    /// rows may lie in any order. No two rows of a table have the same, and none has `u64::MAX`.
    pub ordinal: u64,
}

/// The point that a table's codes are relative to.
#[derive(Debug, Clone, Default)]
pub struct Centre {
    /// Counts a table's centres.
    pub version: u64,
    /// The bits of f32 components. The first centre is the origin, and has none.
    pub components: Words,
    pub norm: f64,
}

impl Centre {
    /// A query is scaled by the inverse of the centre's length, which must therefore stay well inside float32.
    pub const NORM_MIN: f64 = 1e-10;

    pub fn new(version: u64, values: &[f32]) -> Self {
        let norm = values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
        let mut components = Words::default();
        if norm < Self::NORM_MIN {
            return Self { version, components, norm: 0.0 };
        }
        values.iter().enumerate().for_each(|(at, value)| components.set(at, value.to_bits()));
        Self { version, components, norm }
    }

    pub fn to_f64(&self, dimension: usize) -> Vec<f64> {
        (0..dimension).map(|at| f32::from_bits(self.components.word(at)).into()).collect()
    }
}

/// No rounded signed score exceeds this, if `bound` is its upper bound with the query's shift and slack added.
#[inline]
pub fn score_bound(metric: Metric, bound: f64) -> f32 {
    let signed_score = if metric.is_distance() { -(-2.0 * bound).max(0.0).sqrt() } else { bound };
    (signed_score as f32).next_up()
}

/// Maps floats to integers that order alike.
#[inline]
pub fn ordered(value: f32) -> u32 {
    if value.is_sign_negative() { !value.to_bits() } else { value.to_bits() | 1 << 31 }
}

#[inline]
pub fn unordered(bits: u32) -> f32 {
    f32::from_bits(if bits >> 31 == 1 { bits ^ 1 << 31 } else { !bits })
}
