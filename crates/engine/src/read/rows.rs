//! From ids to a device's rows, for exclusions and pools.

use bytemuck::Zeroable;
use rayon::prelude::*;
use truenear_core::{Ids, Item, NamedField, PointId, PoolMode, RequestError};
use truenear_table::{Row, RowKey};

use crate::ids::{NO_LABEL, ScopedIds};
use crate::view::field::{BLOCK, FieldView, gather};

/// Ids that one thread looks up before more threads are worth waking.
pub const SERIAL_IDS_MAX: usize = 8192;
/// Ids that one thread takes at a time.
const TASK: usize = 16 * BLOCK;

/// One field of one view, with that view's id table.
#[derive(Clone, Copy)]
pub struct Locator<'a> {
    pub ids: ScopedIds<'a>,
    pub view: &'a FieldView,
    pub field: NamedField<'a>,
}

pub struct Located {
    /// For each id that has a point with a vector in the field.
    pub rows: Vec<Row>,
    /// The positions of the other ids, ascending.
    pub absent: Vec<usize>,
}

impl Located {
    /// Removes the entries of absent ids from a list that has one for each id.
    pub fn keep_found<T>(&self, entries: &mut Vec<T>) {
        remove_at(entries, &self.absent);
    }
}

fn remove_at<T>(entries: &mut Vec<T>, positions: &[usize]) {
    if !positions.is_empty() {
        let (mut positions, mut at) = (positions.iter().peekable(), 0..);
        entries.retain(|_| {
            let at = at.next();
            positions.next_if(|&&position| Some(position) == at).is_none()
        });
    }
}

impl Locator<'_> {
    pub fn locate(&self, ids: &Ids) -> Located {
        let mut rows = bytemuck::zeroed_vec(ids.len());
        let absent = if ids.len() <= SERIAL_IDS_MAX {
            self.fill(ids, 0, &mut rows)
        } else {
            let tasks = rows.par_chunks_mut(TASK).enumerate();
            tasks.flat_map_iter(|(task, rows)| self.fill(ids, task * TASK, rows)).collect()
        };
        remove_at(&mut rows, &absent);
        Located { rows, absent }
    }

    /// Finds the rows of the ids from `start` on, and returns the positions of those that have none.
    fn fill(&self, ids: &Ids, start: usize, rows: &mut [Row]) -> Vec<usize> {
        let (mut labels, mut keys, mut absent) = ([NO_LABEL; BLOCK], [RowKey::default(); BLOCK], Vec::new());
        for (rows, start) in rows.chunks_mut(BLOCK).zip((start..).step_by(BLOCK)) {
            let labels = &mut labels[..rows.len()];
            self.ids.look_up(ids, start..start + rows.len(), labels);
            if let Some(by_label) = self.view.rows_by_label() {
                for (row, &label) in rows.iter_mut().zip(&*labels) {
                    *row = by_label.get(label as usize).copied().unwrap_or(Row::zeroed());
                }
                let lacking = labels.iter().zip(start..).filter(|&(&label, _)| !self.view.has_vector(label));
                absent.extend(lacking.map(|(_, at)| at));
            } else if self.view.order.is_some() {
                for ((row, &label), at) in rows.iter_mut().zip(&*labels).zip(start..) {
                    self.view.row(label).map_or_else(|| absent.push(at), |found| *row = found);
                }
            } else {
                gather(&self.view.keys, labels, &mut keys);
                for ((row, &key), at) in rows.iter_mut().zip(&keys).zip(start..) {
                    self.view.table.row(key).map_or_else(|| absent.push(at), |found| *row = found);
                }
            }
        }
        absent
    }

    /// The error for an id that has no row.
    pub fn not_found(&self, id: PointId) -> RequestError {
        let collection = self.field.collection.to_owned();
        match self.ids.get(&id) {
            Some(_) => RequestError::VectorNotFound { collection, field: self.field.name.to_owned(), id },
            None => RequestError::PointNotFound { collection, id },
        }
    }
}

/// What a bag's weighted sum is divided by. `weights` are those of its `found` rows.
pub fn divisor(
    mode: PoolMode,
    found: usize,
    weights: Option<&[f32]>,
    item: Item,
) -> Result<f32, RequestError> {
    if mode != PoolMode::Mean {
        return Ok(1.0);
    }
    let total = weights.map_or(found as f64, |weights| weights.iter().copied().map(f64::from).sum()) as f32;
    let rule = match total {
        _ if found == 0 => "has no vector to take the mean of",
        0.0 => "has weights that sum to zero, so it has no mean",
        _ if total.is_infinite() => "has weights whose sum overflows float32",
        _ => return Ok(total),
    };
    Err(RequestError::Rule { item, rule })
}
