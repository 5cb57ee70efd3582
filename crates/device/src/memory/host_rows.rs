//! The part of a split segment that lies in host memory.

use std::cell::{Cell, Ref, RefCell};
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use memmap2::MmapMut;
use rayon::prelude::*;
use truenear_core::DenseField;

use super::{Lease, Ledger, Purpose};
use crate::codes::RowTag;
use crate::error::Result;

const PAGE_BYTES: usize = 4096;
const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Lets a card's kernels read host memory. Any thread may call it.
pub trait Pinner: Debug + Send + Sync {
    /// `None` if the driver refuses.
    ///
    /// # Safety
    /// `memory` must be whole pages, and outlive what this returns.
    unsafe fn pin(&self, memory: &mut [u8]) -> Option<Box<dyn Pinned>>;
}

/// Dropping it unpins the memory, which no queued work may still read.
pub trait Pinned: Send {
    /// Where kernels find the memory.
    fn address(&self) -> u64;
}

/// Bytes that a row takes in the row cache.
#[inline]
pub fn slot_bytes(row_bytes: usize) -> usize {
    row_bytes.next_multiple_of(16)
}

/// A place in the row cache.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CacheSlot {
    pub slab: u16,
    pub index: u16,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum CacheState {
    #[default]
    Absent,
    Wanted,
    /// It has a slot, which no job may read yet.
    Arriving,
    Cached,
}

/// What the row cache knows of one row.
#[derive(Debug, Clone, Copy, Default)]
pub struct CacheMark {
    pub slot: CacheSlot,
    pub state: CacheState,
    /// Recent reads, as of `epoch`.
    pub heat: u8,
    pub epoch: u16,
}

/// The vectors and tags of a split segment. Any thread may make one, since pinning is slow.
/// The worker then has it to itself.
pub struct HostRows {
    /// Dropped before the memory that it pins.
    pinned: Option<Box<dyn Pinned>>,
    vectors: RefCell<MmapMut>,
    tags: Box<[Cell<RowTag>]>,
    pub marks: Box<[Cell<CacheMark>]>,
    pub row_bytes: usize,
    _lease: Lease,
}

impl HostRows {
    fn vector_bytes(field: &DenseField, capacity: u32) -> usize {
        (capacity as usize * field.row_bytes()).next_multiple_of(PAGE_BYTES)
    }

    pub fn bytes(field: &DenseField, capacity: u32) -> u64 {
        (Self::vector_bytes(field, capacity)
            + capacity as usize * (size_of::<RowTag>() + size_of::<CacheMark>())) as u64
    }

    pub fn new(
        ledger: &Arc<Ledger>,
        (field, capacity): (&DenseField, u32),
        purpose: Purpose,
        pinner: Option<&dyn Pinner>,
    ) -> Result<Self> {
        let bytes = Self::bytes(field, capacity);
        let lease = ledger.lease(bytes, purpose)?;
        let mut vectors =
            MmapMut::map_anon(Self::vector_bytes(field, capacity)).map_err(|_| ledger.exhausted(bytes))?;
        // A refusal costs only speed.
        #[cfg(target_os = "linux")]
        let _ = vectors.advise(memmap2::Advice::HugePage);
        let mut pinned = None;
        if let Some(pinner) = pinner {
            // The driver would fault the pages in one at a time, holding a lock that launches need.
            let fault_in = |run: &mut [u8]| {
                run.chunks_mut(PAGE_BYTES).for_each(|page| page[0] = std::hint::black_box(0));
            };
            vectors.par_chunks_mut(HUGE_PAGE_BYTES).for_each(fault_in);
            // SAFETY: a mapping is whole pages and never moves, and `pinned` is dropped before it.
            pinned = Some(unsafe { pinner.pin(&mut vectors) }.ok_or_else(|| ledger.exhausted(bytes))?);
        }
        Ok(Self {
            pinned,
            vectors: RefCell::new(vectors),
            tags: vec![Cell::default(); capacity as usize].into(),
            marks: vec![Cell::default(); capacity as usize].into(),
            row_bytes: field.row_bytes(),
            _lease: lease,
        })
    }

    /// Where kernels find a row's vector, on a back end that pins.
    #[inline]
    pub fn address(&self, place: u32) -> u64 {
        self.pinned.as_ref().map_or(0, |pinned| pinned.address() + u64::from(place) * self.row_bytes as u64)
    }

    pub fn write(&self, first: u32, vectors: &[u8], tags: &[RowTag]) {
        self.vectors.borrow_mut()[first as usize * self.row_bytes..][..vectors.len()]
            .copy_from_slice(vectors);
        self.tags[first as usize..].iter().zip(tags).for_each(|(own, &tag)| own.set(tag));
    }

    #[inline]
    pub fn vectors(&self, rows: Range<u32>) -> Ref<'_, [u8]> {
        let bytes = rows.start as usize * self.row_bytes..rows.end as usize * self.row_bytes;
        Ref::map(self.vectors.borrow(), |vectors| &vectors[bytes])
    }

    #[inline]
    pub fn tag(&self, place: u32) -> RowTag {
        self.tags[place as usize].get()
    }

    /// The slot from which a job that is queued now may read this row.
    #[inline]
    pub fn cached(&self, place: u32) -> Option<CacheSlot> {
        let mark = self.marks[place as usize].get();
        (mark.state == CacheState::Cached).then_some(mark.slot)
    }
}
