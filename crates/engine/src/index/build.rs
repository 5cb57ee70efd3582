//! Finds or makes every column that a request's filters need.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};
use rayon::prelude::*;
use truenear_core::filter::{Condition, FieldCondition};
use truenear_core::{Filter, Label, Paged, Words};

use super::column::{Column, Spec};
use super::effort::paged;
use super::fill::{STRIDE_LEN, basis_of, changed, fill_in_parallel};
use super::held::HeldColumn;
use super::{BITMAP_BYTES_MAX, Index, IndexError, Rows, check_deadline};

/// Columns filled in one reading of the payloads.
const PASS_COLUMNS_MAX: usize = 64;

type Found = HashMap<Spec, Arc<Column>>;

/// One request's search for its columns.
struct Gathering<'a, R: Rows> {
    index: &'a Index<R>,
    rows: &'a R,
    deadline: Option<Instant>,
    /// The conditions that nothing in `found` answers yet.
    open: Vec<&'a FieldCondition>,
    found: Found,
}

impl<R: Rows> Index<R> {
    /// For each condition of `filters`, the values that a device can test it on, or else its bitmap.
    /// They stay the caller's even if they are evicted at once.
    pub(super) fn gather(
        &self,
        rows: &R,
        filters: &[&Filter],
        deadline: Option<Instant>,
    ) -> Result<Found, R::Error> {
        let leaves = filters.iter().flat_map(|filter| filter.leaves());
        let fields =
            leaves.filter_map(|leaf| if let Condition::Field(field) = leaf { Some(field) } else { None });
        let open = fields.collect::<HashSet<_>>().into_iter().collect();
        let mut gathering = Gathering { index: self, rows, deadline, open, found: Found::new() };
        gathering.adopt_kept()?;
        if !gathering.unheld().is_empty() {
            let _turn = take_turn(&self.building, deadline)?;
            gathering.adopt_kept()?;
            gathering.build_values()?;
            gathering.scan(&gathering.unheld())?;
        }
        if !gathering.open.is_empty() {
            let _turn = take_turn(&self.deriving, deadline)?;
            gathering.adopt_kept()?;
            gathering.derive_bitmaps()?;
        }
        Ok(gathering.found)
    }

    /// Tests every label on the host, 32 at a time.
    pub(super) fn bitmap(
        &self,
        rows: &R,
        deadline: Option<Instant>,
        test: impl Fn(&[Label; 32]) -> u32 + Sync,
    ) -> Result<Words, IndexError> {
        let mut words = vec![0; rows.slots().capacity().div_ceil(32)];
        let fill = |(stride, words): (usize, &mut [u32])| {
            for (first, word) in (stride * STRIDE_LEN..).step_by(32).zip(words) {
                *word = test(&std::array::from_fn(|at| (first + at) as Label));
            }
            check_deadline(deadline)
        };
        self.budget.in_parallel(|| words.par_chunks_mut(STRIDE_LEN / 32).enumerate().try_for_each(fill))?;
        Ok(paged(words))
    }
}

impl<R: Rows> Gathering<'_, R> {
    fn adopt_kept(&mut self) -> Result<(), R::Error> {
        self.adopt(&self.wanted(Spec::device_values))?;
        self.adopt(&self.wanted(|field| Some(Spec::bitmap(field))))?;
        self.adopt(&self.wanted(Spec::values))
    }

    /// Makes columns of values, as many as fit the budget together.
    fn build_values(&mut self) -> Result<(), R::Error> {
        let mut specs = self.wanted(Spec::values);
        specs.retain(|spec| !self.index.shelf.is_oversized(spec));
        // Conditions without a constant share the reading.
        specs.extend(self.wanted(|field| Spec::values(field).is_none().then(|| Spec::bitmap(field))));
        self.scan(&specs)
    }

    /// Answers the open conditions from values in memory.
    fn derive_bitmaps(&mut self) -> Result<(), IndexError> {
        self.check_bitmap_count(self.open.len())?;
        for field in std::mem::take(&mut self.open) {
            let held = self.held(field).ok_or(IndexError::ColumnLost)?;
            let push = |bits: u32, &label: &Label| bits << 1 | u32::from(held.passes(label, &field.test));
            let bits = self.index.bitmap(self.rows, self.deadline, |labels| labels.iter().rfold(0, push))?;
            self.keep(Column::of_bits(Spec::bitmap(field), bits));
        }
        Ok(())
    }

    fn held(&self, field: &FieldCondition) -> Option<&HeldColumn> {
        self.found.get(&Spec::values(field)?)?.held()
    }

    /// The bitmaps of the open conditions that only the payloads can answer.
    fn unheld(&self) -> Vec<Spec> {
        self.wanted(|field| self.held(field).is_none().then(|| Spec::bitmap(field)))
    }

    /// The distinct columns that `spec_of` names for open conditions, less those already found.
    fn wanted(&self, spec_of: impl Fn(&FieldCondition) -> Option<Spec>) -> Vec<Spec> {
        let specs: HashSet<_> = self.open.iter().filter_map(|field| spec_of(field)).collect();
        specs.into_iter().filter(|spec| !self.found.contains_key(spec)).collect()
    }

    fn adopt(&mut self, specs: &[Spec]) -> Result<(), R::Error> {
        let columns = self.index.adopt(self.rows, specs)?;
        if !columns.is_empty() {
            self.found.extend(columns.into_iter().map(|column| (column.spec.clone(), column)));
            self.close_answered();
        }
        Ok(())
    }

    fn close_answered(&mut self) {
        let has = |spec: Spec| self.found.contains_key(&spec);
        self.open.retain(|field| !Spec::device_values(field).is_some_and(has) && !has(Spec::bitmap(field)));
    }

    fn check_bitmap_count(&self, needed: usize) -> Result<(), IndexError> {
        let bytes = needed * (self.rows.slots().capacity() / 8);
        if bytes > BITMAP_BYTES_MAX { Err(IndexError::TooLarge) } else { Ok(()) }
    }

    fn keep(&mut self, column: Column) {
        let column = Arc::new(column);
        self.index.budget.count_build();
        self.index.shelf.add(&basis_of(self.rows), &column);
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
        self.close_answered();
        Ok(())
    }

    /// Reads every payload once. Columns of values are given up, largest first, to stay within `room`.
    fn pass(&self, specs: &[Spec], room: usize) -> Result<Vec<Column>, R::Error> {
        let (slots, no_slots) = (self.rows.slots(), Paged::default());
        let mut columns: Vec<_> =
            specs.iter().map(|spec| Column::new(spec.clone(), slots.capacity())).collect();
        let mut labels = changed::<R>(&no_slots, slots);
        // What serves later requests is finished regardless, or short deadlines would never see it built.
        let serves_others =
            |spec: &Spec| !matches!(spec, Spec::Bitmap(field) if Spec::values(field).is_some());
        let deadline = self.deadline.filter(|_| !specs.iter().any(serves_others));
        loop {
            self.shed(&mut columns, room);
            let stride: Vec<Label> = labels.by_ref().take(STRIDE_LEN).collect();
            if stride.is_empty() || columns.is_empty() {
                return Ok(columns);
            }
            check_deadline(deadline)?;
            fill_in_parallel(self.rows, &mut columns, &stride)?;
        }
    }

    fn shed(&self, columns: &mut Vec<Column>, room: usize) {
        while value_bytes(columns.iter()) > room {
            let values = columns.iter().enumerate().filter(|(_, column)| !column.spec.is_bitmap());
            let Some((largest, _)) = values.max_by_key(|(_, column)| column.bytes()) else { return };
            let shed = columns.swap_remove(largest);
            // A small one was only crowded out by this request's others, and may well fit another time.
            if shed.bytes() > self.index.budget.bytes_max() / 2 {
                self.index.shelf.note_oversized(&shed.spec);
            }
        }
    }
}

fn take_turn(lock: &Mutex<()>, deadline: Option<Instant>) -> Result<MutexGuard<'_, ()>, IndexError> {
    deadline
        .map_or_else(|| Ok(lock.lock()), |deadline| lock.try_lock_until(deadline).ok_or(IndexError::Deadline))
}

fn value_bytes<'a>(columns: impl Iterator<Item = &'a Column>) -> usize {
    columns.filter(|column| !column.spec.is_bitmap()).map(Column::bytes).sum()
}
