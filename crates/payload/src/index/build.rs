//! Makes columns from the payloads.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use truenear_core::work::Work;
use truenear_core::{Label, Paged};

use super::fill::{batches, changed, fill, version_of};
use super::{FilterIndex, PayloadSource};
use crate::column::{Column, Spec};
use crate::error::check_deadline;

/// One collection's builds at a time. The budget counts a column only once it is finished.
const BUILDS_MAX: usize = 4;
/// Columns filled in one reading of the payloads.
const PASS_COLUMNS_MAX: usize = 64;
/// The payloads after which the columns are weighed against the budget: this share of it, within these bounds.
const STEP_SHARE: usize = 8;
const STEP_BYTES_MIN: usize = 16 << 10;
const STEP_BYTES_MAX: usize = 256 << 20;
const STEP_LEN_MAX: usize = 1 << 18;

/// Columns that stay the request's even if they are evicted at once.
pub(super) type Found = HashMap<Spec, Arc<Column>>;

impl<R: PayloadSource> FilterIndex<R> {
    /// Adds to `found` those of these distinct columns that are cached or can be made. Columns of values are made only
    /// as far as they fit the budget together. `proceed` is asked between the steps of a build.
    pub(super) fn provide(
        &self,
        rows: &R,
        mut specs: Vec<Spec>,
        found: &mut Found,
        deadline: Option<Instant>,
        proceed: &dyn Fn() -> Result<(), R::Error>,
    ) -> Result<(), R::Error> {
        let find_cached = |specs: &mut Vec<Spec>, found: &mut Found| -> Result<(), R::Error> {
            found.extend(self.cached(rows, specs, deadline)?.into_iter().map(|it| (it.spec.clone(), it)));
            specs.retain(|spec| !found.contains_key(spec) && !self.cache.is_oversized(spec));
            Ok(())
        };
        find_cached(&mut specs, found)?;
        if specs.is_empty() {
            return Ok(());
        }
        let are_bitmaps = specs.iter().all(Spec::is_bitmap);
        let (claims, claims_max) =
            if are_bitmaps { (&self.testing, usize::MAX) } else { (&self.building, BUILDS_MAX) };
        let _claim = claims.claim(specs.clone(), claims_max, deadline)?;
        find_cached(&mut specs, found)?;
        for specs in specs.chunks(PASS_COLUMNS_MAX) {
            check_deadline(deadline)?;
            let room = self.budget.bytes_max().saturating_sub(value_bytes(found.values().map(|it| &**it)));
            // A column that later requests can use is finished even if this one leaves. Otherwise, requests with short
            // deadlines would start it again and again.
            let columns = if are_bitmaps {
                self.pass(rows, specs, room, &|| Ok(check_deadline(deadline)?))
            } else {
                Work::default().enter(|| self.pass(rows, specs, room, proceed))
            };
            columns?.into_iter().for_each(|column| self.keep(rows, column, found));
        }
        Ok(())
    }

    pub(super) fn keep(&self, rows: &R, column: Column, found: &mut Found) {
        let column = Arc::new(column);
        self.budget.count_build();
        self.cache.add(&version_of(rows), &column);
        found.insert(column.spec.clone(), column);
    }

    /// Reads every payload. Columns of values are given up, largest first, to stay within `room`.
    fn pass(
        &self,
        rows: &R,
        specs: &[Spec],
        room: usize,
        proceed: &dyn Fn() -> Result<(), R::Error>,
    ) -> Result<Vec<Column>, R::Error> {
        let (slots, no_slots) = (rows.slots(), Paged::default());
        let mut columns: Vec<_> = specs.iter().map(|it| Column::new(it.clone(), slots.capacity())).collect();
        self.drop_largest(&mut columns, room);
        let mut labels = changed::<R>(&no_slots, slots).peekable();
        let step_bytes = (room / STEP_SHARE).clamp(STEP_BYTES_MIN, STEP_BYTES_MAX);
        while labels.peek().is_some() && !columns.is_empty() {
            let next: Vec<Label> = labels.by_ref().take(STEP_LEN_MAX).collect();
            for step in batches(rows, &next, STEP_LEN_MAX, step_bytes) {
                proceed()?;
                fill(rows, &mut columns, step)?;
                self.drop_largest(&mut columns, room);
            }
        }
        Ok(columns)
    }

    fn drop_largest(&self, columns: &mut Vec<Column>, room: usize) {
        while value_bytes(columns.iter()) > room {
            let values = columns.iter().enumerate().filter(|(_, column)| !column.spec.is_bitmap());
            let Some((largest, _)) = values.max_by_key(|(_, column)| column.bytes()) else { return };
            let dropped = columns.swap_remove(largest);
            // A small one was only crowded out by this request's others, and may well fit another time.
            if dropped.bytes() > self.budget.bytes_max() / 2 {
                self.cache.note_oversized(&dropped.spec);
            }
        }
    }
}

fn value_bytes<'a>(columns: impl Iterator<Item = &'a Column>) -> usize {
    columns.filter(|column| !column.spec.is_bitmap()).map(Column::bytes).sum()
}
