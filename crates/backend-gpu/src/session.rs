//! The memory and events of sessions, and the steps that a search from one adds before and after the usual.

use hashbrown::HashMap;
use truenear_core::Words;
use truenear_device::{
    BATCH_QUERIES_MAX, Batch, Exported, Hit, IdMap, Outcome, POOLED_BYTES_MAX, Purpose, Result, SessionBatch,
    SessionError, SessionId, SessionLayout, SessionShape, Sessions, TILE_ROWS,
};

use super::buffer::DeviceBuffer;
use super::driver::{Event, Function, Launch};
use super::ipc::{Ipc, refusal};
use super::job_slot::JobSlot;
use super::masks::Placed;
use super::{Gpu, Vectors, params};

const SESSIONS_MAX: usize = 64;
/// Sessions may hold one part in this many of the budget, which rows always leave free.
const BUDGET_PARTS: u64 = 32;
const OUTCOMES_BYTES: usize = BATCH_QUERIES_MAX * size_of::<Outcome>();

pub(super) type OpenSessions = HashMap<SessionId, Open>;

pub(super) struct Open {
    shape: SessionShape,
    layout: SessionLayout,
    shared: DeviceBuffer,
    /// One batch's outcomes and then its hits, out of the client's reach.
    private: DeviceBuffer,
    ready: Event,
    done: Event,
    ipc: Ipc,
    exclude_ids: Function,
    deliver: Function,
}

impl Sessions for Gpu {
    fn open(&mut self, id: SessionId, shape: SessionShape) -> Result<Exported> {
        let (ipc, layout, device) = (Ipc::new(&self.heap.context)?, shape.layout(), self.info.id);
        if self.sessions.len() >= SESSIONS_MAX {
            return Err(SessionError::TooMany { device, sessions_max: SESSIONS_MAX }.into());
        }
        let hits = (shape.queries_max as usize).min(BATCH_QUERIES_MAX) * (shape.k_max as usize + 1);
        let private_bytes = OUTCOMES_BYTES + (hits * size_of::<Hit>()).min(POOLED_BYTES_MAX);
        let wanted_bytes = layout.total_bytes + private_bytes as u64;
        let used_bytes =
            self.sessions.values().map(|open| (open.shared.len() + open.private.len()) as u64).sum();
        let limit_bytes = self.heap.ledger.usage().budget_bytes / BUDGET_PARTS;
        if used_bytes + wanted_bytes > limit_bytes {
            return Err(SessionError::NoRoom { device, wanted_bytes, used_bytes, limit_bytes }.into());
        }
        self.mirrors.begin_job();
        let mut allocate = |bytes| self.mirrors.evicting(|| self.heap.device(bytes, Purpose::Search));
        let (shared, private) = (allocate(layout.total_bytes as usize)?, allocate(private_bytes)?);
        let ((ready, ready_handle), (done, done_handle)) = (ipc.event()?, ipc.event()?);
        let memory = ipc.share(&shared, &self.uploads)?;
        let exported = Exported { memory, ready: ready_handle, done: done_handle, layout: layout.clone() };
        let (exclude_ids, deliver) = (self.kernels.find(c"exclude_ids")?, self.kernels.find(c"deliver")?);
        self.sessions
            .insert(id, Open { shape, layout, shared, private, ready, done, ipc, exclude_ids, deliver });
        Ok(exported)
    }

    fn close(&mut self, id: SessionId) {
        self.sessions.remove(&id);
    }

    fn is_ready(&self, id: SessionId) -> Result<bool> {
        self.sessions[&id].ready.is_done().map_err(refusal)
    }
}

/// The column of ids that a batch's last step reads.
pub(super) fn id_column<'a>(batch: &Batch<'a>) -> Option<&'a Words> {
    match batch.session.as_ref()?.ids {
        IdMap::Offset(_) => None,
        IdMap::Wide(column) => Some(column),
    }
}

impl Gpu {
    /// Copies the queries, so that no kernel sees one change after it was validated.
    pub(super) fn take_queries(&self, slot: &JobSlot, session: &SessionBatch) -> Result<Vectors> {
        let Open { shape, layout, shared, ipc, .. } = &self.sessions[&session.id];
        let row_bytes = 4 * shape.dimension as usize;
        let at = layout.queries.start as usize + session.part.start * row_bytes;
        ipc.copy(&slot.vectors.device, shared, at, session.part.len() * row_bytes, &self.compute)?;
        Ok(Vectors { address: slot.vectors.device.address(), stride_bytes: row_bytes as u64 })
    }

    /// For a batch from a session: takes the bitmap's ids out of its one mask, and keeps its hits on the device.
    pub(super) fn enter_session(
        &self,
        batch: &Batch,
        masks: &Placed,
        search: &mut params::Search,
    ) -> Result<()> {
        let Some(session) = &batch.session else { return Ok(()) };
        let open = &self.sessions[&session.id];
        let hit_bytes = batch.queries.len() * batch.queries[0].k as usize * size_of::<Hit>();
        assert!(
            OUTCOMES_BYTES + hit_bytes <= open.private.len(),
            "a session has room for any of its batches"
        );
        (search.outcomes, search.hits) =
            (open.private.address(), open.private.address() + OUTCOMES_BYTES as u64);
        if !session.has_bitmap {
            return Ok(());
        }
        let job = params::ExcludeIds {
            table: search.table,
            ids: self.id_map(session),
            bitmap: open.shared.address() + open.layout.exclusion.start,
            bits: open.shape.exclusion_ids,
            open: masks.open(0),
            open_count: masks.open_count(0),
        };
        // SAFETY: a session with a bitmap always has a mask, which covers every tile. Open rows are live, so
        // the mirror holds their ids, and the bitmap is read only below its length.
        unsafe { self.compute.launch(open.exclude_ids, Launch::new([job.table.tiles, 1], TILE_ROWS), &job) }
    }

    /// For a batch from a session: writes its results to the shared buffer, and after the last says so.
    pub(super) fn leave_session(&self, batch: &Batch, slot: &JobSlot, search: &params::Search) -> Result<()> {
        let Some(session) = &batch.session else { return Ok(()) };
        let open = &self.sessions[&session.id];
        let [out_ids, out_scores, out_counts, out_statuses] = open
            .layout
            .results_of(session.part.start, session.count, session.k)
            .map(|at| open.shared.address() + at);
        let job = params::Deliver {
            ids: self.id_map(session),
            outcomes: search.outcomes,
            hits: search.hits,
            reported: slot.output.address(),
            out_ids,
            out_scores,
            out_counts,
            out_statuses,
            ranked: batch.queries[0].k,
            offset: session.offset,
            k: session.k,
            unused: 0,
        };
        let threads = session.k.next_multiple_of(32).min(256);
        let launch = Launch::new([session.k.div_ceil(threads), search.queries], threads);
        // SAFETY: the session checked that its results have room for this many queries and this k, the job slot's
        // output holds the batch's outcomes, and the mirror holds the id of every hit.
        unsafe { self.compute.launch(open.deliver, launch, &job) }?;
        if session.part.end == session.count {
            self.compute.record(&open.done).map_err(refusal)
        } else {
            Ok(())
        }
    }

    fn id_map(&self, session: &SessionBatch) -> params::IdMap {
        match session.ids {
            IdMap::Offset(offset) => params::IdMap { column: 0, offset: *offset },
            IdMap::Wide(column) => params::IdMap { column: self.mirrors.address(column), offset: 0 },
        }
    }
}
