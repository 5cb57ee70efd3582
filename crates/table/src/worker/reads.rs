//! Runs searches and pools, and hands their results back.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use truenear_device::{Backend, BatchSize, DeviceError, Outcome, RangedSize, Result};

use super::cache::Cache;
use super::first_pass::{FirstPasses, Pass};
use super::job_slots::JobSlots;
use super::residents::{Residents, narrow_codes};
use super::schedule::{Part, Schedule};
use super::{batch, survivable};
use crate::queue::{Costs, Job, Status};
use crate::stats::{FirstPassWork, Work};

/// Two let one batch's copies and replies overlap another's scan. More would only make batches smaller.
const IN_FLIGHT_MAX: usize = 2;

/// An idle device starts on this many of a large request's queries, and scans while the rest are copied.
const HEAD_START_QUERIES: usize = 256;
const HEAD_START_BYTES_MIN: usize = 2 << 20;

/// Products that a slow card makes in float64. At worst a search of multivectors scores every pair of a vector and a row,
/// and one query cannot be divided, so it is given that much longer too.
const PAIR_PRODUCTS_PER_S: u64 = 4 << 30;
/// The speed of a slow bus. A fallback reads the vectors in host memory over it, once for each four queries, so a
/// search of split rows is given that much longer before its device counts as hung.
const FALLBACK_BYTES_PER_S: u64 = 4 << 30;

pub(super) struct Reads<B: Backend> {
    pub schedule: Schedule,
    /// Parts of a batch that failed. They run one by one, so that only those at fault fail.
    retries: VecDeque<Part>,
    pub first_passes: FirstPasses,
    job_slots: JobSlots<B, (Vec<Part>, Option<Pass>)>,
}

impl<B: Backend> Reads<B> {
    pub fn new(backend: &mut B, forces_first_pass: bool) -> Result<Self> {
        let count = if B::ASYNCHRONOUS { IN_FLIGHT_MAX } else { 1 };
        Ok(Self {
            schedule: Schedule::new(Costs::of(backend.info().id)),
            retries: VecDeque::new(),
            first_passes: FirstPasses::new(forces_first_pass),
            job_slots: JobSlots::new(count, || backend.search_slot())?,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.schedule.is_empty()
            && self.retries.is_empty()
            && self.job_slots.is_idle()
            && self.first_passes.is_idle()
    }

    pub fn abandon(&mut self) {
        self.schedule.clear();
        self.retries.clear();
        self.job_slots.abandon();
    }

    /// Starts the next job, if there is one and a job slot for it.
    pub fn launch(
        &mut self,
        backend: &mut B,
        residents: &mut Residents<B>,
        cache: &mut Cache<B>,
        status: &Status,
    ) -> Result<()> {
        let is_running = !self.job_slots.is_idle();
        let wants_head_start = B::ASYNCHRONOUS
            && !is_running
            && self.schedule.next_is_at_least(3 * HEAD_START_QUERIES, HEAD_START_BYTES_MIN);
        let Some(slot) = self.job_slots.next_free() else { return Ok(()) };
        let asked = RefCell::new(&mut *backend);
        // A batch that goes by cells is not divided for a head start, since each part would read most of them.
        let fits = |size: &BatchSize| {
            asked.borrow().fits(size)
                && (!wants_head_start
                    || size.is_probing
                    || size.is_centred
                    || size.queries <= HEAD_START_QUERIES)
        };
        let fits_ranged =
            |size: &RangedSize| asked.borrow_mut().ranged_search().is_some_and(|able| able.fits_ranged(size));
        let scheduled = || {
            let (parts, now) = (self.schedule.next(is_running, fits, fits_ranged)?, Instant::now());
            for part in parts.iter().filter(|part| part.items.start == 0) {
                status.histograms.queue_wait.record_time(now - part.request.arrived);
                part.request.queue_time.set(now - part.request.arrived);
            }
            Some(parts)
        };
        let Some(mut parts) = self.retries.pop_front().map(|part| vec![part]).or_else(scheduled) else {
            return Ok(());
        };
        let Part { request, items, is_ranged, .. } = &parts[0];
        let launched = match &request.job {
            _ if *is_ranged => {
                batch::launch_ranged(backend, residents, slot, &mut parts).map(|event| (event, None))
            }
            Job::Search(..) => batch::launch(backend, residents, &mut self.first_passes, slot, &parts),
            Job::Pool(bags, _) => backend
                .pool(slot, &residents.rows(&request.view), bags, items.clone())
                .map(|event| (event, None)),
        };
        let Part { request, items, .. } = &parts[0];
        match survivable(launched)? {
            Ok((event, pass)) => {
                // A session's client waits for the `done` event, so it is answered once its last batch is queued.
                if request.session.is_some() && items.end == request.len() {
                    request.end(Ok(()));
                }
                let (view, mut longer) = (&request.view, Duration::ZERO);
                if let Job::Pool(bags, _) = &request.job {
                    cache.observe(view, bytemuck::cast_slice(&bags.rows[bags.span(items.clone())]));
                } else if view.has_split_rows() || view.field().multi {
                    let vectors: u64 = parts.iter().map(Part::vector_count).sum();
                    let rows = view.points.as_ref().map_or(0, |points| u64::from(points.rows));
                    longer = Duration::from_secs(
                        vectors * residents.rows(view).host_bytes / FALLBACK_BYTES_PER_S
                            + vectors * rows * u64::from(view.field().dimension) / PAIR_PRODUCTS_PER_S,
                    );
                }
                self.job_slots.start(event, (parts, pass), longer);
            }
            Err(DeviceError::MemoryFull { .. })
                if cache.halve(backend, residents)? || self.first_passes.give_way(backend, residents) =>
            {
                self.retries.extend(parts)
            }
            Err(_) if parts.len() > 1 => self.retries.extend(parts),
            Err(error) => {
                if let DeviceError::MemoryFull { wanted_bytes, .. } = error {
                    backend.ledger().note_shortfall(wanted_bytes);
                }
                request.end(Err(error));
            }
        }
        Ok(())
    }

    pub fn finish(&mut self, backend: &mut B, cache: &mut Cache<B>, status: &Status) -> Result<()> {
        while let Some(((parts, pass), slot, device_time)) = self.job_slots.take_finished(backend)? {
            let size = parts.iter().map(|part| part.items.len()).sum();
            status.pace.record(size, device_time);
            self.schedule.allowance.learn(parts.iter().map(|part| part.cost).sum(), device_time);
            status.histograms.size.record(size as u64);
            status.histograms.device_time.record_time(device_time);
            if let Job::Pool(..) = parts[0].request.job {
                status.stats.lock().pool_time += device_time;
                parts[0].request.add_pooled(backend.pooled(slot), device_time);
                continue;
            }
            if let Some(host) = backend.host_vectors() {
                cache.observe(&parts[0].request.view, &host.take_rescored(slot));
            }
            if let Some(pass) = &pass
                && let Some(counts) = narrow_codes(backend).pass_counts(slot)
            {
                self.first_passes.learn(pass, counts);
            }
            let first_pass = pass.as_ref().map_or(FirstPassWork::Absent, |_| {
                let kept = narrow_codes(backend).kept_rows(slot).filter(|_| parts.len() == 1);
                kept.map_or(FirstPassWork::Uncounted, FirstPassWork::Counted)
            });
            let (mut outcomes, mut hits) = backend.results(slot);
            let work = |outcomes| work(outcomes, device_time, pass.is_some(), parts[0].is_ranged);
            let mut stats = status.stats.lock();
            stats.searches += work(outcomes);
            stats.mirrored_bytes = backend.mirrored_bytes();
            drop(stats);
            for Part { request, items, .. } in parts.iter().filter(|part| part.request.session.is_none()) {
                let Job::Search(search, _) = &request.job else { continue };
                let room = search.queries[items.clone()].iter().map(|query| request.k(query) as usize).sum();
                let (own_outcomes, own_hits);
                (own_outcomes, outcomes) = outcomes.split_at(items.len());
                (own_hits, hits) = hits.split_at(room);
                if items.end == request.len() {
                    status.histograms.latency.record_time(request.arrived.elapsed());
                }
                request.add_found(own_outcomes, own_hits, Work { first_pass, ..work(own_outcomes) });
            }
        }
        Ok(())
    }
}

fn work(outcomes: &[Outcome], device_time: Duration, had_first_pass: bool, is_ranged: bool) -> Work {
    let taking = |route| outcomes.iter().filter(|outcome| outcome.route == route).count() as u64;
    Work {
        device_time,
        batches: 1,
        queries: outcomes.len() as u64,
        rows_rescored: outcomes.iter().map(|outcome| u64::from(outcome.rescored)).sum(),
        direct: taking(Outcome::DIRECT),
        fallbacks: taking(Outcome::FALLBACK),
        probed: taking(Outcome::PROBED),
        narrowed: if had_first_pass { taking(Outcome::SCANNED) } else { 0 },
        ranged: if is_ranged { outcomes.len() as u64 } else { 0 },
        ..Work::default()
    }
}
