//! Lays one batch out on the device, and queues it.

use std::ops::Range;

use truenear_device::{Bags, Batch, Hit, Input, Outcome, Plan, Result, Rows};

use super::driver::Launch;
use super::ivf::{PackedProbes, ProbePlan};
use super::job_slot::{Completion, JobSlot};
use super::masks::{Masks, Placed};
use super::parcel::Parcel;
use super::scratch::Scratch;
use super::session::id_column;
use super::sketches::Sketched;
use super::steps::{RUN_KEYS, Steps};
use super::{Gpu, Vectors, params, tiers};

/// What was packed for a batch.
struct Packed {
    table: params::Table,
    pool: params::Pool,
    masks: Placed,
    probes: Option<Result<PackedProbes>>,
    asks: u64,
    sketches: u64,
}

impl Gpu {
    pub(super) fn queue_search(
        &mut self,
        slot: &mut JobSlot,
        rows: &Rows<Self>,
        batch: &Batch,
        vectors: Vectors,
    ) -> Result<Completion> {
        let size = batch.size;
        let probing = self.plan_probing(batch, &size);
        let plan = probing.as_ref().map_or_else(|| Plan::new(&size, &self.tuning), |probing| probing.plan);
        let scratch = Scratch::new(&size, &plan);
        let masks = Masks::new(&batch.masks)?;

        self.mirrors.begin_job();
        self.mirrors.evicting(|| self.heap.fit_device(&mut self.workspace, scratch.total_bytes))?;
        let optional = || probing.iter().flat_map(ProbePlan::words).chain(id_column(batch));
        let common = || optional().chain([batch.live, &batch.centre.components]);
        let mut read = masks.words().chain(common());
        read.try_for_each(|words| self.mirrors.reserve(&self.heap, words))?;
        slot.output_split = size.queries * size_of::<Outcome>();
        let hits_start = slot.output_split.next_multiple_of(size_of::<Hit>());
        slot.output_end = hits_start + size.hits * size_of::<Hit>();
        self.heap.fit_pinned(&mut slot.output, slot.output_end)?;

        let sketched =
            if probing.is_some() { None } else { self.sketch(&mut slot.report, rows, batch, &size)? };

        self.compute.record(&slot.marks.start)?;
        let packed = loop {
            let pack = |parcel: &mut Parcel| Packed {
                sketches: sketched.as_ref().map_or(0, |sketched| parcel.put(&sketched.segments)),
                ..self.pack(parcel, rows, (batch, vectors), &masks, (&plan, &scratch), probing.as_ref())
            };
            let packed = slot.parcel.send(&self.heap, &self.compute, pack);
            if !self.mirrors.evicts_for(&packed) {
                break packed?;
            }
        };
        self.run_pool(&packed.pool)?;
        self.build_masks(&masks, &packed.masks)?;
        common().try_for_each(|words| self.mirrors.sync(words, &self.ring, &self.compute))?;

        let (base, sample) = (self.workspace.address(), plan.sample);
        let slab = self.slab_for(&size, &scratch);
        let is_rescanning =
            self.rescans.borrow_mut().is_due(slot.table.insert(batch.live.lineage()), size.queries);
        let mut search = params::Search {
            table: packed.table,
            centre: self.centre(batch.centre),
            asks: packed.asks,
            signals: slot.parcel.signals(),
            outcomes: slot.output.address(),
            hits: slot.output.address() + hits_start as u64,
            values: base + scratch.values,
            codes: base + scratch.codes,
            probes: base + scratch.probes,
            tallies: base + scratch.tallies,
            fallbacks: base + scratch.fallbacks,
            sample: base + scratch.sample,
            survivors: base + scratch.survivors,
            scored: base + scratch.scored,
            queries: size.queries as u32,
            query_tile: if slab.is_some() { 1 } else { self.kernels.scanner_of(&size).query_tile },
            capacity: plan.capacity,
            survivors_max: plan.survivors_max,
            direct_max: plan.direct_max,
            sample_stride: sample.stride,
            sample_tiles: sample.tiles,
            sample_width: sample.width,
            sample_thinning: sample.thinning,
            sample_groups: sample.groups,
            sample_doubt: sample.doubt,
            rescores_widely: tiers::rescores_widely(rows, &size).into(),
            fallback_slices: plan.finest_slices(&size),
            sorts_long: (size.k_max > RUN_KEYS).into(),
        };
        self.enter_session(batch, &packed.masks, &mut search)?;
        let sketched = sketched.map(|Sketched { report_stride, .. }| params::SketchScan {
            search,
            sketches: packed.sketches,
            report: slot.report.address(),
            report_stride,
            unused: 0,
        });
        // rocBLAS would multiply again even if no query needed it.
        let rescans = is_rescanning && slab.is_none();
        let steps = Steps { k_max: size.k_max, rescans, slab, sketched, is_split: rows.host_bytes > 0 };
        slot.replay.run(&self.compute, || match packed.probes {
            Some(probes) => self.run_probing(&probes?.with(search), &steps),
            None => self.run_steps(&search, &steps),
        })?;
        self.leave_session(batch, slot, &search)?;
        if steps.is_split {
            self.trace(slot, &search)?;
        }
        self.compute.record(&slot.marks.stop)?;
        Ok(Completion { marks: slot.marks.clone(), is_timed: true, is_delivered: false })
    }

    fn pack(
        &self,
        parcel: &mut Parcel,
        rows: &Rows<Self>,
        (batch, vectors): (&Batch, Vectors),
        masks: &Masks,
        (plan, scratch): (&Plan, &Scratch),
        probing: Option<&ProbePlan>,
    ) -> Packed {
        let base = self.workspace.address();
        let table = pack_table(parcel, rows);
        let pool = pack_pool(parcel, table, &batch.bags, 0..batch.bags.ends.len(), base + scratch.pooled);
        let placed = masks.pack(parcel, table, &self.mirrors, base + scratch.masks, scratch.mask_bytes);
        let live = (self.mirrors.address(batch.live), parcel.put(&[batch.live_count]));
        let pooled = Vectors { address: pool.out, stride_bytes: 4 * u64::from(rows.field.dimension) };
        let mut hits = 0;
        let asks = batch.queries.iter().map(|ask| {
            let vector = match ask.input {
                Input::Vector(index) => vectors.row(index),
                Input::Bag(index) => pooled.row(index),
            };
            let (open, open_count) =
                ask.mask.map_or(live, |mask| (placed.open(mask), placed.open_count(mask)));
            let (k, first_hit) = (ask.k, hits);
            hits += k;
            params::Ask {
                vector,
                open,
                open_count,
                k,
                sample_rank: plan.sample.rank(k),
                floor: ask.floor,
                first_hit,
            }
        });
        let asks = parcel.put(&asks.collect::<Vec<_>>());
        let probes = probing.map(|probing| self.pack_probes(parcel, &rows.field, (probing, scratch)));
        Packed { table, pool, probes, masks: placed, asks, sketches: 0 }
    }

    pub(super) fn queue_pool(
        &mut self,
        slot: &mut JobSlot,
        rows: &Rows<Self>,
        bags: &Bags,
        part: Range<usize>,
    ) -> Result<Completion> {
        (slot.output_split, slot.output_end) = (0, part.len() * 4 * rows.field.dimension as usize);
        self.mirrors.begin_job();
        self.mirrors.evicting(|| self.heap.fit_device(&mut self.workspace, slot.output_end))?;
        let job = slot.parcel.send(&self.heap, &self.compute, |parcel| {
            let table = pack_table(parcel, rows);
            pack_pool(parcel, table, bags, part.clone(), self.workspace.address())
        })?;
        self.compute.record(&slot.marks.start)?;
        self.run_pool(&job)?;
        self.compute.record(&slot.marks.stop)?;
        slot.output.receive(&self.workspace, slot.output_end, &self.compute)?;
        slot.deliver(&self.compute, true)
    }

    fn run_pool(&self, job: &params::Pool) -> Result<()> {
        let mut launch = Launch::warps(job.bags);
        launch.blocks[1] = job.table.shape.dimension.div_ceil(128);
        // SAFETY: the view checked that it holds every row of these bags, and `out` has a row for each bag.
        unsafe { self.compute.launch(self.kernels.pool, launch, job) }
    }
}

pub(super) fn pack_table(parcel: &mut Parcel, rows: &Rows<Gpu>) -> params::Table {
    let segments: Vec<_> = rows.segments.iter().map(|&(segment, rows)| segment.describe(rows)).collect();
    params::Table {
        shape: (&rows.field).into(),
        segments: parcel.put(&segments),
        shift: rows.shift,
        tiles: rows.tiles,
    }
}

fn pack_pool(
    parcel: &mut Parcel,
    table: params::Table,
    bags: &Bags,
    part: Range<usize>,
    out: u64,
) -> params::Pool {
    let members = bags.span(part.clone());
    params::Pool {
        table,
        ends: parcel.put(&bags.ends[part.clone()]),
        rows: parcel.put(&bags.rows[members.clone()]),
        weights: bags.weights.as_ref().map_or(0, |weights| parcel.put(&weights[members.clone()])),
        divisors: bags.divisors.as_ref().map_or(0, |divisors| parcel.put(&divisors[part.clone()])),
        out,
        bags: part.len() as u32,
        first_member: members.start as u32,
    }
}
