//! Lloyd's k-means on a sample of the rows, on their own devices. The same rows give the same centroids.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use truenear_core::Metric;
use truenear_device::{Bags, Centroids, DeviceError, Result, require};

use super::assign::Assigner;
use super::sample::{Sample, normalise, spaced};
use crate::multi_device::MultiDeviceView;

/// The last rounds split no cell, so that the halves of those that were split can converge.
const UNSPLIT_ROUNDS: usize = 2;
/// A cell with under one part in this many of the mean size is given up, and takes half of the largest cell instead.
const SMALL_CELL_PARTS: usize = 8;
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
    require((1..=view.live_rows()).contains(&cells), "each cell needs a row")?;
    let (sample, cells) = (Sample::draw(view, cells as usize * share), cells as usize);
    let mut members: Vec<Vec<usize>> = spaced(cells, sample.rows.len()).map(|at| vec![at]).collect();
    for round in 0..rounds {
        let assigner = Assigner::new(sample.means(&members)?);
        let previous = std::mem::replace(&mut members, vec![Vec::new(); cells]);
        let assigned = sample.assign(&assigner, |done| advance((round as f64 + done) / rounds as f64))?;
        assigned.into_iter().enumerate().for_each(|(member, cell)| members[cell as usize].push(member));
        if round + UNSPLIT_ROUNDS < rounds {
            split_largest(&mut members, sample.rows.len() / cells / SMALL_CELL_PARTS);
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
