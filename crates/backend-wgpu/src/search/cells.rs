//! Chooses on the host which cells each query of a batch reads.
//!
//! A query's best cells, its seeds, are its sample. Their k-th best estimate is a threshold close to the final one.

use bytemuck::cast_slice;
use truenear_device::{
    Batch, CellSearch, Cells, CentroidScorer, CentroidScores, Input, Result, Rows, Visits, best_cells,
    seed_rows,
};

use crate::Wgpu;
use crate::job::script::{Script, Space};
use crate::kernels::params;
use crate::rows::centred::ROUNDING;
use crate::rows::pool::script_pool;

/// Probing more than this share of the rows is no quicker than scanning them all.
const PROBED_SHARE_MAX: f32 = 0.5;
/// The cells of a tight cluster are all about as good, so one in this many joins the sample.
const SAMPLE_STRIDE: usize = 8;

pub(crate) struct CellPlan<'a> {
    pub cells: &'a Cells,
    pub seeds: Visits,
    /// Without them, every query reads every row.
    pub visits: Option<Visits>,
    /// For each query, if an earlier job has found them, a threshold that no unvisited cell reaches.
    pub estimates: Vec<f32>,
    probes: Option<&'a [u32]>,
}

impl CellPlan<'_> {
    pub fn leaves_cells(&self, query: usize) -> bool {
        self.probes.is_some_and(|probes| probes[query] < self.cells.count())
    }
}

fn visits(lists: &[Vec<u32>]) -> Visits {
    Visits::new(lists.iter().map(Vec::as_slice))
}

impl Wgpu {
    /// `vectors` are the batch's own. It waits for the device if the batch has bags, or is exact and centred.
    pub(crate) fn plan_cells<'a>(
        &mut self,
        rows: &Rows<Self>,
        batch: &'a Batch,
        vectors: &[u32],
    ) -> Result<Option<CellPlan<'a>>> {
        let Some(&CellSearch { cells, ref probes, is_forced }) = batch.cells.as_ref() else {
            return Ok(None);
        };
        let must = is_forced || cells.is_centred;
        let probes = probes.as_deref().filter(|_| must || batch.size.read_share < PROBED_SHARE_MAX);
        let scores = self.score_centroids(rows, batch, cells, vectors)?;
        let ranked = scores.map(|query| {
            let seed_rows = seed_rows(batch.queries[query].k as usize);
            let count = probes.map_or(cells.seeds_max(seed_rows), |probes| probes[query]);
            let mut best = best_cells(&scores.estimates(query), count);
            let seeds = best[..cells.seeds(&best, seed_rows)].to_vec();
            best.push(cells.count());
            (seeds, best)
        });
        let (seeds, probed): (Vec<_>, Vec<_>) = ranked.into_iter().unzip();
        let mut plan = CellPlan { cells, seeds: visits(&seeds), visits: None, estimates: Vec::new(), probes };
        if probes.is_some() {
            plan.visits = Some(visits(&probed));
        } else if cells.is_centred {
            plan.visits = Some(visits(&[]));
            let thresholds = self.find_thresholds(rows, batch, vectors, &plan)?;
            let chosen =
                scores.map(|query| within_reach(cells, &scores, query, &seeds[query], thresholds[query]));
            let (samples, reached): (Vec<_>, Vec<_>) = chosen.into_iter().unzip();
            (plan.seeds, plan.visits) = (visits(&samples), Some(visits(&reached)));
            plan.estimates = thresholds.iter().map(|[estimate, _]| *estimate).collect();
        }
        Ok(Some(plan))
    }

    fn score_centroids(
        &mut self,
        rows: &Rows<Self>,
        batch: &Batch,
        cells: &Cells,
        vectors: &[u32],
    ) -> Result<CentroidScores> {
        let (dimension, bags, mut pooled) =
            (rows.field.dimension as usize, batch.bags.ends.len(), Vec::new());
        if bags > 0 {
            let (words, mut pooled_at) = ((bags * dimension) as u64, 0);
            let write = |backend: &mut Self, script: &mut Script| {
                pooled_at = script.take(Space::Words, words);
                script_pool(backend, script, rows, &batch.bags, 0..bags, pooled_at);
                Ok(())
            };
            self.run(write, |heap, workspace, script| workspace.submit(heap, script))?;
            pooled = self.heap.read(&[(self.workspace.space(Space::Words), pooled_at.into(), words)])?;
        }
        let queries = batch.queries.iter().map(|spec| match spec.input {
            Input::Vector(index) => cast_slice(&vectors[index * dimension..][..dimension]),
            Input::Bag(index) => cast_slice(&pooled[index * dimension..][..dimension]),
        });
        Ok(self.scorers.get_or_make(&cells.centroids, CentroidScorer::new).score(queries))
    }

    /// Runs a plan as far as its thresholds. Returns each query's, with the one that its floor alone gives.
    fn find_thresholds(
        &mut self,
        rows: &Rows<Self>,
        batch: &Batch,
        vectors: &[u32],
        plan: &CellPlan,
    ) -> Result<Vec<[f32; 2]>> {
        let mut task = params::Search::default();
        let write = |backend: &mut Self, script: &mut Script| {
            script.arguments = vectors.to_vec();
            task = backend.script_scan(script, rows, batch, Some(plan))?;
            Ok(())
        };
        self.run(write, |heap, workspace, script| workspace.submit(heap, script))?;
        Ok(self.read_states(&task)?.iter().map(|state| state.thresholds).collect())
    }
}

/// The cells of a centred table that may have a row which reaches a query's threshold, after a sample of them. A query
/// whose seeds gave it no estimate has them all as its sample.
fn within_reach(
    cells: &Cells,
    scores: &CentroidScores,
    query: usize,
    seeds: &[u32],
    [threshold, by_floor]: [f32; 2],
) -> (Vec<u32>, Vec<u32>) {
    // Under l2, a threshold is minus half a squared distance.
    let least = match cells.centroids.field.metric.is_distance() {
        true => -(1.0 + ROUNDING) * (-2.0 * f64::from(threshold)).max(0.0).sqrt(),
        false => threshold.into(),
    };
    let reaches = cells.reaches(scores.bounds(query, ROUNDING), (1.0 + ROUNDING) * scores.norm(query));
    let mut reached: Vec<_> =
        (0..cells.count()).filter(|&cell| f64::from(reaches[cell as usize]) >= least).collect();
    let stride = if threshold > by_floor { SAMPLE_STRIDE } else { 1 };
    let others = reached.iter().filter(|cell| !seeds.contains(cell)).step_by(stride);
    let sample = seeds.iter().chain(others).copied().collect();
    reached.push(cells.count());
    (sample, reached)
}
