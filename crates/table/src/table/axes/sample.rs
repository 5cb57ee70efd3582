//! Finds the principal axes of a sample of rows, and measures how many rows they would rule out.

use std::f32::consts::PI;
use std::sync::Arc;

use truenear_core::{DenseField, Metric};
use truenear_device::linear::{Factor, principal_axes};
use truenear_device::{Axes, Centre, FIRST_WIDTH};

use crate::queue::TrainedAxes;

/// One row in this many is kept out of the training, to judge the axes by.
const HELD_OUT_STRIDE: usize = 16;
/// Rounds of subspace iteration, after a first that shows whether to go on.
const LATER_ROUNDS: usize = 3;
/// Axes are kept only if the bound of all of them passes at most this share of the sample, after the first round and
/// after the last.
const PASSING_SHARES_MAX: [f32; 2] = [0.5, 0.05];
/// A tail with this share of the energy adds less to the bound than rounding to int8 does, so more axes would not help.
const NEGLIGIBLE_SHARE: f32 = 0.005;

/// Rows less the centre, and then of unit length, so that a few wild ones cannot turn the axes.
pub(super) struct Sample {
    dimension: usize,
    training: Vec<f32>,
    held_out: Vec<f32>,
}

impl Sample {
    pub fn new(field: &DenseField, centre: &Centre, values: &[f32]) -> Self {
        let dimension = field.dimension as usize;
        let (centre, mut training, mut held_out) = (centre.to_f64(dimension), Vec::new(), Vec::new());
        let normalise = |row: &mut [f64]| {
            let norm = row.iter().map(|value| value * value).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
            row.iter_mut().for_each(|value| *value /= norm);
        };
        for (at, row) in values.chunks(dimension).enumerate() {
            let mut row: Vec<_> = row.iter().copied().map(f64::from).collect();
            if field.metric == Metric::Cosine {
                normalise(&mut row);
            }
            row.iter_mut().zip(&centre).for_each(|(value, centre)| *value -= centre);
            normalise(&mut row);
            let part = if at % HELD_OUT_STRIDE == 1 { &mut held_out } else { &mut training };
            part.extend(row.iter().map(|&value| value as f32));
        }
        Self { dimension, training, held_out }
    }

    /// Axes for narrow codes of at most `width` bytes, or `None` if they would rule out too few rows and are not forced.
    pub fn train(&self, width: u32, is_forced: bool) -> Option<TrainedAxes> {
        let values_in = |width| Axes::levels(width).last().map_or(0, |axes| axes.end) * self.dimension;
        let mut rows: Vec<_> = self.training.iter().copied().cycle().take(values_in(width)).collect();
        for (rounds, share_max) in [1, LATER_ROUNDS].into_iter().zip(PASSING_SHARES_MAX) {
            rows = principal_axes(&self.training, self.dimension, rows, rounds);
            if !is_forced && self.passing_share(&rows) > share_max {
                return None;
            }
        }
        let is_enough = |&width: &u32| {
            mean(&tail_squares(
                &self.heads(&self.held_out, &rows[..values_in(width)]),
                values_in(width) / self.dimension,
            )) < NEGLIGIBLE_SHARE
        };
        let width = Axes::widths(width).find(is_enough).unwrap_or(width);
        rows.truncate(values_in(width));
        let axes = Arc::new(Axes::new(width, self.dimension, &self.mix(&rows, width)));
        Some(TrainedAxes { axes, tail_share: self.tail_share(&rows, width), rows: rows.into() })
    }

    /// The share of the rows' energy that the first width of these axes leaves out, or a negligible one if that is more.
    pub fn tail_share(&self, axes: &[f32], width: u32) -> f32 {
        let count = Axes::levels(width.min(FIRST_WIDTH)).last().map_or(0, |axes| axes.end);
        mean(&tail_squares(&self.heads(&self.held_out, &axes[..count * self.dimension]), count))
            .max(NEGLIGIBLE_SHARE)
    }

    /// With the held-out rows as queries, the share of the others whose bound reaches the best score among them.
    fn passing_share(&self, axes: &[f32]) -> f32 {
        let (count, rows) = (axes.len() / self.dimension, self.training.len() / self.dimension);
        let (query_heads, row_heads) = (self.heads(&self.held_out, axes), self.heads(&self.training, axes));
        let (query_tails, row_tails) = (tail_squares(&query_heads, count), tail_squares(&row_heads, count));
        let (scores, head_scores) =
            (self.heads(&self.held_out, &self.training), products(&query_heads, &row_heads, count));
        let share = |((scores, head_scores), query_tail): ((&[f32], &[f32]), f32)| {
            let best = scores.iter().copied().fold(f32::MIN, f32::max);
            let bounds =
                head_scores.iter().zip(&row_tails).map(|(head, tail)| head + (query_tail * tail).sqrt());
            bounds.filter(|&bound| bound >= best).count() as f32 / rows as f32
        };
        mean(
            &scores
                .chunks(rows)
                .zip(head_scores.chunks(rows))
                .zip(query_tails)
                .map(share)
                .collect::<Vec<_>>(),
        )
    }

    fn heads(&self, rows: &[f32], axes: &[f32]) -> Vec<f32> {
        products(rows, axes, self.dimension)
    }

    /// Rotates the axes of each level among themselves by a cosine transform, so that one scale suits them all.
    fn mix(&self, axes: &[f32], width: u32) -> Vec<f32> {
        let mut mixed = vec![0.0; axes.len()];
        for level in Axes::levels(width) {
            let (count, part) = (level.len(), level.start * self.dimension..level.end * self.dimension);
            let entry = |at: usize| {
                let (place, axis) = (at / count, at % count);
                let angle = ((2 * place + 1) * axis % (4 * count)) as f32 * PI / (2 * count) as f32;
                (if axis == 0 { 1.0 } else { 2.0 } / count as f32).sqrt() * angle.cos()
            };
            let rotation: Vec<_> = (0..count * count).map(entry).collect();
            Factor::new(&rotation, count)
                .times(Factor::new(&axes[part.clone()], self.dimension), &mut mixed[part]);
        }
        mixed
    }
}

/// The product of each row of `left` with each row of `right`.
fn products(left: &[f32], right: &[f32], columns: usize) -> Vec<f32> {
    let mut products = vec![0.0; left.len() / columns * (right.len() / columns)];
    Factor::new(left, columns).times(Factor::new(right, columns).transposed(), &mut products);
    products
}

/// What each head of `count` values leaves of a unit row's squared length.
fn tail_squares(heads: &[f32], count: usize) -> Vec<f32> {
    heads
        .chunks(count)
        .map(|head| (1.0 - head.iter().map(|value| value * value).sum::<f32>()).max(0.0))
        .collect()
}

fn mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len().max(1) as f32
}
