//! Lays one batch out on the device, and queues it.

mod cell_plan;
mod cells;
mod first_pass;
mod limits;
mod masks;
mod multi;
mod ranged;
pub(crate) mod rescans;
mod scratch;
pub(crate) mod session;
mod steps;
pub(crate) mod strips;

use truenear_device::{Batch, BatchSize, Hit, Input, Outcome, Plan, Result, Rows};

use self::cell_plan::CellPlan;
use self::first_pass::pack_first_pass;
pub(crate) use self::limits::hits_start;
use self::masks::{MaskAddresses, Masks};
use self::scratch::Scratch;
use self::session::id_column;
use self::steps::{RUN_KEYS, Steps};
use self::strips::Strip;
use crate::Gpu;
use crate::job::Executor;
use crate::job::arguments::ArgumentBuffer;
use crate::job::slot::{Completion, JobSlot, Vectors};
use crate::kernels::params;
use crate::rows::pack_table;
use crate::rows::pool::{pack_pool, run_pool};

/// With vectors in host memory, only from this k on does the whole card fetch every survivor sooner than one block
/// fetches the best.
const RESCORE_ALL_K_MIN: u32 = 256;

/// Fewer queries than this, with a block each, would leave most of the card idle.
const FEW_QUERIES: usize = 24;
/// From this dimension on, every query rescores hundreds of rows. From this k on, a few queries of real embeddings
/// rescore thousands.
const THINNED_DIMENSION_MIN: u32 = 2048;
const THINNED_K_MIN: u32 = 32;

/// Whether the whole card scores what is left of each query's survivors, once its best have raised the threshold.
fn thins(rows: &Rows<Gpu>, size: &BatchSize) -> bool {
    let rescores_many =
        size.field.dimension >= THINNED_DIMENSION_MIN || (size.cells > 0 && size.k_max >= THINNED_K_MIN);
    rescores_many && size.queries >= FEW_QUERIES && rows.host_bytes == 0
}

/// Makes room for a batch's outcomes and hits.
fn fit_output(executor: &Executor, slot: &mut JobSlot, size: &BatchSize) -> Result<()> {
    slot.output_split = size.queries * size_of::<Outcome>();
    slot.output_end = hits_start(size.queries) + size.hits * size_of::<Hit>();
    executor.heap.fit_pinned(&mut slot.output, slot.output_end)
}

impl Gpu {
    pub(crate) fn queue_search(
        &mut self,
        slot: &mut JobSlot,
        rows: &Rows<Self>,
        batch: &Batch,
    ) -> Result<Completion> {
        let plan = Plan::new(&batch.size, &self.executor.tuning);
        let cell_plan = CellPlan::new(self, batch, &plan);
        let (executor, size) = (&mut self.executor, &batch.size);
        assert!(
            cell_plan.is_none_or(|plan| plan.search.cells.count() == size.cells),
            "a batch is sized for its cells"
        );
        let load =
            |plan: CellPlan| self.centroids.load(executor, &plan.search.cells.centroids, Some(batch.centre));
        let centroids = cell_plan.map(load).transpose()?;
        let first_pass = cell_plan.map_or(batch.first_pass, |plan| plan.first_pass);
        let reads_cells = cell_plan.is_some_and(|plan| plan.reads_cells);
        let session = batch.session.as_ref().map(|part| (&self.sessions[&part.id], part));
        let vectors = match session {
            Some((session, part)) => session.take_queries(executor, slot, part),
            None => {
                slot.stage_queries(rows.field.dimension, &batch.vectors, &self.query_copies, &executor.stream)
            }
        }?;
        let (scratch, masks) = (Scratch::new(size, &plan), Masks::new(&batch.masks)?);

        // Take all the memory first, so that no address changes once it is packed.
        executor.begin_job(scratch.total_bytes)?;
        let weights = first_pass.map(|pass| &pass.axes.weights);
        let optional = || cell_plan.iter().flat_map(CellPlan::words).chain(id_column(batch)).chain(weights);
        let common = || optional().chain([batch.live, &batch.centre.components]);
        masks.words().chain(common()).try_for_each(|words| executor.reserve(words))?;
        fit_output(executor, slot, size)?;
        let strips = self.strips.as_ref().filter(|_| !reads_cells);
        let strip = strips.and_then(|strips| strips.strip_for(executor, size, &scratch));
        let spare = scratch.total_bytes + strip.as_ref().map_or(0, Strip::bytes);
        // rocBLAS and a scan of cells read each query's code as one run.
        let query_tile =
            if strip.is_some() || reads_cells { 1 } else { executor.kernels.scanner_of(size).query_tile };
        let layout =
            Layout { rows, batch, plan, scratch, vectors, query_tile, output: slot.output.address() };

        executor.stream.record(&slot.events.start)?;
        let ((mut search, pool, mask_addresses), first_pass, cells) = loop {
            let packed = slot.arguments.send(&executor.heap, &executor.stream, |arguments| {
                let first_pass = first_pass
                    .map(|pass| pack_first_pass(executor, arguments, rows, (&plan, &scratch, spare), pass));
                let common = layout.pack(executor, arguments, &masks);
                let cells = cell_plan
                    .zip(centroids)
                    .map(|(plan, centroids)| plan.pack(executor, arguments, size, &scratch, centroids));
                (common, first_pass, cells)
            });
            if !executor.mirrors.evicts_for(&packed) {
                break packed?;
            }
        };
        run_pool(executor, &pool)?;
        masks.build(executor, &mask_addresses, false)?;
        common().try_for_each(|words| executor.sync(words))?;
        if let Some((session, part)) = session {
            session.before_search(executor, part, batch, &mask_addresses, &mut search)?;
        }

        search.pass_counts = first_pass.map_or(0, |_| slot.pass_counts.address());
        slot.has_pass_counts = first_pass.is_some() && !reads_cells;
        // Seeds are poor where a filter shuns a query's neighbours, or where rows are spread too evenly for a first pass.
        let samples = cells.is_none() || (!reads_cells && (size.masks > 0 || first_pass.is_none()));
        let is_due = self.rescans.get_mut().is_due(slot.table.insert(batch.live.lineage()), size.queries);
        // rocBLAS would multiply again even if no query needed it.
        let (rescans, is_split) = (is_due && strip.is_none(), rows.host_bytes > 0);
        let steps = Steps {
            executor,
            search,
            k_max: size.k_max,
            rescans,
            strip,
            samples,
            cells,
            thins: thins(rows, size),
            first_pass,
            is_split,
        };
        slot.samples_pass_counts = first_pass.is_some_and(|job| steps.is_by_levels(&job));
        slot.replay.run(&executor.stream, || steps.search())?;
        if let Some((session, part)) = session {
            session.after_search(executor, part, batch, slot, &search)?;
        }
        if is_split {
            self.row_cache.report_rescored(executor, slot, &search)?;
        }
        executor.stream.record(&slot.events.stop)?;
        Ok(Completion { events: slot.events.clone(), is_timed: true, has_finish_event: false })
    }
}

/// Where a batch's input, scratch space and output are.
struct Layout<'a> {
    rows: &'a Rows<'a, Gpu>,
    batch: &'a Batch<'a>,
    plan: Plan,
    scratch: Scratch,
    vectors: Vectors,
    query_tile: u32,
    output: u64,
}

impl Layout<'_> {
    /// Fills the argument buffer, and returns the arguments of the search, of its bags' pool and of its masks.
    fn pack(
        &self,
        executor: &Executor,
        arguments: &mut ArgumentBuffer,
        masks: &Masks,
    ) -> (params::Search, params::Pool, MaskAddresses) {
        let Self { rows, batch, plan, scratch, .. } = self;
        let (base, table) = (executor.workspace.address(), pack_table(arguments, rows));
        let pool = pack_pool(arguments, table, &batch.bags, 0..batch.bags.ends.len(), base + scratch.pooled);
        let masks = masks.pack(arguments, table, executor, base + scratch.masks, scratch.mask_bytes);
        let live = (executor.address(batch.live), arguments.put(&[batch.live_count]));
        let pooled = Vectors { address: pool.out, stride_bytes: 4 * u64::from(rows.field.dimension) };
        let mut hits = 0;
        let specs = batch.queries.iter().map(|spec| {
            let vector = match spec.input {
                Input::Vector(index) => self.vectors.row(index),
                Input::Bag(index) => pooled.row(index),
            };
            let (allowed, allowed_count) =
                spec.mask.map_or(live, |mask| (masks.allowed(mask), masks.allowed_count(mask)));
            let (k, first_hit) = (spec.k, hits);
            hits += k;
            params::QuerySpec {
                vector,
                allowed,
                allowed_count,
                k,
                sample_rank: plan.sample.rank(k),
                floor: spec.floor,
                first_hit,
            }
        });
        let (size, sample) = (&batch.size, plan.sample);
        let is_few = size.queries < FEW_QUERIES && (size.k_max >= RESCORE_ALL_K_MIN || rows.host_bytes == 0);
        let rescores_all = is_few || thins(rows, size);
        let search = params::Search {
            table,
            centre: executor.centre(batch.centre),
            specs: arguments.put(&specs.collect::<Vec<_>>()),
            signals: arguments.signals(),
            outcomes: self.output,
            hits: self.output + hits_start(size.queries) as u64,
            pass_counts: 0,
            values: base + scratch.values,
            codes: base + scratch.codes,
            prepared: base + scratch.prepared,
            states: base + scratch.states,
            fallbacks: base + scratch.fallbacks,
            sample: base + scratch.sample,
            survivors: base + scratch.survivors,
            scored: base + scratch.scored,
            spill: params::Spill::default(),
            first_tile: 0,
            stored_bytes: table.shape.code_bytes,
            queries: size.queries as u32,
            query_tile: self.query_tile,
            capacity: plan.capacity,
            survivors_max: plan.survivors_max,
            direct_max: plan.direct_max,
            sample_stride: sample.stride,
            sample_tiles: sample.tiles,
            sample_width: sample.width,
            sample_thinning: sample.thinning,
            sample_groups: sample.groups,
            sample_margin: sample.margin,
            rescores_all: rescores_all.into(),
            fallback_slices: plan.finest_slices(size),
            sorts_long: (size.k_max > RUN_KEYS).into(),
        };
        (search, pool, masks)
    }
}
