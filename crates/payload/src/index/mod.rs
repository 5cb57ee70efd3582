//! The filter index: columns that are built when a filter first needs them, and filters lowered to tests on them.
//!
//! A column is computed from one view's payloads and never changes. To get the column of another view, the index
//! compares the two views' slots and reads only the payloads that differ. The same update follows each published
//! write, lets a new column catch up with the writes made while it was built, and serves a request that holds an
//! older view.

mod build;
mod claims;
mod costly;
mod fill;
mod lower;
mod reads;
mod ready;
mod slices;
mod tenants;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use truenear_core::work::Stop;
use truenear_core::{Filter, Label, Paged, Payload, PointId, Predicate, Sequence, Words};

use self::build::Found;
use self::claims::Claims;
use self::costly::Finder;
pub use self::lower::NamedLabels;
pub use self::ready::ColumnUse;
use self::slices::SliceCache;
use crate::cache::{ColumnBudget, ColumnCache};
use crate::column::Spec;
use crate::scan::Passing;
use crate::work::WorkLimit;
use crate::{Declared, IndexError, combine};

/// The most nodes in a predicate. A larger one is evaluated on the host, into a bitmap.
const NODES_MAX: usize = 4096;

/// What the index needs of an immutable view of a collection.
pub trait PayloadSource: Sync {
    type Slot: Clone + Default + Send + Sync + 'static;
    type Error: Send + std::fmt::Display + From<IndexError> + From<Stop>;

    /// Views with equal sequences hold equal payloads.
    fn sequence(&self) -> Sequence;
    fn declared(&self) -> &Declared;
    /// The labels of its points.
    fn live(&self) -> &Words;
    fn id(&self, label: Label) -> PointId;
    /// By label.
    fn slots(&self) -> &Paged<Self::Slot>;
    /// A number that changes whenever the slot's payload does. `None` if it has none.
    fn payload_key(slot: &Self::Slot) -> Option<u64>;
    fn payload_bytes(slot: &Self::Slot) -> usize;
    /// Asked only for labels that have a payload.
    fn payloads(&self, labels: &[Label]) -> Result<Vec<Payload>, Self::Error>;
    /// The labels that have a vector in `field`.
    fn with_vector(&self, field: &str) -> Option<&Words>;
}

/// One collection's columns. The predicates that it gives say nothing about labels that are not live.
pub struct FilterIndex<R: PayloadSource> {
    budget: ColumnBudget,
    cache: Arc<ColumnCache<R::Slot>>,
    /// For making columns of values, and for making bitmaps.
    building: Claims,
    testing: Claims,
    /// For bringing columns up to date, which a request may do while it holds a claim to build.
    catching_up: Claims,
    slices: SliceCache<R>,
}

impl<R: PayloadSource> FilterIndex<R> {
    pub fn new(budget: &ColumnBudget) -> Self {
        Self {
            budget: budget.clone(),
            cache: Arc::new(ColumnCache::new(budget.clone())),
            building: Claims::default(),
            testing: Claims::default(),
            catching_up: Claims::default(),
            slices: SliceCache::default(),
        }
    }

    /// Lowers `filters` if that needs no reading, no waiting and about a millisecond of work at most.
    pub fn lower_now(&self, rows: &R, filters: &[&Filter], named: &NamedLabels) -> Option<Vec<Predicate>> {
        let (now, found) = (Instant::now(), RefCell::new(Found::new()));
        // Every request shares the cache's lock, so it is taken once for a column, however many conditions read that.
        let columns = |spec: &Spec| {
            let known = found.borrow().get(spec).cloned();
            known.or_else(|| {
                let column = self.cache.at(spec, rows.sequence(), now)?;
                found.borrow_mut().insert(spec.clone(), column.clone());
                Some(column)
            })
        };
        let mut limit = WorkLimit::one_slice();
        let filters = rows.declared().bind_all(filters, &mut limit).ok()?;
        let mut lowering = self.lowering(rows, named, &columns, limit);
        let mut lower = |filter| lowering.filter(filter).filter(|made| combine::nodes(made) <= NODES_MAX);
        filters.iter().map(|filter| lower(&**filter)).collect()
    }

    /// Lowers `filters`, making the columns that they lack. It blocks.
    pub fn lower(
        &self,
        rows: &R,
        filters: &[&Filter],
        named: &NamedLabels,
        deadline: Option<Instant>,
    ) -> Result<Vec<Predicate>, R::Error> {
        let mut limit = WorkLimit::until(deadline);
        let bound = rows.declared().bind_all(filters, &mut limit)?;
        let filters: Vec<&Filter> = bound.iter().map(|filter| &**filter).collect();
        let mut finder = Finder { index: self, rows, named, deadline, found: Found::new() };
        let narrowed = finder.find(&filters)?;
        let columns = |spec: &_| finder.found.get(spec).cloned();
        let mut lowering = self.lowering(rows, named, &columns, limit);
        let lower = |(filter, narrowed)| {
            lowering.narrowed = narrowed;
            let predicate = lowering.filter(filter).ok_or_else(|| lowering.limit.refusal())?;
            if combine::nodes(&predicate) <= NODES_MAX {
                return Ok(predicate);
            }
            lowering
                .limit
                .spend_bytes(rows.slots().capacity() / 8)
                .ok_or_else(|| lowering.limit.refusal())?;
            Ok(Passing::of(&predicate, rows.live())?.to_predicate())
        };
        filters.iter().copied().zip(narrowed).map(lower).collect()
    }
}
