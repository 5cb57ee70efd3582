//! Keeps copies of the split rows that are read most in a card's spare memory.
//!
//! Jobs leave a sample of the rows that they read, and the worker goes through it a slice at a time while the card is
//! busy. Rows are then copied in batches, beside searches, and become visible once they have arrived.
//!
//! A copy cannot go stale through a write, since a row never changes: an overwrite is a new row, and older views
//! still want the old one. What remains is the reuse of slots. A row is unpointed in the order of jobs, and the
//! copy into its slot waits for all jobs queued until then. A segment's rows leave with its memory.

mod policy;
mod shelves;

use std::collections::VecDeque;

use self::policy::Policy;
use self::shelves::{Owner, Shelves};
use super::lanes::Lanes;
use super::residents::Residents;
use super::survivable;
use crate::TableView;
use crate::backend::{Backend, Cached};
use crate::device::Status;
use crate::error::Result;
use crate::table::SegmentId;
use crate::tiers::{CacheStats, HostRows, Mark, Slot, Standing};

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
    shelves: Shelves,
    backlog: VecDeque<Reading>,
    wanted: Vec<Owner>,
    /// The batch that is being put together, or else is in flight.
    arriving: Vec<(Owner, Slot)>,
    arriving_bytes: usize,
    /// Rows whose slots that batch takes, until they are unpointed.
    evicted: Vec<Owner>,
    lanes: Lanes<B, ()>,
    stats: CacheStats,
}

fn host_of<B: Backend>(residents: &Residents<B>, id: SegmentId) -> Option<&HostRows> {
    Some(B::host(&residents.0.get(&id)?.segment)?)
}

/// Every list here loses a segment's rows before the segment goes.
fn mark_of<B: Backend>(residents: &Residents<B>, owner: Owner) -> &std::cell::Cell<Mark> {
    &host_of(residents, owner.segment).expect("a listed row is split").marks[owner.place as usize]
}

fn stand<B: Backend>(residents: &Residents<B>, owner: Owner, standing: Standing, slot: Slot) {
    mark_of(residents, owner).update(|mark| Mark { standing, slot, ..mark });
}

fn cached<B: Backend>(residents: &Residents<B>, owner: Owner, slot: Option<Slot>) -> Cached<'_, B> {
    Cached { segment: &residents.0[&owner.segment].segment, place: owner.place, slot }
}

impl<B: Backend> Cache<B> {
    pub fn new(backend: &mut B, bytes_max: Option<u64>) -> Result<Self> {
        Ok(Self {
            bytes_max: bytes_max.unwrap_or(u64::MAX),
            policy: Policy::default(),
            shelves: Shelves::new(backend.ledger().usage().budget_bytes),
            backlog: VecDeque::new(),
            wanted: Vec::new(),
            arriving: Vec::new(),
            arriving_bytes: 0,
            evicted: Vec::new(),
            lanes: Lanes::new(1, || backend.write_lane())?,
            stats: CacheStats::default(),
        })
    }

    pub fn is_idle(&self) -> bool {
        self.backlog.is_empty() && self.wanted.is_empty() && self.arriving.is_empty() && self.lanes.is_idle()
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
        if self.lanes.arrive(backend)?.is_some() {
            self.publish(backend, residents)?;
        }
        let is_full = self.arriving.len() >= BATCH_ROWS_MAX || self.arriving_bytes >= BATCH_BYTES_MAX;
        if !self.lanes.is_idle() {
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
            CacheStats { bytes: self.shelves.bytes(), rows: self.shelves.rows(), ..self.stats };
    }

    /// Gives back memory until it holds no more than `bytes`. Returns whether it gave any.
    pub fn shrink_to(&mut self, backend: &mut B, residents: &Residents<B>, bytes: u64) -> Result<bool> {
        let before = self.shelves.bytes();
        while let Some(shelf) = self.shelves.coldest(|_| true).filter(|_| self.shelves.bytes() > bytes) {
            self.close(backend, residents, shelf)?;
        }
        Ok(self.shelves.bytes() < before)
    }

    /// Halves itself, for something else that lacks memory. Returns whether it had any to give.
    pub fn give_way(&mut self, backend: &mut B, residents: &Residents<B>) -> Result<bool> {
        self.shrink_to(backend, residents, self.shelves.bytes() / 2)
    }

    /// Call it before a segment's memory is freed or swapped.
    pub fn forget(&mut self, backend: &mut B, residents: &Residents<B>, id: SegmentId) -> Result<()> {
        let Some(host) = host_of(residents, id) else { return Ok(()) };
        self.unpoint(backend, residents)?;
        self.wanted.retain(|owner| owner.segment != id);
        self.arriving.retain(|(owner, _)| owner.segment != id);
        for mark in host.marks.iter().map(std::cell::Cell::take) {
            if matches!(mark.standing, Standing::Arriving | Standing::Cached) {
                self.shelves.vacate(mark.slot);
            }
        }
        while let Some(shelf) = self.shelves.coldest(|shelf| shelf.held == 0) {
            self.close(backend, residents, shelf)?;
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
            if mark.standing == Standing::Cached {
                self.stats.hits += 1;
                self.shelves.hit(mark.slot, self.policy.window());
            } else {
                self.stats.misses += 1;
            }
            if self.policy.wants(mark) && self.wanted.len() < BATCH_ROWS_MAX {
                mark.standing = Standing::Wanted;
                self.wanted.push(Owner { segment, place });
            }
            cell.set(mark);
        }
        self.backlog.pop_front_if(|reading| reading.rows.is_empty());
        if self.policy.ends_window(self.shelves.rows())
            && let Some(shelf) = self.shelves.owed(self.policy.window())
        {
            self.close(backend, residents, shelf)?;
        }
        Ok(())
    }

    /// Finds the next wanted row a free slot, or that of a colder row, or else turns it away.
    fn admit_next(&mut self, backend: &mut B, residents: &Residents<B>) -> Result<()> {
        let Some(owner) = self.wanted.pop() else { return Ok(()) };
        let row_bytes = residents.0[&owner.segment].row_bytes;
        let room = self.bytes_max.min(backend.ledger().spare_bytes(0));
        if let Some((shelf, slots)) = self.shelves.next_to_open(row_bytes, room)
            && survivable(backend.open_shelf(shelf, row_bytes, slots))?.is_ok()
        {
            self.shelves.open(shelf, row_bytes, slots, self.policy.window());
        }
        let slot = self.shelves.take_free(row_bytes).or_else(|| self.evict_for(residents, owner, row_bytes));
        let Some(slot) = slot else {
            stand(residents, owner, Standing::Absent, Slot::default());
            return Ok(());
        };
        self.shelves.assign(slot, owner);
        stand(residents, owner, Standing::Arriving, slot);
        self.arriving.push((owner, slot));
        self.arriving_bytes += row_bytes;
        Ok(())
    }

    fn evict_for(&mut self, residents: &Residents<B>, newcomer: Owner, row_bytes: usize) -> Option<Slot> {
        let rivals = (0..RIVALS).filter_map(|_| self.shelves.draw(row_bytes));
        let rivals = rivals.map(|owner| (owner, mark_of(residents, owner).get()));
        let rivals = rivals.filter(|(_, mark)| mark.standing == Standing::Cached);
        let (victim, mark) = rivals.min_by_key(|&(_, mark)| self.policy.heat(mark))?;
        self.policy.displaces(mark_of(residents, newcomer).get(), mark).then(|| {
            stand(residents, victim, Standing::Absent, Slot::default());
            self.evicted.push(victim);
            mark.slot
        })
    }

    fn unpoint(&mut self, backend: &mut B, residents: &Residents<B>) -> Result<()> {
        backend.point(&self.evicted.drain(..).map(|owner| cached(residents, owner, None)).collect::<Vec<_>>())
    }

    fn batch<'a>(&self, residents: &'a Residents<B>) -> Vec<Cached<'a, B>> {
        self.arriving.iter().map(|&(owner, slot)| cached(residents, owner, Some(slot))).collect()
    }

    fn launch(&mut self, backend: &mut B, residents: &Residents<B>) -> Result<()> {
        self.unpoint(backend, residents)?;
        self.policy.start_batch();
        self.arriving_bytes = 0;
        let batch = self.batch(residents);
        if let Some(lane) = self.lanes.next_free().filter(|_| !batch.is_empty()) {
            let event = backend.stock(lane, &batch)?;
            self.lanes.depart(event, ());
        }
        Ok(())
    }

    fn publish(&mut self, backend: &mut B, residents: &Residents<B>) -> Result<()> {
        backend.point(&self.batch(residents))?;
        self.stats.admissions += self.arriving.len() as u64;
        self.arriving.drain(..).for_each(|(owner, slot)| stand(residents, owner, Standing::Cached, slot));
        Ok(())
    }

    fn close(&mut self, backend: &mut B, residents: &Residents<B>, shelf: u16) -> Result<()> {
        self.arriving.retain(|(_, slot)| slot.shelf != shelf);
        for owner in self.shelves.close(shelf) {
            stand(residents, owner, Standing::Absent, Slot::default());
            self.evicted.push(owner);
        }
        self.unpoint(backend, residents)?;
        backend.close_shelf(shelf);
        Ok(())
    }
}
