//! Keeps copies of the split rows that are read most in a card's spare memory.
//!
//! Jobs leave a sample of the rows that they read, and the worker goes through it a slice at a time while the card is
//! busy. Rows are then copied in batches, beside searches, and become visible once they have arrived.
//!
//! A copy cannot go stale through a write, since a row never changes: an overwrite is a new row, and older views
//! still want the old one. What remains is the reuse of slots. Jobs queued after an eviction read the row from the
//! host, and the copy into its slot waits for all jobs queued before. A segment's rows leave with its memory.

mod policy;
mod slabs;

use std::collections::VecDeque;
use std::time::Duration;

use truenear_device::{Backend, CacheMark, CacheSlot, CacheState, CachedRow, HostRows, HostVectors, Result};

use self::policy::Policy;
use self::slabs::{Slabs, SplitRow};
use super::job_slots::JobSlots;
use super::residents::Residents;
use super::survivable;
use crate::queue::{RowSet, SegmentId, Status};
use crate::stats::CacheStats;

/// Reads sampled from one job, and reads waiting to be looked at. Others go uncounted.
const SAMPLE_ROWS_MAX: usize = 1 << 16;
const BACKLOG_ROWS_MAX: usize = 1 << 17;
/// What one turn of the worker does, in about ten microseconds.
const TURN_READS: usize = 256;
const TURN_ADMISSIONS: usize = 32;
/// One batch of copies, which shares the bus with lookups for about a tenth of a millisecond.
const BATCH_ROWS_MAX: usize = 4096;
const BATCH_BYTES_MAX: usize = 4 << 20;
/// A newcomer is weighed against the coldest of this many cached rows.
const EVICTION_DRAWS: usize = 4;

/// Rows that a job read, with the segments of its view.
struct ReadSample {
    segments: Vec<SegmentId>,
    shift: u32,
    rows: Vec<u32>,
}

pub(super) struct Cache<B: Backend> {
    bytes_max: u64,
    /// What narrow codes took of the spare memory when it was last shared out.
    pub narrow_bytes: u64,
    policy: Policy,
    slabs: Slabs,
    backlog: VecDeque<ReadSample>,
    wanted: Vec<SplitRow>,
    /// The batch that is being put together, or else is in flight.
    arriving: Vec<(SplitRow, CacheSlot)>,
    arriving_bytes: usize,
    /// Rows whose slots that batch takes, until jobs have been told to read them from the host.
    evicted: Vec<SplitRow>,
    job_slots: JobSlots<B, ()>,
    stats: CacheStats,
}

pub(super) fn host_vectors<B: Backend>(backend: &mut B) -> &mut dyn HostVectors<B> {
    backend.host_vectors().expect("only a back end with this ability is given split segments")
}

fn host_of<B: Backend>(residents: &Residents<B>, id: SegmentId) -> Option<&HostRows> {
    residents.0.get(&id)?.host.as_deref()
}

/// [`Cache::forget`] removes a segment's rows from every list before the segment is freed, so this cannot miss.
fn mark_of<B: Backend>(residents: &Residents<B>, split_row: SplitRow) -> &std::cell::Cell<CacheMark> {
    &host_of(residents, split_row.segment).expect("a listed row is split").marks[split_row.place as usize]
}

fn set_state<B: Backend>(residents: &Residents<B>, split_row: SplitRow, state: CacheState, slot: CacheSlot) {
    mark_of(residents, split_row).update(|mark| CacheMark { state, slot, ..mark });
}

fn cached<B: Backend>(
    residents: &Residents<B>,
    split_row: SplitRow,
    slot: Option<CacheSlot>,
) -> CachedRow<'_, B> {
    CachedRow { segment: &residents.0[&split_row.segment].segment, place: split_row.place, slot }
}

impl<B: Backend> Cache<B> {
    pub fn new(backend: &mut B, bytes_max: Option<u64>) -> Result<Self> {
        Ok(Self {
            bytes_max: bytes_max.unwrap_or(u64::MAX),
            narrow_bytes: 0,
            policy: Policy::default(),
            slabs: Slabs::new(backend.ledger().usage().budget_bytes),
            backlog: VecDeque::new(),
            wanted: Vec::new(),
            arriving: Vec::new(),
            arriving_bytes: 0,
            evicted: Vec::new(),
            job_slots: JobSlots::new(1, || backend.write_slot())?,
            stats: CacheStats::default(),
        })
    }

    pub fn is_idle(&self) -> bool {
        self.backlog.is_empty()
            && self.wanted.is_empty()
            && self.arriving.is_empty()
            && self.job_slots.is_idle()
    }

    /// Notes rows of a view that a job has read. Numbers that name no split row are passed over.
    pub fn observe(&mut self, view: &RowSet, rows: &[u32]) {
        let waiting = || self.backlog.iter().map(|sample| sample.rows.len()).sum::<usize>();
        if self.bytes_max == 0 || rows.is_empty() || !view.has_split_rows() || waiting() >= BACKLOG_ROWS_MAX {
            return;
        }
        self.backlog.push_back(ReadSample {
            segments: view.segments.iter().map(|segment| segment.memory.id).collect(),
            shift: view.table.shift,
            rows: rows.iter().copied().step_by(rows.len().div_ceil(SAMPLE_ROWS_MAX)).collect(),
        });
    }

    pub fn turn(&mut self, backend: &mut B, residents: &Residents<B>, status: &Status) -> Result<()> {
        if self.is_idle() {
            return Ok(());
        }
        if self.job_slots.take_finished(backend)?.is_some() {
            self.publish(backend, residents)?;
        }
        let is_full = self.arriving.len() >= BATCH_ROWS_MAX || self.arriving_bytes >= BATCH_BYTES_MAX;
        if !self.job_slots.is_idle() {
            self.count_reads(backend, residents)?;
        } else if is_full || (self.wanted.is_empty() && self.backlog.is_empty()) {
            self.launch(backend, residents)?;
        } else if self.wanted.is_empty() {
            self.count_reads(backend, residents)?;
        } else {
            for _ in 0..TURN_ADMISSIONS.min(BATCH_ROWS_MAX - self.arriving.len()) {
                self.admit_next(backend, residents)?;
            }
            if self.policy.is_batch_due() {
                self.launch(backend, residents)?;
            }
        }
        self.report(status);
        Ok(())
    }

    pub fn report(&self, status: &Status) {
        *status.cache.lock() =
            CacheStats { bytes: self.slabs.bytes(), rows: self.slabs.rows(), ..self.stats };
    }

    /// Gives back memory until it holds no more than `bytes`. Returns whether it gave any.
    pub fn shrink_to(&mut self, backend: &mut B, residents: &Residents<B>, bytes: u64) -> Result<bool> {
        let before = self.slabs.bytes();
        while let Some(slab) = self.slabs.coldest(|_| true).filter(|_| self.slabs.bytes() > bytes) {
            self.close(backend, residents, slab)?;
        }
        Ok(self.slabs.bytes() < before)
    }

    /// The memory that neither rows nor narrow codes need.
    pub fn room(&self, backend: &B) -> u64 {
        backend.ledger().spare_bytes(0).saturating_sub(self.narrow_bytes)
    }

    /// Frees half of its memory, for something else that lacks some. Returns whether it had any to give.
    pub fn halve(&mut self, backend: &mut B, residents: &Residents<B>) -> Result<bool> {
        self.shrink_to(backend, residents, self.slabs.bytes() / 2)
    }

    /// Call it before a segment's memory is freed or swapped.
    pub fn forget(&mut self, backend: &mut B, residents: &Residents<B>, id: SegmentId) -> Result<()> {
        let Some(host) = host_of(residents, id) else { return Ok(()) };
        self.withdraw_evicted(backend, residents)?;
        self.wanted.retain(|split_row| split_row.segment != id);
        self.arriving.retain(|(split_row, _)| split_row.segment != id);
        for mark in host.marks.iter().map(std::cell::Cell::take) {
            if matches!(mark.state, CacheState::Arriving | CacheState::Cached) {
                self.slabs.vacate(mark.slot);
            }
        }
        while let Some(slab) = self.slabs.coldest(|slab| slab.held == 0) {
            self.close(backend, residents, slab)?;
        }
        Ok(())
    }

    fn count_reads(&mut self, backend: &mut B, residents: &Residents<B>) -> Result<()> {
        let Some(ReadSample { segments, shift, rows }) = self.backlog.front_mut() else { return Ok(()) };
        for row in rows.drain(rows.len().saturating_sub(TURN_READS)..) {
            let Some(&segment) = segments.get((row >> *shift) as usize) else { continue };
            let place = row & ((1 << *shift) - 1);
            let Some(cell) = host_of(residents, segment).and_then(|host| host.marks.get(place as usize))
            else {
                continue;
            };
            let mut mark = self.policy.read(cell.get());
            if mark.state == CacheState::Cached {
                self.stats.hits += 1;
                self.slabs.hit(mark.slot, self.policy.window());
            } else {
                self.stats.misses += 1;
            }
            if self.policy.wants(mark) && self.wanted.len() < BATCH_ROWS_MAX {
                mark.state = CacheState::Wanted;
                self.wanted.push(SplitRow { segment, place });
            }
            cell.set(mark);
        }
        self.backlog.pop_front_if(|sample| sample.rows.is_empty());
        if self.policy.ends_window(self.slabs.rows())
            && let Some(slab) = self.slabs.slab_to_free(self.policy.window())
        {
            self.close(backend, residents, slab)?;
        }
        Ok(())
    }

    /// Finds the next wanted row a free slot, or that of a colder row, or else leaves it out.
    fn admit_next(&mut self, backend: &mut B, residents: &Residents<B>) -> Result<()> {
        let Some(split_row) = self.wanted.pop() else { return Ok(()) };
        let row_bytes = residents.0[&split_row.segment].row_bytes;
        let room = self.bytes_max.min(self.room(backend));
        if let Some((slab, slots)) = self.slabs.next_to_open(row_bytes, room)
            && survivable(host_vectors(backend).open_slab(slab, row_bytes, slots))?.is_ok()
        {
            self.slabs.open(slab, row_bytes, slots, self.policy.window());
        }
        let slot =
            self.slabs.take_free(row_bytes).or_else(|| self.evict_for(residents, split_row, row_bytes));
        let Some(slot) = slot else {
            set_state(residents, split_row, CacheState::Absent, CacheSlot::default());
            return Ok(());
        };
        self.slabs.assign(slot, split_row);
        set_state(residents, split_row, CacheState::Arriving, slot);
        self.arriving.push((split_row, slot));
        self.arriving_bytes += row_bytes;
        Ok(())
    }

    fn evict_for(
        &mut self,
        residents: &Residents<B>,
        newcomer: SplitRow,
        row_bytes: usize,
    ) -> Option<CacheSlot> {
        let candidates = (0..EVICTION_DRAWS).filter_map(|_| self.slabs.draw(row_bytes));
        let candidates = candidates.map(|split_row| (split_row, mark_of(residents, split_row).get()));
        let candidates = candidates.filter(|(_, mark)| mark.state == CacheState::Cached);
        let (victim, mark) = candidates.min_by_key(|&(_, mark)| self.policy.heat(mark))?;
        self.policy.displaces(mark_of(residents, newcomer).get(), mark).then(|| {
            set_state(residents, victim, CacheState::Absent, CacheSlot::default());
            self.evicted.push(victim);
            mark.slot
        })
    }

    fn withdraw_evicted(&mut self, backend: &mut B, residents: &Residents<B>) -> Result<()> {
        host_vectors(backend).point_to_cache(
            &self.evicted.drain(..).map(|split_row| cached(residents, split_row, None)).collect::<Vec<_>>(),
        )
    }

    fn batch<'a>(&self, residents: &'a Residents<B>) -> Vec<CachedRow<'a, B>> {
        self.arriving.iter().map(|&(split_row, slot)| cached(residents, split_row, Some(slot))).collect()
    }

    fn launch(&mut self, backend: &mut B, residents: &Residents<B>) -> Result<()> {
        self.withdraw_evicted(backend, residents)?;
        self.policy.start_batch();
        self.arriving_bytes = 0;
        let batch = self.batch(residents);
        if let Some(slot) = self.job_slots.next_free().filter(|_| !batch.is_empty()) {
            let event = host_vectors(backend).copy_to_cache(slot, &batch)?;
            self.job_slots.start(event, (), Duration::ZERO);
        }
        Ok(())
    }

    fn publish(&mut self, backend: &mut B, residents: &Residents<B>) -> Result<()> {
        host_vectors(backend).point_to_cache(&self.batch(residents))?;
        self.stats.admissions += self.arriving.len() as u64;
        self.arriving
            .drain(..)
            .for_each(|(split_row, slot)| set_state(residents, split_row, CacheState::Cached, slot));
        Ok(())
    }

    fn close(&mut self, backend: &mut B, residents: &Residents<B>, slab: u16) -> Result<()> {
        self.arriving.retain(|(_, slot)| slot.slab != slab);
        for split_row in self.slabs.close(slab) {
            set_state(residents, split_row, CacheState::Absent, CacheSlot::default());
            self.evicted.push(split_row);
        }
        self.withdraw_evicted(backend, residents)?;
        host_vectors(backend).close_slab(slab);
        Ok(())
    }
}
