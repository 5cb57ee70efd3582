//! Lloyd's k-means on a sample of the rows, on their own devices. The same rows give the same centroids.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use truenear_core::Metric;
use truenear_device::{Bags, Centroids, DeviceError, Result, require};

use super::assign::Assigner;
use super::sample::{Sample, normalise, spaced, squared_distance};
use crate::multi_device::MultiDeviceView;

/// The last rounds split no cell, so that the halves of those that were split can converge.
const UNSPLIT_ROUNDS: usize = 2;
/// A cell with under one part in this many of the mean size is given up, and takes half of the largest cell instead.
const SMALL_CELL_PARTS: usize = 8;
/// A cluster that no centroid began in would stay in other clusters' cells. So each round looks at this many rows for
/// strays, which lie this many times as far from their centroid as the median row, squared, and gives so many of them
/// the smallest cells.
const STRAY_SAMPLE_ROWS: usize = 2048;
const STRAY_FACTOR: f64 = 2.0;
const STRAYS_MAX: usize = 128;
/// More members would hardly move a mean, and one warp sums them.
const MEMBERS_MAX: usize = 2048;

/// How much work training is given.
#[derive(Clone, Copy)]
pub(super) struct Effort {
    pub rounds: usize,
    /// Sampled rows for each cell.
    pub share: usize,
}

/// Trains `cells` centroids on a view that has at least that many rows. `advance` hears the share that is done,
/// and may stop the work. Blocks.
pub fn train<E: From<DeviceError>>(
    view: &MultiDeviceView,
    cells: u32,
    advance: impl FnMut(f64) -> Result<(), E>,
) -> Result<Arc<Centroids>, E> {
    let share = if super::assign::is_quick(view) { 256 } else { 64 };
    train_with(view, cells, Effort { rounds: 10, share }, advance)
}

pub(super) fn train_with<E: From<DeviceError>>(
    view: &MultiDeviceView,
    cells: u32,
    Effort { rounds, share }: Effort,
    mut advance: impl FnMut(f64) -> Result<(), E>,
) -> Result<Arc<Centroids>, E> {
    require(!view.field().multi, "multivectors have no cells")?;
    require((1..=view.live_rows()).contains(&cells), "each cell needs a row")?;
    let (sample, cells) = (Sample::draw(view, cells as usize * share), cells as usize);
    let mut members: Vec<Vec<usize>> = spaced(cells, sample.rows.len()).map(|at| vec![at]).collect();
    for round in 0..rounds {
        let assigner = Assigner::new(sample.means(&members)?);
        let previous = std::mem::replace(&mut members, vec![Vec::new(); cells]);
        let assigned = sample.assign(&assigner, |done| advance((round as f64 + done) / rounds as f64))?;
        assigned.iter().enumerate().for_each(|(member, &cell)| members[cell as usize].push(member));
        if round + UNSPLIT_ROUNDS < rounds {
            split_largest(&mut members, sample.rows.len() / cells / SMALL_CELL_PARTS);
            let strays = sample.strays(&assigner.centroids, &assigned, round)?;
            let mut by_size: Vec<_> = members.iter_mut().collect();
            by_size.sort_by_key(|members| members.len());
            by_size.into_iter().zip(strays).for_each(|(members, stray)| *members = vec![stray]);
        }
        members
            .iter_mut()
            .zip(previous)
            .filter(|(now, _)| now.is_empty())
            .for_each(|(now, then)| *now = then);
    }
    Ok(sample.means(&members)?)
}

/// Gives each cell of no more than `small` members every other member of the largest.
fn split_largest(members: &mut [Vec<usize>], small: usize) {
    let mut by_size: BinaryHeap<_> = members.iter().map(Vec::len).zip((0..).map(Reverse)).collect();
    for cell in 0..members.len() {
        if members[cell].len() > small {
            continue;
        }
        let Some((_, Reverse(largest))) = by_size.pop().filter(|&(size, _)| size >= 2 * (small + 1)) else {
            return;
        };
        let whole = std::mem::take(&mut members[largest]);
        for (first, half) in [largest, cell].into_iter().enumerate() {
            members[half] = whole.iter().copied().skip(first).step_by(2).collect();
            by_size.push((members[half].len(), Reverse(half)));
        }
    }
}

impl Sample<'_> {
    /// Members that lie far from their centroid, and not much nearer to one another. Each round looks at other rows.
    fn strays(&self, centroids: &Centroids, assigned: &[u32], round: usize) -> Result<Vec<usize>> {
        let total = self.rows.len();
        let looked: Vec<_> =
            spaced(total.min(STRAY_SAMPLE_ROWS), total).map(|at| (at + round) % total).collect();
        let rows = looked.iter().map(|&at| self.rows[at]).collect();
        let vectors = Sample { field: self.field, tables: self.tables.clone(), rows }.vectors()?;
        let measure = |(at, vector)| (squared_distance(vector, centroids.row(assigned[at])), at, vector);
        let mut rows: Vec<_> =
            looked.into_iter().zip(vectors.chunks(self.field.dimension as usize)).map(measure).collect();
        rows.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (edge, mut strays) = (STRAY_FACTOR * rows[rows.len() / 2].0, Vec::<(usize, &[f32])>::new());
        for &(own, at, vector) in rows.iter().take_while(|row| row.0 > edge) {
            if strays.len() == STRAYS_MAX.min(centroids.count() as usize / 8) {
                break;
            }
            if strays.iter().all(|(_, other)| squared_distance(vector, other) > 0.8 * own) {
                strays.push((at, vector));
            }
        }
        Ok(strays.into_iter().map(|(at, _)| at).collect())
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
