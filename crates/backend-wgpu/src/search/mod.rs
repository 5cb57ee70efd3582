//! Lays one batch out in the workspace, and scripts its kernels.

pub(crate) mod cells;
mod masks;
mod multi;
mod staged;
mod steps;
mod visits;

use truenear_device::{
    BATCH_QUERIES_MAX, Batch, BatchSize, Centre, Hit, Input, NARROW_BYTES_MAX, Outcome, POOLED_BYTES_MAX,
    Plan, Result, Rows, TILE_ROWS, ordered,
};

use self::cells::CellPlan;
use self::masks::{MaskPlaces, MaskWriter, allowed_words};
use self::steps::Steps;
use crate::Wgpu;
use crate::job::script::{Script, Space};
use crate::kernels::params::{COUNT_WORDS, Frame, NONE};
use crate::kernels::{TEAM_THREADS, params};
use crate::rows::pool::script_pool;

/// Up to this many hits are ranked by counting, and more by merging.
const COUNTED_HITS_MAX: u32 = 256;
/// With more allowed rows than this, it is quicker to scan for their bounds than to stage them all.
const STAGED_DIRECT_MAX: u32 = 64;

/// Takes what `prepare` fills. Its spare teams get room too.
fn take_queries(script: &mut Script, frame: &Frame, queries: usize) -> params::Search {
    let (padded, chunks) =
        (queries.next_multiple_of((TEAM_THREADS / frame.lanes) as usize) as u64, u64::from(frame.chunks));
    params::Search {
        queries: queries as u32,
        values_at: script.take(Space::Quads, padded * 4 * chunks),
        codes_at: script.take(Space::Quads, padded * chunks),
        queries_at: script.take(Space::Quads, padded * 4),
        ..Default::default()
    }
}

/// Takes a batch's own arrays, and says where they are.
fn lay_out(script: &mut Script, size: &BatchSize, plan: &Plan) -> params::Search {
    let (frame, sample, queries) = (Frame::from(&size.field), plan.sample, size.queries as u64);
    params::Search {
        allowed_words: allowed_words(size.tiles),
        counts_at: script.take_output(2 * queries),
        outcomes_at: script.take_output(3 * queries),
        hits_at: script.take_output(2 * size.hits as u64),
        narrow_at: script.take(Space::Quads, queries * u64::from(NARROW_BYTES_MAX / 16 + 1)),
        entries_at: script.take(Space::Quads, queries * u64::from(plan.capacity)),
        slices_at: script.take(Space::Quads, queries * u64::from(plan.fallback_slices)),
        survivors_at: script.take(Space::Counters, queries * u64::from(COUNT_WORDS)),
        sample_at: script.take(Space::Counters, queries * u64::from(sample.groups)),
        capacity: plan.capacity,
        survivors_max: plan.survivors_max,
        direct_max: plan.direct_max,
        slices: plan.fallback_slices,
        merges: if size.k_max > COUNTED_HITS_MAX { size.k_max.next_power_of_two().ilog2() } else { 0 },
        sample_stride: sample.stride,
        sample_groups: sample.groups,
        sample_thinning: sample.thinning,
        samples_rows: (sample.width == TILE_ROWS).into(),
        sample_margin: sample.margin,
        unfetched_at: NONE,
        is_centred: size.is_centred.into(),
        ..take_queries(script, &frame, size.queries)
    }
}

impl Wgpu {
    /// Whether a batch this large has room in the workspace.
    pub(crate) fn has_room_for(&self, size: &BatchSize) -> bool {
        let mut script = Script::default();
        let task = match size.field.multi {
            true => multi::lay_out(&mut script, size),
            false => lay_out(&mut script, size, &Plan::new(size, &self.tuning)),
        };
        let own_bytes: u64 =
            [Space::Quads, Space::Words, Space::Counters].map(|space| script.bytes(space)).iter().sum();
        let vector_bytes = 4 * size.vectors as u64 * u64::from(size.field.dimension);
        let mask_bytes = 4 * (size.masks as u64 + 1) * u64::from(task.allowed_words);
        let shared_bytes = 2 * self.share_bytes() + 2 * self.tiers.staging_bytes();
        let visit_bytes = visits::bytes(size, self.share_bytes());
        size.queries <= BATCH_QUERIES_MAX
            && size.hits * size_of::<Hit>() <= POOLED_BYTES_MAX
            && own_bytes + vector_bytes + mask_bytes + shared_bytes + visit_bytes + 2 * size.list_bytes as u64
                <= self.workspace_bytes
    }

    /// Returns the centre's place among the quads.
    pub(crate) fn script_centre(
        &mut self,
        script: &mut Script,
        frame: &Frame,
        centre: &Centre,
    ) -> Result<u32> {
        let at = script.take(Space::Quads, 4 * u64::from(frame.chunks));
        let words = 16 * frame.chunks as usize;
        self.mirrors.copy(&self.heap, script, &centre.components, Space::Quads.at(at), words)?;
        Ok(at)
    }

    /// Returns where the batch's live rows are, and its masks.
    fn script_allowed(
        &mut self,
        script: &mut Script,
        rows: &Rows<Self>,
        batch: &Batch,
    ) -> Result<(u32, MaskPlaces)> {
        let words = allowed_words(batch.size.tiles);
        let live_at = script.take(Space::Words, words.into());
        self.mirrors.copy(&self.heap, script, batch.live, Space::Words.at(live_at), words as usize)?;
        let mut writer = MaskWriter {
            window_bytes: self.share_bytes(),
            heap: &self.heap,
            mirrors: &mut self.mirrors,
            rows,
        };
        Ok((live_at, writer.write(script, &batch.masks)?))
    }

    /// The argument buffer starts with the batch's vectors.
    pub(crate) fn script_search(
        &mut self,
        script: &mut Script,
        rows: &Rows<Self>,
        batch: &Batch,
        cells: Option<&CellPlan>,
    ) -> Result<()> {
        let task = self.script_scan(script, rows, batch, cells)?;
        let mut steps = Steps::new(script, rows, task, self.heap.context.capabilities);
        steps.verify();
        steps.finish(steps.may_scan(), batch.size.k_max);
        Ok(())
    }

    /// The steps up to the rescoring of the survivors whose vectors are on the device.
    pub(crate) fn script_scan(
        &mut self,
        script: &mut Script,
        rows: &Rows<Self>,
        batch: &Batch,
        cells: Option<&CellPlan>,
    ) -> Result<params::Search> {
        let (frame, size) = (Frame::from(&rows.field), batch.size);
        let plan = Plan::new(&size, &self.tuning);
        let mut task = lay_out(script, &size, &plan);
        if rows.host_bytes > 0 {
            task.direct_max = task.direct_max.min(STAGED_DIRECT_MAX);
        }
        task.centre_at = self.script_centre(script, &frame, batch.centre)?;
        (task.centre_norm, task.live_count) = (batch.centre.norm as f32, batch.live_count);
        if let Some(pass) = batch.first_pass {
            task.weights_at = self.script_weights(script, &frame, pass.axes)?;
            (task.axes_width, task.pass_width, task.unit) =
                (pass.axes.width, pass.width, pass.axes.unit as f32);
        }
        let (live_at, masks) = self.script_allowed(script, rows, batch)?;
        let bags = batch.bags.ends.len();
        let pooled_at = script.take(Space::Words, bags as u64 * u64::from(frame.dimension));
        script_pool(self, script, rows, &batch.bags, 0..bags, pooled_at);

        // Beyond any score, and small enough for `threshold_for`, which squares a distance.
        let score_max = if rows.field.metric.is_distance() { 1e19 } else { 1e37 };
        let mut hits = 0;
        let specs = batch.queries.iter().enumerate().map(|(query, spec)| {
            let (start, index) = match spec.input {
                Input::Vector(index) => (0, index),
                Input::Bag(index) => (pooled_at, index),
            };
            hits += spec.k;
            params::QuerySpec {
                vector_at: start + index as u32 * frame.dimension,
                is_pooled: matches!(spec.input, Input::Bag(_)).into(),
                allowed_at: spec.mask.map_or(live_at, |mask| masks.allowed_at(mask)),
                allowed_count_at: spec.mask.map_or(NONE, |mask| masks.allowed_count_at(mask)),
                k: spec.k,
                sample_rank: plan.sample.rank(spec.k),
                floor: spec.floor.clamp(-score_max, score_max),
                // Adding zero turns negative zero into zero.
                least: ordered(spec.floor + 0.0),
                first_hit: hits - spec.k,
                estimate: cells.and_then(|cells| cells.estimates.get(query)).copied().unwrap_or(f32::MIN),
                scanned_route: if cells.is_some_and(|cells| cells.leaves_cells(query)) {
                    Outcome::PROBED
                } else {
                    Outcome::SCANNED
                },
            }
        });
        task.specs_at = script.put(&specs.collect::<Vec<_>>());
        let may_list = size.masks > 0 || batch.live_count <= task.direct_max;
        let visits = cells.map(|plan| visits::Writer::new(script, plan, batch, self.share_bytes()));
        Steps::new(script, rows, task, self.heap.context.capabilities).start(may_list, visits);
        Ok(task)
    }
}
