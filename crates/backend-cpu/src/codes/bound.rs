//! The int8 codes and the bound on their error. docs/internals/search.md derives it, and `kernels/rows/codes.cuh` is
//! the same arithmetic for GPUs.

use bytemuck::cast_slice_mut;
use truenear_core::limits::COMPONENT_MAX;
use truenear_core::{DenseField, Metric};
use truenear_device::{Centre, Outcome, ROUNDING, SLACK_MIN, SLACK_SHARE, score_bound};

use super::exact::{norm, sum};
use super::kernel::{Factors, Kernel, Quad, QueryCode, RowTerms};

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
    pub code: QueryCode,
    metric: Metric,
    /// The part of the score that is the same for every row, and so left out of the bound.
    shift: f64,
    slack: f64,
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

/// What makes a vector unit length under cosine.
#[inline(always)]
fn factor(metric: Metric, vector: &[f32]) -> f64 {
    if metric == Metric::Cosine { norm(vector).max(f64::MIN_POSITIVE).recip() } else { 1.0 }
}

/// A query as it is scored, which under cosine is with unit length. It must have no [`fault`].
#[inline(always)]
pub(crate) fn query_values(metric: Metric, query: &[f32]) -> Vec<f64> {
    let (factor, mut values) = (factor(metric, query), vec![0.0; query.len()]);
    for (value, &component) in values.iter_mut().zip(query) {
        *value = f64::from(component) * factor;
    }
    values
}

impl Encoder {
    pub fn new(field: &DenseField, centre: &Centre) -> Self {
        Self {
            metric: field.metric,
            centre: centre.to_f64(field.dimension as usize),
            centre_norm: centre.norm,
        }
    }

    #[inline(always)]
    pub fn around(metric: Metric, centre: &[f32]) -> Self {
        Self { metric, centre: query_values(Metric::Dot, centre), centre_norm: norm(centre) }
    }

    #[inline(always)]
    pub fn encode_row(&self, row: &[f32], centred: &mut Vec<f64>, code: &mut [i8]) -> RowTerms {
        let factor = factor(self.metric, row);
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

    /// Takes [`query_values`].
    #[inline(always)]
    pub fn prepare(&self, values: &[f64], centred: &mut Vec<f64>, kernel: Kernel) -> PreparedQuery {
        let along = sum(values, &self.centre, |q, centre| q * centre);
        let alpha = match self.metric {
            Metric::L2 | Metric::Manhattan => 1.0,
            _ if self.centre_norm >= Centre::NORM_MIN => (along / self.centre_norm.powi(2)) as f32,
            _ => 0.0,
        };
        centred.resize(values.len(), 0.0);
        for (centred, (value, centre)) in centred.iter_mut().zip(values.iter().zip(&self.centre)) {
            *centred = value - f64::from(alpha) * centre;
        }
        let (mut quads, centred_norm) = (vec![0; values.len().div_ceil(size_of::<Quad>())], norm(centred));
        let Quantised { scale, error_norm, code_norm } = quantise(centred, cast_slice_mut(&mut quads));
        let (shift, slack, bias_rounding) = match self.metric {
            Metric::L2 | Metric::Manhattan => {
                (-centred_norm.powi(2) / 2.0, SLACK_SHARE * centred_norm.powi(2), 0.0)
            }
            _ => (
                along,
                SLACK_SHARE * norm(values) * self.centre_norm,
                ROUNDING * f64::from(alpha.abs()) * self.centre_norm,
            ),
        };
        let factors = Factors {
            scale,
            alpha,
            per_error_norm: rounded_up(centred_norm + bias_rounding),
            per_code_norm: rounded_up(error_norm + ROUNDING * code_norm + bias_rounding),
        };
        PreparedQuery {
            code: kernel.code(quads, factors),
            metric: self.metric,
            shift,
            slack: slack + SLACK_MIN,
        }
    }
}

impl PreparedQuery {
    /// No row with this upper bound has a higher signed score, once that is rounded.
    #[inline(always)]
    pub fn score_bound(&self, bound: f32) -> f32 {
        score_bound(self.metric, self.shifted(bound))
    }

    /// A bound with the part that is the same for every row. Those of a multivector's vectors add up.
    #[inline(always)]
    pub fn shifted(&self, bound: f32) -> f64 {
        f64::from(bound) + self.shift + self.slack
    }

    /// Whether a row with this upper bound may have a higher [`similarity`](super::exact::similarity).
    #[inline(always)]
    pub fn may_exceed(&self, bound: f32, similarity: f64) -> bool {
        self.shifted(bound)
            > match self.metric {
                Metric::L2 => similarity / 2.0,
                Metric::Manhattan => -similarity * similarity / 2.0,
                Metric::Cosine | Metric::Dot => similarity,
            }
    }

    /// Every row whose rounded signed score is at least `signed_score` has an upper bound of at least this.
    #[inline(always)]
    pub fn threshold(&self, signed_score: f32) -> f32 {
        let unrounded = f64::from(signed_score.next_down());
        let score = if self.metric.is_distance() { unrounded * unrounded.abs() / 2.0 } else { unrounded };
        ((score - self.shift - self.slack) as f32).next_down()
    }
}
