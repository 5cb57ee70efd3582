//! The bitmaps of the latest `slice` conditions.
//!
//! A scan asks for the same slice for each of its pages, and hashing every id takes long. No write touches the bitmaps:
//! a request brings them up to date, for the pages of labels that have been written since.

use std::sync::Arc;

use parking_lot::Mutex;
use truenear_core::filter::Slice;
use truenear_core::{Label, PAGE_LEN, Paged, Sequence, Words};

use super::PayloadSource;
use crate::work::WorkLimit;

const KEPT_MAX: usize = 64;

pub(super) struct SliceCache<R: PayloadSource>(Mutex<Arc<Bitmaps<R::Slot>>>);

/// All are of one view.
#[derive(Default)]
struct Bitmaps<S> {
    sequence: Sequence,
    slots: Paged<S>,
    /// The newest last.
    kept: Vec<(Slice, Words)>,
}

impl<R: PayloadSource> Default for SliceCache<R> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<R: PayloadSource> SliceCache<R> {
    /// `None` if that takes more work than `limit` allows.
    pub fn labels(&self, rows: &R, slice: Slice, limit: &mut WorkLimit) -> Option<Words> {
        let (old, slots) = (self.0.lock().clone(), rows.slots());
        let place = old.kept.iter().position(|(kept, _)| *kept == slice);
        if let Some(place) = place.filter(|_| old.sequence == rows.sequence()) {
            return Some(old.kept[place].1.clone());
        }
        let mut kept = old.kept.clone();
        fill(rows, &mut kept, slots.pages_changed_from(&old.slots), limit)?;
        if place.is_none() {
            limit.spend_bytes(slots.capacity() / 8)?;
            let mut new = [(slice, Words::default())];
            fill(rows, &mut new, (0..slots.page_count()).collect(), limit)?;
            kept.extend(new);
        }
        let labels = kept[place.unwrap_or(kept.len() - 1)].1.clone();

        let mut latest = self.0.lock();
        if latest.sequence <= rows.sequence() {
            // The workers of one scan all begin at once, each with its own slice.
            let others = if latest.sequence == rows.sequence() { &latest.kept[..] } else { &[] };
            let added: Vec<_> =
                others.iter().filter(|other| kept.iter().all(|own| own.0 != other.0)).cloned().collect();
            kept.extend(added);
            kept.drain(..kept.len().saturating_sub(KEPT_MAX));
            *latest = Arc::new(Bitmaps { sequence: rows.sequence(), slots: slots.clone(), kept });
        }
        Some(labels)
    }
}

fn fill<R: PayloadSource>(
    rows: &R,
    bitmaps: &mut [(Slice, Words)],
    pages: Vec<usize>,
    limit: &mut WorkLimit,
) -> Option<()> {
    for page in pages.into_iter().take(if bitmaps.is_empty() { 0 } else { usize::MAX }) {
        limit.spend(PAGE_LEN * (2 + bitmaps.len() / 4))?;
        for label in page * PAGE_LEN..(page + 1) * PAGE_LEN {
            let hash = Slice::hash_of(&rows.id(label as Label));
            bitmaps.iter_mut().for_each(|(slice, bits)| bits.set_bit(label, slice.has(hash)));
        }
    }
    Some(())
}
