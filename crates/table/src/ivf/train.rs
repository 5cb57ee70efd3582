//! Lloyd's k-means on a sample of the rows, on their own devices. The same rows give the same centroids.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use truenear_core::{DenseField, Matrix, Metric};
use truenear_device::{Bags, Centroids, DeviceError, Result, Row, require};

use super::Indexer;
use super::assign::{assign, is_native, matrix, rows_at_once};
use crate::multi_device::MultiDeviceView;
use crate::table::TableView;

const ROUNDS: usize = 10;
/// The last rounds split no list, so that the halves of those that were split can converge.
const UNSPLIT_ROUNDS: usize = 2;
/// Sampled rows for each list, where assigning them is quick and where it is not.
const SAMPLE_SHARES: [usize; 2] = [256, 64];
/// A list with under one part in this many of the mean size is given up, and takes half of the largest list instead.
const SMALL_LIST_PARTS: usize = 8;
/// More members would hardly move a mean, and one warp sums them.
const MEMBERS_MAX: usize = 2048;

/// Rows of the tables, in the order of those.
struct Sample<'a> {
    field: DenseField,
    tables: Vec<&'a TableView>,
    rows: Vec<(usize, Row)>,
}

/// Trains `lists` centroids on a view that has at least that many rows. `advance` hears the share that is done,
/// and may stop the work. Blocks.
pub fn train<E: From<DeviceError>>(
    view: &MultiDeviceView,
    lists: u32,
    mut advance: impl FnMut(f64) -> Result<(), E>,
) -> Result<Arc<Centroids>, E> {
    require((1..=view.live_rows()).contains(&lists), "each list needs a row")?;
    let is_quick = view.tables().all(|table| table.live_rows() == 0 || is_native(table));
    let share = SAMPLE_SHARES[usize::from(!is_quick)];
    let (sample, lists) = (Sample::draw(view, lists as usize * share), lists as usize);
    let mut members: Vec<Vec<usize>> = spaced(lists, sample.rows.len()).map(|at| vec![at]).collect();
    for round in 0..ROUNDS {
        let centroids = sample.means(&members)?;
        let previous = std::mem::replace(&mut members, vec![Vec::new(); lists]);
        let mut done = 0;
        for own in sample.rows.chunk_by(|a, b| a.0 == b.0) {
            let table = sample.tables[own[0].0];
            let indexer = Indexer::new(&centroids, table);
            for piece in own.chunks(rows_at_once(&indexer, table)) {
                advance((round as f64 + done as f64 / sample.rows.len() as f64) / ROUNDS as f64)?;
                for list in assign(&indexer, table, piece.iter().map(|&(_, row)| row).collect())? {
                    members[list as usize].push(done);
                    done += 1;
                }
            }
        }
        if round + UNSPLIT_ROUNDS < ROUNDS {
            split_largest(&mut members, sample.rows.len() / lists / SMALL_LIST_PARTS);
        }
        members
            .iter_mut()
            .zip(previous)
            .filter(|(now, _)| now.is_empty())
            .for_each(|(now, then)| *now = then);
    }
    Ok(sample.means(&members)?)
}

/// Up to `count` vectors from all over a view that has some. Blocks.
pub fn sample_vectors(view: &MultiDeviceView, count: usize) -> Result<Matrix> {
    let (sample, mut values) = (Sample::draw(view, count), Vec::new());
    for own in sample.rows.chunk_by(|a, b| a.0 == b.0) {
        values.extend(
            sample.tables[own[0].0].pool_now(Bags::singles(own.iter().map(|&(_, row)| row).collect()))?,
        );
    }
    matrix(sample.field, values)
}

/// One number from each of `count` equal parts of `0..total`. The jitter keeps them out of step with periodic data.
fn spaced(count: usize, total: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |part| {
        let (start, end) = (part * total / count, (part + 1) * total / count);
        let mixed = (part as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        start + ((mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 32) as usize % (end - start)
    })
}

/// Gives each list of no more than `small` members every other member of the largest.
fn split_largest(members: &mut [Vec<usize>], small: usize) {
    let mut by_size: BinaryHeap<_> = members.iter().map(Vec::len).zip((0..).map(Reverse)).collect();
    for list in 0..members.len() {
        if members[list].len() > small {
            continue;
        }
        let Some((_, Reverse(largest))) = by_size.pop().filter(|&(size, _)| size >= 2 * (small + 1)) else {
            return;
        };
        let whole = std::mem::take(&mut members[largest]);
        for (first, half) in [largest, list].into_iter().enumerate() {
            members[half] = whole.iter().copied().skip(first).step_by(2).collect();
            by_size.push((members[half].len(), Reverse(half)));
        }
    }
}

impl<'a> Sample<'a> {
    fn draw(view: &'a MultiDeviceView, rows_max: usize) -> Self {
        let tables: Vec<_> = view.tables().filter(|table| table.live_rows() > 0).collect();
        let total = view.live_rows() as usize;
        let mut wanted = spaced(total.min(rows_max), total).peekable();
        let (mut rows, mut seen) = (Vec::new(), 0);
        for (at, table) in tables.iter().enumerate() {
            let before = seen;
            seen += table.live_rows() as usize;
            let ranks = std::iter::from_fn(|| wanted.next_if(|&nth| nth < seen)).map(|nth| nth - before);
            rows.extend(table.nth_live(ranks).into_iter().map(|row| (at, row)));
        }
        Self { field: view.field(), tables, rows }
    }

    /// Each table sums its own share of each mean.
    fn means(&self, members: &[Vec<usize>]) -> Result<Arc<Centroids>> {
        let mut sums: Vec<f32> = Vec::new();
        for (at, table) in self.tables.iter().enumerate() {
            let (mut bags, mut divisors) = (Bags::default(), Vec::new());
            for members in members {
                let taken = members.iter().step_by(members.len().div_ceil(MEMBERS_MAX));
                divisors.push(taken.len() as f32);
                bags.rows.extend(
                    taken.map(|&member| self.rows[member]).filter(|row| row.0 == at).map(|row| row.1),
                );
                bags.ends.push(bags.rows.len() as u32);
            }
            let own = table.pool_now(Bags { divisors: Some(divisors), ..bags })?;
            if sums.is_empty() {
                sums = own;
            } else {
                sums.iter_mut().zip(own).for_each(|(sum, own)| *sum = (*sum + own).clamp(f32::MIN, f32::MAX));
            }
        }
        if self.field.metric == Metric::Cosine {
            sums.chunks_mut(self.field.dimension as usize).for_each(normalise);
        }
        Centroids::new(self.field, sums).ok_or(DeviceError::Misuse("a mean of finite rows is not finite"))
    }
}

fn normalise(vector: &mut [f32]) {
    let norm = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    let factor = if norm > 0.0 { norm.recip() } else { 0.0 };
    vector.iter_mut().for_each(|value| *value = (f64::from(*value) * factor) as f32);
}
