//! The filter index: columns that are built when a filter first needs them, and filters lowered to tests on them.
//!
//! A column is computed from one view's payloads and never changes. To get the column of another view, the index
//! compares the two views' slots and reads only the payloads that differ. The same update follows each published
//! write, lets a new column catch up with the writes made while it was built, and serves a request that holds an
//! older view.

mod build;
mod fill;
mod lower;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use truenear_core::{Filter, Label, Paged, Payload, Predicate, Sequence, Words};

use self::lower::Lowering;
pub use self::lower::NamedLabels;
use crate::cache::{ColumnBudget, ColumnCache};
use crate::work::WorkLimit;
use crate::{IndexError, combine};

/// The most nodes in a predicate. A larger one is evaluated on the host, into a bitmap.
const NODES_MAX: usize = 4096;

/// What the index needs of an immutable view of a collection.
pub trait PayloadSource: Sync {
    type Slot: Clone + Default + Send + Sync + 'static;
    type Error: Send + std::fmt::Display + From<IndexError>;

    /// Views with equal sequences hold equal payloads.
    fn sequence(&self) -> Sequence;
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
    /// HostValue while columns are made, so that requests which need the same one make it once.
    building: Mutex<()>,
    /// The same for bringing new columns up to date, which must not wait behind a build.
    catching_up: Mutex<()>,
    /// The same for bitmaps that are made from values in memory.
    deriving: Mutex<()>,
}

impl<R: PayloadSource> FilterIndex<R> {
    pub fn new(budget: &ColumnBudget) -> Self {
        Self {
            budget: budget.clone(),
            cache: Arc::new(ColumnCache::new(budget.clone())),
            building: Mutex::new(()),
            catching_up: Mutex::new(()),
            deriving: Mutex::new(()),
        }
    }

    /// Lowers `filters` if that needs no reading, no waiting and about a millisecond of work at most.
    pub fn lower_now(&self, rows: &R, filters: &[&Filter], named: &NamedLabels) -> Option<Vec<Predicate>> {
        let now = Instant::now();
        let columns = |spec: &_| self.cache.at(spec, rows.sequence(), now);
        let mut lowering = Lowering { rows, named, columns: &columns, limit: WorkLimit::one_slice() };
        let mut lower = |filter| lowering.filter(filter).filter(|made| combine::nodes(made) <= NODES_MAX);
        filters.iter().map(|filter| lower(filter)).collect()
    }

    /// Lowers `filters`, making the columns that they lack. It blocks.
    pub fn lower(
        &self,
        rows: &R,
        filters: &[&Filter],
        named: &NamedLabels,
        deadline: Option<Instant>,
    ) -> Result<Vec<Predicate>, R::Error> {
        let found = self.columns_for(rows, filters, deadline)?;
        let columns = |spec: &_| found.get(spec).cloned();
        let mut lowering = Lowering { rows, named, columns: &columns, limit: WorkLimit::until(deadline) };
        let mut lower = |filter| {
            let lowered = lowering.filter(filter);
            let predicate =
                lowered.ok_or_else(|| lowering.limit.refusal().unwrap_or(IndexError::ColumnLost))?;
            if combine::nodes(&predicate) <= NODES_MAX {
                return Ok(predicate);
            }
            lowering.limit.spend_bytes(rows.slots().capacity() / 8).ok_or(IndexError::TooLarge)?;
            Ok(Predicate::Bit(self.bitmap(rows, deadline, |labels| predicate.passing(labels, u32::MAX))?))
        };
        filters.iter().map(|filter| lower(filter)).collect()
    }
}
