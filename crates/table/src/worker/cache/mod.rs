//! Keeps copies of the split rows that are read most in a card's spare memory.
//!
//! Jobs leave a sample of the rows that they read, and the worker goes through it a slice at a time while the card is
//! busy. Rows are then copied in batches, beside searches, and become visible once they have arrived.
//!
//! A copy cannot go stale through a write, since a row never changes: an overwrite is a new row, and older views
//! still want the old one. What remains is the reuse of slots. A row is unpointed in the order of jobs, and the
//! copy into its slot waits for all jobs queued until then. A segment's rows leave with its memory.

mod policy;
mod slabs;

use std::collections::VecDeque;
use std::time::Duration;

use truenear_device::{Backend, CacheMark, CacheSlot, CacheState, CachedRow, HostRows, HostVectors, Result};

use self::policy::Policy;
use self::slabs::{Owner, Slabs};
use super::job_slots::JobSlots;
use super::residents::Residents;
use super::survivable;
use crate::device::Status;
use crate::table::{SegmentId, TableView};
use crate::tiers::CacheStats;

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
const RIVALS: usize = 4;

/// Rows that a job read, with the segments of its view.
struct Reading {
    segments: Vec<SegmentId>,
    shift: u32,
    rows: Vec<u32>,
}

pub(super) struct Cache<B: Backend> {
    bytes_max: u64,
    policy: Policy,
    slabs: Slabs,
    backlog: VecDeque<Reading>,
    wanted: Vec<Owner>,
    /// The batch that is being put together, or else is in flight.
    arriving: Vec<(Owner, CacheSlot)>,
    arriving_bytes: usize,
    /// Rows whose slots that batch takes, until they are unpointed.
    evicted: Vec<Owner>,
    job_slots: JobSlots<B, ()>,
    stats: CacheStats,
}

pub(super) fn host_vectors<B: Backend>(backend: &mut B) -> &mut dyn HostVectors<B> {
    backend.host_vectors().expect("only a back end with this ability is given split segments")
}

fn host_of<B: Backend>(residents: &Residents<B>, id: SegmentId) -> Option<&HostRows> {
    residents.0.get(&id)?.host.as_deref()
}

/// Every list here loses a segment's rows before the segment goes.
fn mark_of<B: Backend>(residents: &Residents<B>, owner: Owner) -> &std::cell::Cell<CacheMark> {
    &host_of(residents, owner.segment).expect("a listed row is split").marks[owner.place as usize]
}

fn stand<B: Backend>(residents: &Residents<B>, owner: Owner, state: CacheState, slot: CacheSlot) {
    mark_of(residents, owner).update(|mark| CacheMark { state, slot, ..mark });
}

fn cached<B: Backend>(residents: &Residents<B>, owner: Owner, slot: Option<CacheSlot>) -> CachedRow<'_, B> {
    CachedRow { segment: &residents.0[&owner.segment].segment, place: owner.place, slot }
}

impl<B: Backend> Cache<B> {
    pub fn new(backend: &mut B, bytes_max: Option<u64>) -> Result<Self> {
        Ok(Self {
            bytes_max: bytes_max.unwrap_or(u64::MAX),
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
    pub fn observe(&mut self, view: &TableView, rows: &[u32]) {
        let waiting = || self.backlog.iter().map(|reading| reading.rows.len()).sum::<usize>();
        if self.bytes_max == 0 || rows.is_empty() || !view.has_split_rows() || waiting() >= BACKLOG_ROWS_MAX {
            return;
        }
        self.backlog.push_back(Reading {
            segments: view.segments().map(|(id, _)| id).collect(),
            shift: view.table().shift,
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

    /// Halves itself, for something else that lacks memory. Returns whether it had any to give.
    pub fn give_way(&mut self, backend: &mut B, residents: &Residents<B>) -> Result<bool> {
        self.shrink_to(backend, residents, self.slabs.bytes() / 2)
    }

    /// Call it before a segment's memory is freed or swapped.
    pub fn forget(&mut self, backend: &mut B, residents: &Residents<B>, id: SegmentId) -> Result<()> {
        let Some(host) = host_of(residents, id) else { return Ok(()) };
        self.unpoint(backend, residents)?;
        self.wanted.retain(|owner| owner.segment != id);
        self.arriving.retain(|(owner, _)| owner.segment != id);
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
        let Some(Reading { segments, shift, rows }) = self.backlog.front_mut() else { return Ok(()) };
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
                self.wanted.push(Owner { segment, place });
            }
            cell.set(mark);
        }
        self.backlog.pop_front_if(|reading| reading.rows.is_empty());
        if self.policy.ends_window(self.slabs.rows())
            && let Some(slab) = self.slabs.owed(self.policy.window())
        {
            self.close(backend, residents, slab)?;
        }
        Ok(())
    }

    /// Finds the next wanted row a free slot, or that of a colder row, or else turns it away.
    fn admit_next(&mut self, backend: &mut B, residents: &Residents<B>) -> Result<()> {
        let Some(owner) = self.wanted.pop() else { return Ok(()) };
        let row_bytes = residents.0[&owner.segment].row_bytes;
        let room = self.bytes_max.min(backend.ledger().spare_bytes(0));
        if let Some((slab, slots)) = self.slabs.next_to_open(row_bytes, room)
            && survivable(host_vectors(backend).open_slab(slab, row_bytes, slots))?.is_ok()
        {
            self.slabs.open(slab, row_bytes, slots, self.policy.window());
        }
        let slot = self.slabs.take_free(row_bytes).or_else(|| self.evict_for(residents, owner, row_bytes));
        let Some(slot) = slot else {
            stand(residents, owner, CacheState::Absent, CacheSlot::default());
            return Ok(());
        };
        self.slabs.assign(slot, owner);
        stand(residents, owner, CacheState::Arriving, slot);
        self.arriving.push((owner, slot));
        self.arriving_bytes += row_bytes;
        Ok(())
    }

    fn evict_for(
        &mut self,
        residents: &Residents<B>,
        newcomer: Owner,
        row_bytes: usize,
    ) -> Option<CacheSlot> {
        let rivals = (0..RIVALS).filter_map(|_| self.slabs.draw(row_bytes));
        let rivals = rivals.map(|owner| (owner, mark_of(residents, owner).get()));
        let rivals = rivals.filter(|(_, mark)| mark.state == CacheState::Cached);
        let (victim, mark) = rivals.min_by_key(|&(_, mark)| self.policy.heat(mark))?;
        self.policy.displaces(mark_of(residents, newcomer).get(), mark).then(|| {
            stand(residents, victim, CacheState::Absent, CacheSlot::default());
            self.evicted.push(victim);
            mark.slot
        })
    }

    fn unpoint(&mut self, backend: &mut B, residents: &Residents<B>) -> Result<()> {
        host_vectors(backend).point_to_cache(
            &self.evicted.drain(..).map(|owner| cached(residents, owner, None)).collect::<Vec<_>>(),
        )
    }

    fn batch<'a>(&self, residents: &'a Residents<B>) -> Vec<CachedRow<'a, B>> {
        self.arriving.iter().map(|&(owner, slot)| cached(residents, owner, Some(slot))).collect()
    }

    fn launch(&mut self, backend: &mut B, residents: &Residents<B>) -> Result<()> {
        self.unpoint(backend, residents)?;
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
        self.arriving.drain(..).for_each(|(owner, slot)| stand(residents, owner, CacheState::Cached, slot));
        Ok(())
    }

    fn close(&mut self, backend: &mut B, residents: &Residents<B>, slab: u16) -> Result<()> {
        self.arriving.retain(|(_, slot)| slot.slab != slab);
        for owner in self.slabs.close(slab) {
            stand(residents, owner, CacheState::Absent, CacheSlot::default());
            self.evicted.push(owner);
        }
        self.unpoint(backend, residents)?;
        host_vectors(backend).close_slab(slab);
        Ok(())
    }
}
