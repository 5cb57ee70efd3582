//! The memory and events of sessions, and the steps that a search from one adds before and after the usual.

use truenear_core::Words;
use truenear_device::{
    BATCH_QUERIES_MAX, Batch, Exported, Hit, IdMap, Outcome, POOLED_BYTES_MAX, Purpose, Result, SessionBatch,
    SessionError, SessionId, SessionLayout, SessionShape, Sessions, TILE_ROWS,
};

use super::masks::MaskAddresses;
use crate::Gpu;
use crate::driver::buffer::DeviceBuffer;
use crate::driver::ipc::{Ipc, refusal};
use crate::driver::{Event, Function, Launch};
use crate::job::Executor;
use crate::job::slot::{JobSlot, Vectors};
use crate::kernels::params;

const SESSIONS_MAX: usize = 64;
/// Sessions may hold one part in this many of the budget, which rows always leave free.
const BUDGET_PARTS: u64 = 32;
const OUTCOMES_BYTES: usize = BATCH_QUERIES_MAX * size_of::<Outcome>();

pub(crate) struct OpenSession {
    shape: SessionShape,
    layout: SessionLayout,
    shared: DeviceBuffer,
    /// One batch's outcomes and then its hits, out of the client's reach.
    private: DeviceBuffer,
    ready: Event,
    done: Event,
    ipc: Ipc,
    exclude_ids: Function,
    write_results: Function,
}

impl Sessions for Gpu {
    fn open(&mut self, id: SessionId, shape: SessionShape) -> Result<Exported> {
        let (ipc, layout, device) = (Ipc::new(&self.executor.heap.context)?, shape.layout(), self.info.id);
        if self.sessions.len() >= SESSIONS_MAX {
            return Err(SessionError::TooMany { device, sessions_max: SESSIONS_MAX }.into());
        }
        let hits = (shape.queries_max as usize).min(BATCH_QUERIES_MAX) * (shape.k_max as usize + 1);
        let private_bytes = OUTCOMES_BYTES + (hits * size_of::<Hit>()).min(POOLED_BYTES_MAX);
        let wanted_bytes = layout.total_bytes + private_bytes as u64;
        let used_bytes = self.sessions.values().map(|it| (it.shared.len() + it.private.len()) as u64).sum();
        let limit_bytes = self.executor.heap.ledger.usage().budget_bytes / BUDGET_PARTS;
        if used_bytes + wanted_bytes > limit_bytes {
            return Err(SessionError::NoRoom { device, wanted_bytes, used_bytes, limit_bytes }.into());
        }
        self.executor.mirrors.begin_job();
        let mut allocate = |bytes| self.executor.allocate(bytes, Purpose::Search);
        let (shared, private) = (allocate(layout.total_bytes as usize)?, allocate(private_bytes)?);
        let ((ready, ready_handle), (done, done_handle)) = (ipc.event()?, ipc.event()?);
        let memory = ipc.share(&shared, &self.uploads)?;
        let exported = Exported { memory, ready: ready_handle, done: done_handle, layout: layout.clone() };
        let (exclude_ids, write_results) = (
            self.executor.kernels.find(c"exclude_ids")?,
            self.executor.kernels.find(c"write_session_results")?,
        );
        self.sessions.insert(
            id,
            OpenSession { shape, layout, shared, private, ready, done, ipc, exclude_ids, write_results },
        );
        Ok(exported)
    }

    fn close(&mut self, id: SessionId) {
        self.sessions.remove(&id);
    }

    fn is_ready(&self, id: SessionId) -> Result<bool> {
        self.sessions[&id].ready.is_done().map_err(refusal)
    }

    fn read_queries(&self, id: SessionId, queries: &[usize]) -> Result<Vec<f32>> {
        let OpenSession { shape, layout, shared, .. } = &self.sessions[&id];
        let mut values = vec![0.0f32; queries.len() * shape.dimension as usize];
        for (row, &query) in values.chunks_mut(shape.dimension as usize).zip(queries) {
            let (start, waiting) =
                (layout.queries.start as usize + query * size_of_val(row), &self.row_cache);
            shared.read(start, bytemuck::cast_slice_mut(row), (&waiting.transfers, &waiting.transferred))?;
        }
        Ok(values)
    }
}

/// The column of ids that a batch's last step reads.
pub(crate) fn id_column<'a>(batch: &Batch<'a>) -> Option<&'a Words> {
    match batch.session.as_ref()?.ids {
        IdMap::Offset(_) => None,
        IdMap::Wide(column) => Some(column),
    }
}

impl OpenSession {
    /// Copies the queries, so that no kernel sees one change after it was validated.
    pub fn take_queries(
        &self,
        executor: &Executor,
        slot: &JobSlot,
        session: &SessionBatch,
    ) -> Result<Vectors> {
        let Self { shape, layout, shared, ipc, .. } = self;
        let row_bytes = 4 * shape.dimension as usize;
        let at = layout.queries.start as usize + session.part.start * row_bytes;
        ipc.copy(&slot.vectors.device, shared, at, session.part.len() * row_bytes, &executor.stream)?;
        Ok(Vectors { address: slot.vectors.device.address(), stride_bytes: row_bytes as u64 })
    }

    /// Takes the bitmap's ids out of the batch's one mask, and redirects the hits to device memory.
    pub fn before_search(
        &self,
        executor: &Executor,
        session: &SessionBatch,
        batch: &Batch,
        masks: &MaskAddresses,
        search: &mut params::Search,
    ) -> Result<()> {
        let hit_bytes = batch.queries.len() * batch.queries[0].k as usize * size_of::<Hit>();
        assert!(
            OUTCOMES_BYTES + hit_bytes <= self.private.len(),
            "a session has room for any of its batches"
        );
        (search.outcomes, search.hits) =
            (self.private.address(), self.private.address() + OUTCOMES_BYTES as u64);
        if !session.has_bitmap {
            return Ok(());
        }
        let job = params::ExcludeIds {
            table: search.table,
            ids: id_map(executor, session),
            bitmap: self.shared.address() + self.layout.exclusion.start,
            bits: self.shape.exclusion_ids,
            allowed: masks.allowed(0),
            allowed_count: masks.allowed_count(0),
        };
        // SAFETY: a session with a bitmap always has a mask, which covers every tile. Allowed rows are live, so
        // the mirror holds their ids, and the bitmap is read only below its length.
        unsafe {
            executor.stream.launch(self.exclude_ids, Launch::new([job.table.tiles, 1], TILE_ROWS), &job)
        }
    }

    /// Writes a batch's results to the shared buffer. After a search's last batch, it signals the client.
    pub fn after_search(
        &self,
        executor: &Executor,
        session: &SessionBatch,
        batch: &Batch,
        slot: &JobSlot,
        search: &params::Search,
    ) -> Result<()> {
        let [out_ids, out_scores, out_counts, out_statuses] = self
            .layout
            .results_of(session.part.start, session.count, session.k)
            .map(|at| self.shared.address() + at);
        let job = params::SessionResults {
            ids: id_map(executor, session),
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
        unsafe { executor.stream.launch(self.write_results, launch, &job) }?;
        if session.part.end == session.count {
            executor.stream.record(&self.done).map_err(refusal)
        } else {
            Ok(())
        }
    }
}

fn id_map(executor: &Executor, session: &SessionBatch) -> params::IdMap {
    match session.ids {
        IdMap::Offset(offset) => params::IdMap { column: 0, offset: *offset },
        IdMap::Wide(column) => params::IdMap { column: executor.address(column), offset: 0 },
    }
}
