//! The final score of a row: float64 arithmetic on the stored values, rounded once.

use truenear_core::Metric;
use truenear_device::signed_score_of_sum;

const LANES: usize = 16;

/// Adds up `term` over two slices in an order that is fixed, and that vectorises.
#[inline(always)]
pub(crate) fn sum<A: Copy + Into<f64>, B: Copy + Into<f64>>(
    a: &[A],
    b: &[B],
    term: impl Fn(f64, f64) -> f64,
) -> f64 {
    let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [0.0; LANES];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        for (lane, (&a, &b)) in lanes.iter_mut().zip(a.iter().zip(b)) {
            *lane += term(a.into(), b.into());
        }
    }
    let mut total = lanes.iter().sum::<f64>();
    for (&a, &b) in a_rest.iter().zip(b_rest) {
        total += term(a.into(), b.into());
    }
    total
}

#[inline(always)]
pub(crate) fn norm<T: Copy + Into<f64>>(values: &[T]) -> f64 {
    sum(values, values, |a, _| a * a).sqrt()
}

/// Under cosine, `query` has unit length. A distance is negated, and under l2 it is squared too.
#[inline(always)]
pub(crate) fn similarity(metric: Metric, query: &[f64], row: &[f32]) -> f64 {
    match metric {
        Metric::Dot => sum(query, row, |q, x| q * x),
        Metric::L2 => -sum(query, row, |q, x| (q - x) * (q - x)),
        Metric::Manhattan => -sum(query, row, |q, x| (q - x).abs()),
        Metric::Cosine => sum(query, row, |q, x| q * x) / norm(row).max(f64::MIN_POSITIVE),
    }
}

/// The score, negated if it is a distance.
#[inline(always)]
pub(crate) fn signed_score(metric: Metric, query: &[f64], row: &[f32]) -> f32 {
    signed_score_of_sum(metric, similarity(metric, query, row))
}
