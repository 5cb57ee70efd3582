//! Finds or makes every column that a request's filters need.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use rayon::prelude::*;
use truenear_core::filter::{Condition, FieldCondition};
use truenear_core::{Filter, Label, Paged, Words};

use super::fill::{BATCH_LEN, changed, fill_in_parallel, version_of};
use super::{FilterIndex, PayloadSource};
use crate::column::{Column, HostColumn, Spec};
use crate::error::{BITMAP_BYTES_MAX, IndexError, check_deadline};
use crate::work::paged;

/// Columns filled in one reading of the payloads.
const PASS_COLUMNS_MAX: usize = 64;

type Found = HashMap<Spec, Arc<Column>>;

/// One request's search for its columns.
struct ColumnFinder<'a, R: PayloadSource> {
    index: &'a FilterIndex<R>,
    rows: &'a R,
    deadline: Option<Instant>,
    /// The conditions that nothing in `found` answers yet.
    unanswered: Vec<&'a FieldCondition>,
    found: Found,
}

impl<R: PayloadSource> FilterIndex<R> {
    /// For each condition of `filters`, the values that a device can test it on, or else its bitmap.
    /// They stay the caller's even if they are evicted at once.
    pub(super) fn columns_for(
        &self,
        rows: &R,
        filters: &[&Filter],
        deadline: Option<Instant>,
    ) -> Result<Found, R::Error> {
        let leaves = filters.iter().flat_map(|filter| filter.leaves());
        let fields =
            leaves.filter_map(|leaf| if let Condition::Field(field) = leaf { Some(field) } else { None });
        let unanswered = fields.collect::<HashSet<_>>().into_iter().collect();
        let mut finder = ColumnFinder { index: self, rows, deadline, unanswered, found: Found::new() };
        finder.find_cached()?;
        if !finder.need_payloads().is_empty() {
            let _lock = lock_until(&self.building, deadline)?;
            finder.find_cached()?;
            finder.build_values()?;
            finder.scan(&finder.need_payloads())?;
        }
        if !finder.unanswered.is_empty() {
            let _lock = lock_until(&self.deriving, deadline)?;
            finder.find_cached()?;
            finder.derive_bitmaps()?;
        }
        Ok(finder.found)
    }

    /// Tests every label on the host, 32 at a time.
    pub(super) fn bitmap(
        &self,
        rows: &R,
        deadline: Option<Instant>,
        test: impl Fn(&[Label; 32]) -> u32 + Sync,
    ) -> Result<Words, IndexError> {
        let mut words = vec![0; rows.slots().capacity().div_ceil(32)];
        let fill = |(batch, words): (usize, &mut [u32])| {
            for (first, word) in (batch * BATCH_LEN..).step_by(32).zip(words) {
                *word = test(&std::array::from_fn(|at| (first + at) as Label));
            }
            check_deadline(deadline)
        };
        self.budget.in_parallel(|| words.par_chunks_mut(BATCH_LEN / 32).enumerate().try_for_each(fill))?;
        Ok(paged(words))
    }
}

impl<R: PayloadSource> ColumnFinder<'_, R> {
    fn find_cached(&mut self) -> Result<(), R::Error> {
        self.find(&self.wanted(Spec::device_values))?;
        self.find(&self.wanted(|field| Some(Spec::bitmap(field))))?;
        self.find(&self.wanted(Spec::values))
    }

    /// Makes columns of values, as many as fit the budget together.
    fn build_values(&mut self) -> Result<(), R::Error> {
        let mut specs = self.wanted(Spec::values);
        specs.retain(|spec| !self.index.cache.is_oversized(spec));
        // Conditions without a constant share the reading.
        specs.extend(self.wanted(|field| Spec::values(field).is_none().then(|| Spec::bitmap(field))));
        self.scan(&specs)
    }

    /// Answers the unanswered conditions from values in memory.
    fn derive_bitmaps(&mut self) -> Result<(), IndexError> {
        self.check_bitmap_count(self.unanswered.len())?;
        for field in std::mem::take(&mut self.unanswered) {
            let values = self.host_column(field).ok_or(IndexError::ColumnLost)?;
            let push = |bits: u32, &label: &Label| bits << 1 | u32::from(values.passes(label, &field.test));
            let bits = self.index.bitmap(self.rows, self.deadline, |labels| labels.iter().rfold(0, push))?;
            self.keep(Column::of_bits(Spec::bitmap(field), bits));
        }
        Ok(())
    }

    fn host_column(&self, field: &FieldCondition) -> Option<&HostColumn> {
        self.found.get(&Spec::values(field)?)?.host()
    }

    /// The bitmaps of the unanswered conditions that only the payloads can answer.
    fn need_payloads(&self) -> Vec<Spec> {
        self.wanted(|field| self.host_column(field).is_none().then(|| Spec::bitmap(field)))
    }

    /// The distinct columns that `spec_of` names for unanswered conditions, less those already found.
    fn wanted(&self, spec_of: impl Fn(&FieldCondition) -> Option<Spec>) -> Vec<Spec> {
        let specs: HashSet<_> = self.unanswered.iter().filter_map(|field| spec_of(field)).collect();
        specs.into_iter().filter(|spec| !self.found.contains_key(spec)).collect()
    }

    fn find(&mut self, specs: &[Spec]) -> Result<(), R::Error> {
        let columns = self.index.cached(self.rows, specs)?;
        if !columns.is_empty() {
            self.found.extend(columns.into_iter().map(|column| (column.spec.clone(), column)));
            self.remove_answered();
        }
        Ok(())
    }

    fn remove_answered(&mut self) {
        let has = |spec: Spec| self.found.contains_key(&spec);
        self.unanswered
            .retain(|field| !Spec::device_values(field).is_some_and(has) && !has(Spec::bitmap(field)));
    }

    fn check_bitmap_count(&self, needed: usize) -> Result<(), IndexError> {
        let bytes = needed * (self.rows.slots().capacity() / 8);
        if bytes > BITMAP_BYTES_MAX { Err(IndexError::TooLarge) } else { Ok(()) }
    }

    fn keep(&mut self, column: Column) {
        let column = Arc::new(column);
        self.index.budget.count_build();
        self.index.cache.add(&version_of(self.rows), &column);
        self.found.insert(column.spec.clone(), column);
    }

    fn scan(&mut self, specs: &[Spec]) -> Result<(), R::Error> {
        self.check_bitmap_count(specs.iter().filter(|spec| spec.is_bitmap()).count())?;
        for specs in specs.chunks(PASS_COLUMNS_MAX) {
            check_deadline(self.deadline)?;
            let taken = value_bytes(self.found.values().map(|column| &**column));
            let room = self.index.budget.bytes_max().saturating_sub(taken);
            let columns = self.index.budget.in_parallel(|| self.pass(specs, room))?;
            columns.into_iter().for_each(|column| self.keep(column));
        }
        self.remove_answered();
        Ok(())
    }

    /// Reads every payload once. Columns of values are given up, largest first, to stay within `room`.
    fn pass(&self, specs: &[Spec], room: usize) -> Result<Vec<Column>, R::Error> {
        let (slots, no_slots) = (self.rows.slots(), Paged::default());
        let mut columns: Vec<_> =
            specs.iter().map(|spec| Column::new(spec.clone(), slots.capacity())).collect();
        let mut labels = changed::<R>(&no_slots, slots);
        // A column that later requests can use ignores the deadline. Otherwise, requests with short deadlines would
        // start it again and again, and never finish it.
        let serves_others =
            |spec: &Spec| !matches!(spec, Spec::Bitmap(field) if Spec::values(field).is_some());
        let deadline = self.deadline.filter(|_| !specs.iter().any(serves_others));
        loop {
            self.drop_largest(&mut columns, room);
            let batch: Vec<Label> = labels.by_ref().take(BATCH_LEN).collect();
            if batch.is_empty() || columns.is_empty() {
                return Ok(columns);
            }
            check_deadline(deadline)?;
            fill_in_parallel(self.rows, &mut columns, &batch)?;
        }
    }

    fn drop_largest(&self, columns: &mut Vec<Column>, room: usize) {
        while value_bytes(columns.iter()) > room {
            let values = columns.iter().enumerate().filter(|(_, column)| !column.spec.is_bitmap());
            let Some((largest, _)) = values.max_by_key(|(_, column)| column.bytes()) else { return };
            let dropped = columns.swap_remove(largest);
            // A small one was only crowded out by this request's others, and may well fit another time.
            if dropped.bytes() > self.index.budget.bytes_max() / 2 {
                self.index.cache.note_oversized(&dropped.spec);
            }
        }
    }
}

fn lock_until(lock: &Mutex<()>, deadline: Option<Instant>) -> Result<MutexGuard<'_, ()>, IndexError> {
    deadline
        .map_or_else(|| Ok(lock.lock()), |deadline| lock.try_lock_until(deadline).ok_or(IndexError::Deadline))
}

fn value_bytes<'a>(columns: impl Iterator<Item = &'a Column>) -> usize {
    columns.filter(|column| !column.spec.is_bitmap()).map(Column::bytes).sum()
}
