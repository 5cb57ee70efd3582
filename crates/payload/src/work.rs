//! Bounds on the time and memory that lowering one request's filters may take.

use std::time::Instant;

use truenear_core::{Label, Predicate, Words};

use crate::error::{BITMAP_BYTES_MAX, IndexError, check_deadline};

/// A step takes some tens of nanoseconds, so this is about a millisecond.
const SLICE_STEPS: usize = 1 << 15;
/// A list of labels this short is never worth a bitmap, which a device must give memory to.
const SHORT_LIST_LEN: usize = 1024;

/// Its methods give `None` once the limit is reached.
pub(crate) struct WorkLimit {
    steps_left: usize,
    /// Whether the thread may go on after one slice of steps.
    may_block: bool,
    deadline: Option<Instant>,
    /// Of the lists and bitmaps made so far.
    bytes: usize,
}

impl WorkLimit {
    /// One slice, which is as long as an async thread may be kept busy.
    pub fn one_slice() -> Self {
        Self { may_block: false, ..Self::until(None) }
    }

    pub fn until(deadline: Option<Instant>) -> Self {
        Self { steps_left: SLICE_STEPS, may_block: true, deadline, bytes: 0 }
    }

    pub fn spend(&mut self, steps: usize) -> Option<()> {
        let renewed = || (self.may_block && self.refusal().is_none()).then_some(SLICE_STEPS);
        self.steps_left = self.steps_left.checked_sub(steps).or_else(renewed)?;
        Some(())
    }

    pub fn spend_bytes(&mut self, bytes: usize) -> Option<()> {
        self.bytes += bytes;
        (self.bytes <= BITMAP_BYTES_MAX).then_some(())
    }

    /// Why work that may block had to stop.
    pub fn refusal(&self) -> Option<IndexError> {
        (self.bytes > BITMAP_BYTES_MAX)
            .then_some(IndexError::TooLarge)
            .or(check_deadline(self.deadline).err())
    }

    /// Passes these labels, which may repeat and come in any order, as a list or a bitmap,
    /// whichever is smaller.
    pub fn labels(&mut self, mut labels: Vec<Label>) -> Option<Predicate> {
        let Some(&last) = labels.iter().max() else { return Some(Predicate::Const(false)) };
        let words = last as usize / 32 + 1;
        self.spend_bytes(labels.len().min(words) * size_of::<u32>())?;
        if labels.len() > words.max(SHORT_LIST_LEN) {
            let mut bits = vec![0; words];
            labels.into_iter().for_each(|label| bits[label as usize / 32] |= 1 << (label % 32));
            return Some(Predicate::Bit(paged(bits)));
        }
        labels.sort_unstable();
        labels.dedup();
        Some(Predicate::Labels(labels.into()))
    }
}

/// The same bits, without pages for the zeros at their end.
pub(crate) fn paged(bits: Vec<u32>) -> Words {
    let mut words = Words::default();
    bits.into_iter().enumerate().filter(|&(_, word)| word != 0).for_each(|(at, word)| words.set(at, word));
    words
}
