//! The int8 codes and the bound on their error. docs/internals/search.md derives it, and `kernels/rows/codes.cuh` is
//! the same arithmetic for GPUs.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use truenear_core::limits::COMPONENT_MAX;
use truenear_core::{DenseField, Metric};
use truenear_device::{Centre, Outcome, ROUNDING, SLACK_MIN, SLACK_SHARE};

use super::exact::{norm, sum};
use super::kernel::{BLOCK_ROWS, Kernel, Products, Quad};

pub(crate) struct RowTerms {
    pub(super) scale: f32,
    pub(super) bias: f32,
    pub(super) error_norm: f32,
    pub(super) code_norm: f32,
}

/// The terms of a block's rows, in columns.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct BlockTerms {
    pub(super) scale: [f32; BLOCK_ROWS],
    pub(super) bias: [f32; BLOCK_ROWS],
    pub(super) error_norm: [f32; BLOCK_ROWS],
    pub(super) code_norm: [f32; BLOCK_ROWS],
}

impl BlockTerms {
    pub fn set(&mut self, lane: usize, RowTerms { scale, bias, error_norm, code_norm }: RowTerms) {
        (self.scale[lane], self.bias[lane]) = (scale, bias);
        (self.error_norm[lane], self.code_norm[lane]) = (error_norm, code_norm);
    }
}

/// The route that names a query's fault, if it has one.
pub(crate) fn fault(metric: Metric, query: &[f32]) -> Option<u32> {
    // Without their signs, floats order as their bits do, with infinity and NaN last.
    let peak = f32::from_bits(query.iter().fold(0, |peak, value| peak.max(value.abs().to_bits())));
    match metric {
        _ if !peak.is_finite() => Some(Outcome::NOT_FINITE),
        Metric::Cosine => (peak == 0.0).then_some(Outcome::ZERO),
        _ => (peak > COMPONENT_MAX).then_some(Outcome::TOO_LARGE),
    }
}

/// Encodes rows and queries for one metric and one centre. No row is nearer under manhattan than under l2, so the bound
/// for l2 serves both.
pub(crate) struct Encoder {
    metric: Metric,
    centre: Vec<f64>,
    centre_norm: f64,
}

/// A query, ready to be compared with codes.
pub(crate) struct PreparedQuery {
    /// Of unit length under cosine.
    pub values: Vec<f64>,
    pub code: Vec<Quad>,
    /// What the kernel adds to each product.
    pub(super) excess: i32,
    pub(super) metric: Metric,
    pub(super) scale: f32,
    pub(super) alpha: f32,
    pub(super) per_error_norm: f32,
    pub(super) per_code_norm: f32,
    /// The part of the score that is the same for every row, and so left out of the bound.
    pub(super) shift: f64,
    pub(super) slack: f64,
}

pub(super) struct Quantised {
    pub(super) scale: f32,
    pub(super) error_norm: f64,
    pub(super) code_norm: f64,
}

#[inline(always)]
fn quantise(values: &[f64], code: &mut [i8]) -> Quantised {
    // Without their signs, floats order as their bits do, and a maximum of integers vectorises.
    let mut peak = 0;
    for value in values {
        peak = peak.max(value.abs().to_bits() as i64);
    }
    quantise_by((f64::from_bits(peak as u64) / 127.0) as f32, values, code)
}

#[inline(always)]
pub(super) fn quantise_by(scale: f32, values: &[f64], code: &mut [i8]) -> Quantised {
    // Adding this leaves the nearest integer in the low bits of the sum.
    const SHIFTER: f64 = (3u64 << 51) as f64;
    let (step, code) = (f64::from(scale), &mut code[..values.len()]);
    let inverse = if step > 0.0 { step.recip() } else { 0.0 };
    for (code, value) in code.iter_mut().zip(values) {
        *code = ((value * inverse).clamp(-127.0, 127.0) + SHIFTER).to_bits() as i8;
    }
    let error_norm = sum(values, code, |value, code| (value - code * step).powi(2)).sqrt();
    Quantised { scale, error_norm, code_norm: step * norm(code) }
}

/// At least `value`, with room for rounding, even below float32's range.
pub(super) fn rounded_up(value: f64) -> f32 {
    ((value + ROUNDING * value.abs()) as f32).next_up()
}

impl Encoder {
    pub fn new(field: &DenseField, centre: &Centre) -> Self {
        Self {
            metric: field.metric,
            centre: centre.to_f64(field.dimension as usize),
            centre_norm: centre.norm,
        }
    }

    /// What makes a vector unit length under cosine.
    #[inline(always)]
    fn factor(&self, vector: &[f32]) -> f64 {
        if self.metric == Metric::Cosine { norm(vector).max(f64::MIN_POSITIVE).recip() } else { 1.0 }
    }

    #[inline(always)]
    pub fn encode_row(&self, row: &[f32], centred: &mut Vec<f64>, code: &mut [i8]) -> RowTerms {
        let factor = self.factor(row);
        centred.resize(row.len(), 0.0);
        for (centred, (&value, centre)) in centred.iter_mut().zip(row.iter().zip(&self.centre)) {
            *centred = f64::from(value) * factor - centre;
        }
        let Quantised { scale, error_norm, code_norm } = quantise(centred, code);
        let bias = match self.metric {
            Metric::L2 | Metric::Manhattan => rounded_up(-norm(centred).powi(2) / 2.0),
            Metric::Cosine | Metric::Dot => sum(centred, &self.centre, |x, centre| x * centre) as f32,
        };
        RowTerms { scale, bias, error_norm: rounded_up(error_norm), code_norm: rounded_up(code_norm) }
    }

    /// `query` must have no [`fault`].
    #[inline(always)]
    pub fn prepare(&self, query: &[f32], kernel: Kernel) -> PreparedQuery {
        let factor = self.factor(query);
        let values: Vec<f64> = query.iter().map(|&value| f64::from(value) * factor).collect();
        let along = sum(&values, &self.centre, |q, centre| q * centre);
        let alpha = match self.metric {
            Metric::L2 | Metric::Manhattan => 1.0,
            _ if self.centre_norm > 0.0 => (along / self.centre_norm.powi(2)) as f32,
            _ => 0.0,
        };
        let centred: Vec<f64> =
            values.iter().zip(&self.centre).map(|(q, c)| q - f64::from(alpha) * c).collect();
        let (mut code, centred_norm) = (vec![0; query.len().div_ceil(size_of::<Quad>())], norm(&centred));
        let Quantised { scale, error_norm, code_norm } = quantise(&centred, cast_slice_mut(&mut code));
        let (shift, slack, bias_rounding) = match self.metric {
            Metric::L2 | Metric::Manhattan => {
                (-centred_norm.powi(2) / 2.0, SLACK_SHARE * centred_norm.powi(2), 0.0)
            }
            _ => (
                along,
                SLACK_SHARE * norm(&values) * self.centre_norm,
                ROUNDING * f64::from(alpha.abs()) * self.centre_norm,
            ),
        };
        PreparedQuery {
            values,
            excess: kernel.excess(cast_slice(&code)),
            code,
            metric: self.metric,
            scale,
            alpha,
            per_error_norm: rounded_up(centred_norm + bias_rounding),
            per_code_norm: rounded_up(error_norm + ROUNDING * code_norm + bias_rounding),
            shift,
            slack: slack + SLACK_MIN,
        }
    }
}

impl PreparedQuery {
    /// A row's likely score in the units of [`Self::threshold`], and a margin. Their sum is never less than the
    /// true score.
    #[inline(always)]
    pub fn estimate(&self, products: &Products, terms: &BlockTerms, lane: usize) -> (f32, f32) {
        let product = products[lane].wrapping_sub(self.excess) as f32;
        (
            product * terms.scale[lane] * self.scale + self.alpha * terms.bias[lane],
            self.per_error_norm * terms.error_norm[lane] + self.per_code_norm * terms.code_norm[lane],
        )
    }

    /// A bit for each row of a block whose bound reaches `threshold`.
    #[inline(always)]
    pub fn reaching(&self, products: &Products, terms: &BlockTerms, threshold: f32) -> u32 {
        let mut bits = 0;
        for lane in 0..BLOCK_ROWS {
            let (estimate, margin) = self.estimate(products, terms, lane);
            bits |= u32::from(estimate + margin >= threshold) << lane;
        }
        bits
    }

    /// Every row whose rounded signed score is at least `signed_score` has an upper bound of at least this.
    pub fn threshold(&self, signed_score: f32) -> f32 {
        let unrounded = f64::from(signed_score.next_down());
        let score = if self.metric.is_distance() { unrounded * unrounded.abs() / 2.0 } else { unrounded };
        ((score - self.shift - self.slack) as f32).next_down()
    }
}
