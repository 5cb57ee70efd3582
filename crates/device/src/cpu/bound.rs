//! The int8 codes and the bound on their error. docs/search.md derives it, and `kernels/bound.cuh` is
//! the same arithmetic for GPUs.

use bytemuck::Zeroable;
use truenear_core::limits::COMPONENT_MAX;
use truenear_core::{DenseField, Metric};

use super::exact::{norm, sum};
use crate::backend::Outcome;
use crate::table::Centre;

/// Covers the float32 roundings in [`Probe::upper_bound`], each of at most 6e-8.
const ROUNDING: f64 = 1e-6;

#[derive(Debug, Clone, Copy, Zeroable)]
pub(super) struct RowTerms {
    scale: f32,
    bias: f32,
    error_norm: f32,
    code_norm: f32,
}

/// A metric and a centre. No row is nearer under manhattan than under l2, so l2's bound serves both.
pub(super) struct Space {
    metric: Metric,
    centre: Vec<f64>,
    centre_norm: f64,
}

/// A query, ready to be compared with codes.
pub(super) struct Probe {
    /// Of unit length under cosine.
    pub values: Vec<f64>,
    pub code: Vec<i8>,
    metric: Metric,
    scale: f32,
    alpha: f32,
    per_error_norm: f32,
    per_code_norm: f32,
    /// The part of the score that is the same for every row, and so left out of the bound.
    shift: f64,
    slack: f64,
}

struct Quantised {
    scale: f32,
    error_norm: f64,
    code_norm: f64,
}

fn quantise(values: &[f64], code: &mut [i8]) -> Quantised {
    // Adding this leaves the nearest integer in the low bits of the sum.
    const SHIFTER: f64 = (3u64 << 51) as f64;
    let mut peaks = [0.0; 8];
    for block in values.chunks(8) {
        peaks
            .iter_mut()
            .zip(block)
            .for_each(|(peak, v)| *peak = if v.abs() > *peak { v.abs() } else { *peak });
    }
    let scale = (peaks.into_iter().fold(0.0, f64::max) / 127.0) as f32;
    let (step, code) = (f64::from(scale), &mut code[..values.len()]);
    let inverse = if step > 0.0 { step.recip() } else { 0.0 };
    for (code, value) in code.iter_mut().zip(values) {
        *code = ((value * inverse).clamp(-127.0, 127.0) + SHIFTER).to_bits() as i8;
    }
    let error_norm = sum(values, code, |value, code| (value - code * step).powi(2)).sqrt();
    Quantised { scale, error_norm, code_norm: step * norm(code) }
}

/// At least `value`, with room for rounding, even below float32's range.
fn above(value: f64) -> f32 {
    ((value + ROUNDING * value.abs()) as f32).next_up()
}

impl Space {
    pub fn new(field: &DenseField, centre: &Centre) -> Self {
        Self {
            metric: field.metric,
            centre: centre.to_f64(field.dimension as usize),
            centre_norm: centre.norm,
        }
    }

    /// What makes a vector unit length under cosine.
    fn factor(&self, vector: &[f32]) -> f64 {
        if self.metric == Metric::Cosine { norm(vector).max(f64::MIN_POSITIVE).recip() } else { 1.0 }
    }

    pub fn encode_row(&self, row: &[f32], centred: &mut Vec<f64>, code: &mut [i8]) -> RowTerms {
        let factor = self.factor(row);
        centred.clear();
        centred
            .extend(row.iter().zip(&self.centre).map(|(&value, centre)| f64::from(value) * factor - centre));
        let Quantised { scale, error_norm, code_norm } = quantise(centred, code);
        let bias = match self.metric {
            Metric::L2 | Metric::Manhattan => above(-norm(centred).powi(2) / 2.0),
            Metric::Cosine | Metric::Dot => sum(centred, &self.centre, |x, centre| x * centre) as f32,
        };
        RowTerms { scale, bias, error_norm: above(error_norm), code_norm: above(code_norm) }
    }

    /// Fails with the route that names the query's fault.
    pub fn probe(&self, query: &[f32], code_bytes: usize) -> Result<Probe, u32> {
        if !query.iter().all(|value| value.is_finite()) {
            return Err(Outcome::NOT_FINITE);
        }
        match self.metric {
            Metric::Cosine if query.iter().all(|&value| value == 0.0) => return Err(Outcome::ZERO),
            Metric::Dot | Metric::L2 | Metric::Manhattan if query.iter().any(|v| v.abs() > COMPONENT_MAX) => {
                return Err(Outcome::TOO_LARGE);
            }
            _ => {}
        }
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
        let (mut code, centred_norm) = (vec![0; code_bytes], norm(&centred));
        let Quantised { scale, error_norm, code_norm } = quantise(&centred, &mut code);
        let (shift, slack, bias_rounding) = match self.metric {
            Metric::L2 | Metric::Manhattan => {
                (-centred_norm.powi(2) / 2.0, 1e-11 * centred_norm.powi(2), 0.0)
            }
            _ => (
                along,
                1e-11 * norm(&values) * self.centre_norm,
                ROUNDING * f64::from(alpha.abs()) * self.centre_norm,
            ),
        };
        Ok(Probe {
            values,
            code,
            metric: self.metric,
            scale,
            alpha,
            per_error_norm: above(centred_norm + bias_rounding),
            per_code_norm: above(error_norm + ROUNDING * code_norm + bias_rounding),
            shift,
            slack: slack + 1e-42,
        })
    }
}

impl Probe {
    /// Never less than the row's true score, in the units of [`Self::cut`].
    #[inline(always)]
    pub fn upper_bound(&self, code_product: i32, row: &RowTerms) -> f32 {
        let estimate = code_product as f32 * row.scale * self.scale + self.alpha * row.bias;
        estimate + (self.per_error_norm * row.error_norm + self.per_code_norm * row.code_norm)
    }

    /// Every row whose rounded merit is at least `merit` has an upper bound of at least this.
    pub fn cut(&self, merit: f32) -> f32 {
        let unrounded = f64::from(merit.next_down());
        let score = if self.metric.is_distance() { unrounded * unrounded.abs() / 2.0 } else { unrounded };
        ((score - self.shift - self.slack) as f32).next_down()
    }
}
