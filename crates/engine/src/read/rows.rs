//! From ids to a device's rows, for exclusions and pools.

use rayon::prelude::*;
use truenear_core::Item;
use truenear_core::{Ids, Missing, NamedField, PointId, PoolMode, RequestError};
use truenear_device::{Row, RowKey};

use crate::ids::{IdTable, NO_LABEL};
use crate::offload::INLINE_WORK_MAX;
use crate::view::FieldView;

/// Ids taken through each table together, so that their cache misses overlap.
const BLOCK: usize = 256;
/// Ids that one thread takes at a time.
const TASK: usize = 16 * BLOCK;

/// One field of one view, with that view's id table.
#[derive(Clone, Copy)]
pub struct Locator<'a> {
    pub ids: &'a IdTable,
    pub view: &'a FieldView,
    pub field: NamedField<'a>,
}

impl Locator<'_> {
    /// Each id's row, if it has a point with a vector in the field.
    pub fn rows(&self, ids: &Ids) -> Vec<Option<Row>> {
        let mut rows = vec![None; ids.len()];
        if ids.len() <= INLINE_WORK_MAX {
            self.fill(ids, 0, &mut rows);
        } else {
            rows.par_chunks_mut(TASK).enumerate().for_each(|(task, rows)| self.fill(ids, task * TASK, rows));
        }
        rows
    }

    fn fill(&self, ids: &Ids, start: usize, rows: &mut [Option<Row>]) {
        let (mut labels, mut keys) = ([NO_LABEL; BLOCK], [RowKey::default(); BLOCK]);
        for (rows, start) in rows.chunks_mut(BLOCK).zip((start..).step_by(BLOCK)) {
            let labels = &mut labels[..rows.len()];
            self.ids.look_up(ids, start..start + rows.len(), labels);
            keys.iter_mut().zip(&*labels).for_each(|(key, &label)| *key = self.view.key(label));
            rows.iter_mut().zip(&keys).for_each(|(row, &key)| *row = self.view.table.row(key));
        }
    }

    /// Refuses the first id that has no row, unless such ids are to be skipped.
    pub fn check_found(
        &self,
        rows: &[Option<Row>],
        missing: Missing,
        id: impl FnOnce(usize) -> PointId,
    ) -> Result<(), RequestError> {
        let absent = (missing == Missing::Error).then(|| rows.iter().position(Option::is_none)).flatten();
        let Some(id) = absent.map(id) else { return Ok(()) };
        let collection = self.field.collection.to_owned();
        Err(match self.ids.get(&id) {
            Some(_) => RequestError::VectorNotFound { collection, field: self.field.name.to_owned(), id },
            None => RequestError::PointNotFound { collection, id },
        })
    }
}

/// The weights of the ids that have rows.
pub fn found_weights(rows: &[Option<Row>], weights: &[f32]) -> impl Iterator<Item = f32> {
    rows.iter().zip(weights).filter_map(|(row, &weight)| row.map(|_| weight))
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
