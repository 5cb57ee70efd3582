//! Chooses the point that codes are relative to. Any centre is correct, and a good one is fast.

use std::sync::Arc;

use truenear_core::Metric;
use truenear_device::{Bags, Centre, DeviceError, Result, Row};

use super::Table;
use crate::queue::Command;

const SAMPLE_ROWS: u32 = 256;
/// A new centre must shrink the typical squared distance to this share, since every row is coded again.
const WORTHWHILE_SHARE: f64 = 0.9;
/// The same where vectors must cross the bus for that, while searches wait.
const WORTHWHILE_SHARE_SPLIT: f64 = 0.5;

impl Table {
    /// Looks at a sample each time that half of the rows are new, so the cost for each row stays constant.
    pub(super) fn consider_centre(&mut self) -> Result<()> {
        let rows = self.live_rows();
        if self.appended_since_centring < u64::from(SAMPLE_ROWS.max(rows / 2)) || rows < SAMPLE_ROWS {
            return Ok(());
        }
        self.appended_since_centring = 0;
        match self.recentre() {
            Err(DeviceError::MemoryFull { .. }) => Ok(()),
            other => other,
        }
    }

    fn recentre(&self) -> Result<()> {
        let (view, field) = (self.view(), self.shared.field);
        let ranks = (0..SAMPLE_ROWS as usize).map(|at| at * self.live_count as usize / SAMPLE_ROWS as usize);
        // A multivector's first rows are often unlike the others, so each gives a row from another place.
        let one_of = |(turn, first): (usize, Row)| {
            let mut rows = view.rows_of_point(first);
            rows.nth(turn * 97 % rows.len()).unwrap_or(first)
        };
        let values =
            view.pool_now(Bags::singles(view.nth_live(ranks).into_iter().enumerate().map(one_of).collect()))?;
        let widen = |row: &[f32]| {
            let norm = row.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
            let scale = if field.metric == Metric::Cosine && norm > 0.0 { norm.recip() } else { 1.0 };
            row.iter().map(|&value| f64::from(value) * scale).collect()
        };
        let sample: Vec<Vec<f64>> = values.chunks(field.dimension as usize).map(widen).collect();
        let current = self.shared.centre.lock().clone();
        let proposed = Centre::new(current.version + 1, &trimmed_mean(&sample));
        let median_distance =
            |centre: &Centre| by_distance(&sample, &centre.to_f64(sample[0].len()))[sample.len() / 2].0;
        let share = if view.has_split_rows() { WORTHWHILE_SHARE_SPLIT } else { WORTHWHILE_SHARE };
        if median_distance(&proposed) < share * median_distance(&current) {
            *self.shared.centre.lock() = Arc::new(proposed);
            self.shared.queue.send(Command::Encode(view.rows));
        }
        Ok(())
    }
}

/// Leaves out the farthest sixteenth, so that a few wild rows cannot drag the centre away from the rest.
fn trimmed_mean(sample: &[Vec<f64>]) -> Vec<f32> {
    let near = by_distance(sample, &mean(sample.iter()));
    let kept = near[..near.len() - near.len() / 16].iter().map(|&(_, row)| row);
    mean(kept).into_iter().map(|value| value as f32).collect()
}

fn mean<'a>(rows: impl ExactSizeIterator<Item = &'a Vec<f64>>) -> Vec<f64> {
    let (share, mut sum) = ((rows.len() as f64).recip(), Vec::new());
    for row in rows {
        sum.resize(row.len(), 0.0);
        sum.iter_mut().zip(row).for_each(|(sum, value)| *sum += value * share);
    }
    sum
}

/// Rows with their squared distances from `centre`, nearest first.
fn by_distance<'a>(sample: &'a [Vec<f64>], centre: &[f64]) -> Vec<(f64, &'a Vec<f64>)> {
    let distance = |row: &[f64]| row.iter().zip(centre).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
    let mut rows: Vec<_> = sample.iter().map(|row| (distance(row), row)).collect();
    rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    rows
}
