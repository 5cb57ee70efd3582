//! The payload index: columns built when a filter first needs them, and filters lowered to tests on them.
//!
//! A column is an immutable function of one view's payloads. It moves to another view by comparing the
//! two views' slots and reading only the payloads that differ. That one step keeps it current as writes
//! are published, lets a new column catch up with the writes made while it was built, and serves a
//! request that holds an older view.

mod budget;
mod build;
mod column;
mod combine;
mod dictionary;
mod effort;
mod fill;
mod held;
mod lanes;
mod lower;
mod numbers;
mod shelf;
mod terms;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use truenear_core::{Code, Filter, Label, Paged, Payload, Predicate, Sequence, Words};

pub use self::budget::IndexBudget;
use self::effort::Effort;
use self::lower::Lowering;
pub use self::lower::NamedLabels;
use self::shelf::Shelf;

/// The most nodes in a predicate. A larger one is evaluated on the host, into a bitmap.
const NODES_MAX: usize = 4096;
/// The most that the bitmaps made for one request may take.
const BITMAP_BYTES_MAX: usize = 1 << 30;

/// What the index needs of an immutable view of a collection.
pub trait Rows: Sync {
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

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum IndexError {
    #[error("the deadline passed while a filter was being evaluated")]
    Deadline,
    #[error("the request's filters need too many bitmaps; the limit is {BITMAP_BYTES_MAX} bytes of them")]
    TooLarge,
    #[error("a filter's column was lost while it was lowered")]
    ColumnLost,
}

impl IndexError {
    pub fn code(&self) -> Code {
        match self {
            Self::Deadline => Code::DeadlineExceeded,
            Self::TooLarge => Code::LimitExceeded,
            Self::ColumnLost => Code::Internal,
        }
    }
}

/// One collection's columns. The predicates that it gives say nothing about labels that are not live.
pub struct Index<R: Rows> {
    budget: IndexBudget,
    shelf: Arc<Shelf<R::Slot>>,
    /// Held while columns are made, so that requests which need the same one make it once.
    building: Mutex<()>,
    /// The same for bringing new columns up to date, which must not wait behind a build.
    catching_up: Mutex<()>,
    /// And for bitmaps made from values in memory.
    deriving: Mutex<()>,
}

impl<R: Rows> Index<R> {
    pub fn new(budget: &IndexBudget) -> Self {
        Self {
            budget: budget.clone(),
            shelf: Arc::new(Shelf::new(budget.clone())),
            building: Mutex::new(()),
            catching_up: Mutex::new(()),
            deriving: Mutex::new(()),
        }
    }

    /// Lowers `filters` if that needs no reading, no waiting and about a millisecond of work at most.
    pub fn lower_now(&self, rows: &R, filters: &[&Filter], named: &NamedLabels) -> Option<Vec<Predicate>> {
        let now = Instant::now();
        let columns = |spec: &_| self.shelf.at(spec, rows.sequence(), now);
        let mut lowering = Lowering { rows, named, columns: &columns, effort: Effort::brief() };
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
        let found = self.gather(rows, filters, deadline)?;
        let columns = |spec: &_| found.get(spec).cloned();
        let mut lowering = Lowering { rows, named, columns: &columns, effort: Effort::until(deadline) };
        let mut lower = |filter| {
            let lowered = lowering.filter(filter);
            let predicate =
                lowered.ok_or_else(|| lowering.effort.refusal().unwrap_or(IndexError::ColumnLost))?;
            if combine::nodes(&predicate) <= NODES_MAX {
                return Ok(predicate);
            }
            lowering.effort.spend_bytes(rows.slots().capacity() / 8).ok_or(IndexError::TooLarge)?;
            Ok(Predicate::Bit(self.bitmap(rows, deadline, |labels| predicate.passing(labels, u32::MAX))?))
        };
        filters.iter().map(|filter| lower(filter)).collect()
    }
}

fn check_deadline(deadline: Option<Instant>) -> Result<(), IndexError> {
    if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
        Err(IndexError::Deadline)
    } else {
        Ok(())
    }
}
