//! Bounds on the time and memory that lowering one request's filters may take.

use std::time::Instant;

use truenear_core::{Label, Predicate, Words, work};

use crate::bits::LabelSet;
use crate::error::{BITMAP_BYTES_MAX, IndexError, check_deadline};

/// A step takes some tens of nanoseconds, so this is about a millisecond.
const SLICE_STEPS: usize = 1 << 15;

/// Its methods give `None` once the limit is reached.
pub(crate) struct WorkLimit {
    steps_left: usize,
    /// Whether the thread may go on after one slice of steps.
    may_block: bool,
    deadline: Option<Instant>,
    /// Of the lists and bitmaps made so far.
    bytes: usize,
    /// The steps taken so far.
    pub steps: usize,
    /// Why work that may block had to stop.
    refusal: Option<IndexError>,
}

impl WorkLimit {
    /// One slice, which is as long as an async thread may be kept busy.
    pub fn one_slice() -> Self {
        Self { may_block: false, ..Self::until(None) }
    }

    pub fn until(deadline: Option<Instant>) -> Self {
        Self { steps_left: SLICE_STEPS, may_block: true, deadline, bytes: 0, steps: 0, refusal: None }
    }

    pub fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps += steps;
        if steps > self.steps_left {
            self.steps_left = 0;
            self.may_block.then(|| self.allow(check_deadline(self.deadline)))??;
            self.steps_left = SLICE_STEPS + steps;
        }
        self.steps_left -= steps;
        Some(())
    }

    pub fn spend_bytes(&mut self, bytes: usize) -> Option<()> {
        self.bytes += bytes;
        let fits = if self.bytes <= BITMAP_BYTES_MAX { Ok(()) } else { Err(IndexError::TooLarge) };
        self.allow(fits).and_then(|()| self.reserve(bytes))
    }

    /// For memory other than lists and bitmaps.
    pub fn reserve(&mut self, bytes: usize) -> Option<()> {
        self.allow(work::reserve(bytes).map_err(IndexError::from))
    }

    /// Why work that may block gave nothing.
    pub fn refusal(&self) -> IndexError {
        self.refusal.clone().unwrap_or(IndexError::ColumnLost)
    }

    fn allow(&mut self, outcome: Result<(), IndexError>) -> Option<()> {
        outcome.map_err(|refusal| self.refusal = Some(refusal)).ok()
    }

    /// Passes these labels, which may repeat and come in any order.
    pub fn labels(&mut self, labels: Vec<Label>) -> Option<Predicate> {
        let Some(&last) = labels.iter().max() else { return Some(Predicate::Const(false)) };
        let mut set = LabelSet::new(last as usize + 1);
        set.add(labels.len(), labels.into_iter());
        self.spend_bytes(set.bytes())?;
        Some(set.into_predicate(Words::default()))
    }
}
