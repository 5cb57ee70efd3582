//! Keeps the narrow codes of tables that have axes, and decides which batches start from them.

mod widths;

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use truenear_device::{Axes, Backend, BatchSize, FIRST_PASS_K_MAX, PassCounts, Result, code_bytes};

use self::widths::{Load, Widths};
use super::residents::{Residents, narrow_codes};
use super::survivable;
use crate::queue::{RowSet, SegmentId};

/// A batch waits while up to this many bytes of full codes are projected, on the CPU and on a card. Any more are left to
/// the background.
const WAITED_BYTES_MAX: [usize; 2] = [1 << 20, 32 << 20];
/// After projecting a segment, the background leaves searches as long as that took, and at least this long. A card is
/// still at work on the segment meanwhile.
const PROJECTION_PAUSE: Duration = Duration::from_millis(2);
/// After memory has run short, no narrow codes are made for this long.
const SHORTAGE_TIME: Duration = Duration::from_secs(10);

/// Batches share a choice of width if they have the same axes and about as many queries and as great a k, and if both
/// or neither probe.
type Class = (usize, u32, u32, bool);

/// The first pass of one batch.
pub(super) struct Pass {
    pub axes: Arc<Axes>,
    pub width: u32,
    class: Class,
    load: Load,
}

pub(super) struct FirstPasses {
    is_forced: bool,
    forced_batches: usize,
    /// Holding the axes weakly keeps their address from being used again.
    widths: HashMap<Class, (Weak<Axes>, Widths)>,
    pending: VecDeque<(SegmentId, Weak<Axes>)>,
    next_projection: Instant,
    shortage_ends: Instant,
}

impl FirstPasses {
    pub fn new(is_forced: bool) -> Self {
        let (widths, pending, now) = (HashMap::new(), VecDeque::new(), Instant::now());
        Self { is_forced, forced_batches: 0, widths, pending, next_projection: now, shortage_ends: now }
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    /// `None` if the batch should scan the full codes. Those must be current.
    pub fn choose<B: Backend>(
        &mut self,
        backend: &mut B,
        residents: &mut Residents<B>,
        view: &RowSet,
        size: &BatchSize,
    ) -> Result<Option<Pass>> {
        let suits = size.k_max <= FIRST_PASS_K_MAX && !size.is_centred && view.live_rows() > 0;
        let Some(axes) = view.table.axes.get().filter(|_| suits) else { return Ok(None) };
        let Some(lacking) = self.lacking(backend, residents, view, &axes) else { return Ok(None) };
        let rows: usize = lacking.iter().map(|id| residents.0[id].unprojected(&axes).len()).sum();
        if rows * code_bytes(&size.field) > WAITED_BYTES_MAX[usize::from(B::ASYNCHRONOUS)] && !self.is_forced
        {
            self.defer(lacking, &axes);
            return Ok(None);
        }
        for id in lacking {
            if !self.project(backend, residents, id, &axes)? {
                return Ok(None);
            }
        }
        let costs = narrow_codes(backend).pass_costs(size);
        let (queries, load) = (size.queries as u32, Load::new(size, costs));
        let class = (
            Arc::as_ptr(&axes).addr(),
            (2 * queries - 1).ilog2().div_ceil(2),
            size.k_max.max(1).ilog(4),
            costs.read_share < 1.0,
        );
        let width = if self.is_forced {
            self.forced_batches += 1;
            let widths = Axes::widths_from(costs.least_width, axes.width);
            widths.clone().nth(self.forced_batches % widths.count())
        } else {
            let new = || (Arc::downgrade(&axes), Widths::new(axes.width, &load));
            self.widths.entry(class).or_insert_with(new).1.next(&load)
        };
        Ok(width.map(|width| Pass { axes, width, class, load }))
    }

    pub fn learn(&mut self, pass: &Pass, counts: PassCounts) {
        if let Some((_, widths)) = self.widths.get_mut(&pass.class) {
            widths.learn(pass.width, &pass.load, counts);
        }
    }

    /// Has the background make the narrow codes that a view lacks.
    pub fn prepare<B: Backend>(&mut self, backend: &B, residents: &Residents<B>, view: &RowSet) {
        if let Some(axes) = view.table.axes.get().filter(|_| !view.is_centred())
            && let Some(lacking) = self.lacking(backend, residents, view, &axes)
        {
            self.defer(lacking, &axes);
        }
    }

    /// Projects the next pending segment, if it is time to.
    pub fn turn<B: Backend>(&mut self, backend: &mut B, residents: &mut Residents<B>) -> Result<()> {
        if let Some((id, axes)) = self.pending.pop_front_if(|_| Instant::now() >= self.next_projection)
            && let Some(axes) = axes.upgrade().filter(|_| residents.0.contains_key(&id))
        {
            let start = Instant::now();
            self.project(backend, residents, id, &axes)?;
            self.next_projection = Instant::now() + start.elapsed().max(PROJECTION_PAUSE);
        }
        Ok(())
    }

    /// Frees the narrow codes of axes that are gone, and all of them if rows will soon need the memory.
    pub fn trim<B: Backend>(&mut self, backend: &mut B, residents: &mut Residents<B>) {
        self.widths.retain(|_, (axes, _)| axes.strong_count() > 0);
        residents.free_narrow(backend, |axes| axes.strong_count() == 0);
        if residents.narrow_bytes() > backend.ledger().spare_bytes(0) / 4 * 3 {
            self.give_way(backend, residents);
        }
    }

    /// Frees all narrow codes, for something else that lacks memory. Returns whether there were any.
    pub fn give_way<B: Backend>(&mut self, backend: &mut B, residents: &mut Residents<B>) -> bool {
        let had_any = residents.narrow_bytes() > 0;
        if had_any {
            self.note_shortage();
            residents.free_narrow(backend, |_| true);
        }
        had_any
    }

    fn note_shortage(&mut self) {
        self.pending.clear();
        self.shortage_ends = Instant::now() + SHORTAGE_TIME;
    }

    /// The segments of a view that lack narrow codes, or `None` if there is no room for those. All the narrow codes on
    /// a device may take half of the memory that rows could still have.
    fn lacking<B: Backend>(
        &self,
        backend: &B,
        residents: &Residents<B>,
        view: &RowSet,
        axes: &Arc<Axes>,
    ) -> Option<Vec<SegmentId>> {
        let ids = view.segments.iter().map(|segment| segment.memory.id);
        let lacking: Vec<_> = ids.filter(|id| !residents.0[id].unprojected(axes).is_empty()).collect();
        let added_bytes: u64 = lacking.iter().map(|id| residents.0[id].narrow_growth(axes)).sum();
        let has_room = || {
            Instant::now() >= self.shortage_ends
                && residents.narrow_bytes() + added_bytes <= backend.ledger().spare_bytes(0) / 2
        };
        (added_bytes == 0 || has_room()).then_some(lacking)
    }

    /// The background takes one view at a time, so that the memory which it was promised is still there.
    fn defer(&mut self, lacking: Vec<SegmentId>, axes: &Arc<Axes>) {
        if self.pending.is_empty() {
            self.pending.extend(lacking.into_iter().map(|id| (id, Arc::downgrade(axes))));
        }
    }

    /// Returns whether there was memory for it.
    fn project<B: Backend>(
        &mut self,
        backend: &mut B,
        residents: &mut Residents<B>,
        id: SegmentId,
        axes: &Arc<Axes>,
    ) -> Result<bool> {
        Ok(survivable(residents.get(id).project(backend, axes))?
            .inspect_err(|_| self.note_shortage())
            .is_ok())
    }
}
