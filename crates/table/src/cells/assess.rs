//! Measures how well centroids suit a field's rows, with stored rows for queries.

use std::sync::Arc;

use truenear_core::{Metric, RECALL_K, Recall};
use truenear_device::linear::Factor;
use truenear_device::{Centroids, DeviceError, Hit, Result};

use super::assign::{Assigner, matrix};
use super::sample::{Sample, squared_distance};
use crate::multi_device::MultiDeviceView;
use crate::search::Search;

/// Rows whose distances from their centroids are measured.
const FIT_ROWS: usize = 1000;
/// The queries by which an index's recall is reported, and by which cells are judged.
const REPORT_QUERIES: usize = 256;
const TRIAL_QUERIES: usize = 48;
const QUERIES_AT_ONCE: usize = 64;
/// Past this, more probes are not worth reporting.
const RECALL_ENOUGH: f32 = 0.999;
/// Cells help if half of them hold this share of the nearest neighbours. Among evenly spread rows they hold far less.
const HELPFUL_RECALL: f32 = 0.9;
/// Rows are clustered if the balls that can reach a query's k-th score hold no more than this share of them,
const CLUSTERED_REACH: f64 = 0.25;
/// or if their squared distances from their centroids are no more than this share of those from their mean.
const CLUSTERED_RESIDUAL: f64 = 0.1;

/// Ranks cells for queries as a back end does.
pub(super) struct Ranker {
    centroids: Arc<Centroids>,
    /// What is added to a query's product with each centroid.
    biases: Vec<f32>,
}

impl Ranker {
    pub fn new(centroids: &Arc<Centroids>) -> Self {
        let factor = if centroids.field.metric.is_distance() { -0.5 } else { 0.0 };
        let biases = centroids.rows().map(|row| (factor * dot(row, row)) as f32).collect();
        Self { centroids: centroids.clone(), biases }
    }

    /// For each of the cells listed with each query, the probes that it takes to read it.
    pub fn probes_needed(&self, queries: &[f32], cells: &[Vec<u32>]) -> Vec<Vec<u32>> {
        let (dimension, count) = (self.centroids.field.dimension as usize, self.biases.len());
        let mut scores = vec![0.0; cells.len() * count];
        Factor::new(queries, dimension)
            .times(Factor::new(self.centroids.values(), dimension).transposed(), &mut scores);
        let needed = |(scores, cells): (&mut [f32], &Vec<u32>)| {
            scores.iter_mut().zip(&self.biases).for_each(|(score, bias)| *score += bias);
            let own: Vec<f32> = cells.iter().map(|&cell| scores[cell as usize]).collect();
            scores.sort_unstable_by(|a, b| b.total_cmp(a));
            own.iter()
                .map(|own| scores.partition_point(|score| score.total_cmp(own).is_ge()) as u32)
                .collect()
        };
        scores.chunks_mut(count).zip(cells).map(needed).collect()
    }
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// Stored rows and their nearest neighbours.
pub(super) struct Trial {
    queries: Vec<f32>,
    /// Without the best hit, which is nearly always the query's own row.
    hits: Vec<Vec<Hit>>,
}

impl Trial {
    pub fn run<E: From<DeviceError>>(
        view: &MultiDeviceView,
        advance: impl FnMut(f64) -> Result<(), E>,
    ) -> Result<Self, E> {
        Self::with(view, TRIAL_QUERIES, advance)
    }

    fn with<E: From<DeviceError>>(
        view: &MultiDeviceView,
        count: usize,
        mut advance: impl FnMut(f64) -> Result<(), E>,
    ) -> Result<Self, E> {
        let (queries, mut hits) = (Sample::draw(view, count).vectors()?, Vec::new());
        for part in queries.chunks(QUERIES_AT_ONCE * view.field().dimension as usize) {
            advance(hits.len() as f64 / count as f64)?;
            let found =
                view.search_now(Search::nearest(matrix(view.field(), part.to_vec())?, RECALL_K + 1))?;
            // A zero vector is no query under cosine.
            hits.extend(found.iter().map(|own| own.unwrap_or_default().iter().skip(1).copied().collect()));
        }
        Ok(Self { queries, hits })
    }

    /// The recall as a function of the probes. Blocks.
    fn recall(&self, view: &MultiDeviceView, assigner: &Assigner) -> Result<impl Fn(u32) -> f32 + use<>> {
        let rows = Sample::of(view, self.hits.iter().flatten().map(|hit| hit.label))?;
        let mut cells = rows.assign::<DeviceError>(assigner, |_| Ok(()))?.into_iter();
        let cells: Vec<Vec<u32>> =
            self.hits.iter().map(|hits| cells.by_ref().take(hits.len()).collect()).collect();
        let needed = Ranker::new(&assigner.centroids).probes_needed(&self.queries, &cells).concat();
        Ok(move |probes| {
            1.0 - needed.iter().filter(|&&own| own > probes).count() as f32 / needed.len().max(1) as f32
        })
    }

    /// Whether neighbours tend to share cells. Blocks.
    pub fn finds_helpful(&self, view: &MultiDeviceView, assigner: &Assigner) -> Result<bool> {
        Ok(self.recall(view, assigner)?(assigner.centroids.count() / 2) >= HELPFUL_RECALL)
    }

    /// Whether the rows should be coded on these centroids.
    pub fn finds_clustered(&self, centroids: &Centroids, fit: &Fit) -> bool {
        let (metric, mut reached, mut pairs) = (centroids.field.metric, 0, 0);
        for (query, hits) in self.queries.chunks(centroids.field.dimension as usize).zip(&self.hits) {
            let Some(kth) = hits.last().map(|hit| f64::from(hit.score)) else { continue };
            // A stored row may have copies, and other queries have none. So no neighbour counts as nearer than a centroid.
            let square = dot(query, query);
            let reaches = |centroid: &[f32]| {
                let kth_square = match metric {
                    Metric::Dot => {
                        return dot(query, centroid) + square.sqrt() * fit.radius
                            >= kth.min(square - fit.residual / 2.0);
                    }
                    Metric::Cosine => 2.0 - 2.0 * kth,
                    Metric::L2 | Metric::Manhattan => kth * kth,
                };
                squared_distance(query, centroid).sqrt() - fit.radius <= kth_square.max(fit.residual).sqrt()
            };
            let cells = fit.cells.iter().step_by(8);
            pairs += cells.len();
            reached += cells.filter(|&&cell| reaches(centroids.row(cell))).count();
        }
        (reached as f64) < CLUSTERED_REACH * pairs as f64 || fit.residual < CLUSTERED_RESIDUAL * fit.spread
    }
}

/// How near a sample of rows lies to its centroids.
pub(super) struct Fit {
    /// The mean squared distance from those, and from the mean of the rows.
    pub residual: f64,
    spread: f64,
    /// About the greatest distance in a typical cell. A few wider cells cost only their share of the rows.
    radius: f64,
    cells: Vec<u32>,
}

impl Fit {
    /// The view must have rows. Blocks.
    pub fn measure(view: &MultiDeviceView, assigner: &Assigner) -> Result<Self> {
        let (sample, dimension) = (Sample::draw(view, FIT_ROWS), view.field().dimension as usize);
        let (vectors, cells) = (sample.vectors()?, sample.assign::<DeviceError>(assigner, |_| Ok(()))?);
        let (rows, count) = (|| vectors.chunks(dimension), cells.len() as f64);
        let mut squares: Vec<f64> = rows()
            .zip(&cells)
            .map(|(row, &cell)| squared_distance(row, assigner.centroids.row(cell)))
            .collect();
        squares.sort_unstable_by(f64::total_cmp);
        let mut mean = vec![0.0; dimension];
        rows()
            .for_each(|row| mean.iter_mut().zip(row).for_each(|(mean, value)| *mean += value / count as f32));
        Ok(Self {
            residual: squares.iter().sum::<f64>() / count,
            spread: rows().map(|row| squared_distance(row, &mean)).sum::<f64>() / count,
            radius: 1.05 * squares[squares.len() * 9 / 10].sqrt(),
            cells,
        })
    }
}

/// The recall that a view with rows would have in these cells, doubling the probes from one until it is all but whole.
/// `advance` hears the share that is done, and may stop the work. Blocks.
pub fn measure_recall<E: From<DeviceError>>(
    view: &MultiDeviceView,
    centroids: &Arc<Centroids>,
    advance: impl FnMut(f64) -> Result<(), E>,
) -> Result<Vec<Recall>, E> {
    let at = Trial::with(view, REPORT_QUERIES, advance)?.recall(view, &Assigner::new(centroids.clone()))?;
    let point = |probes| Recall { probes, recall: at(probes) };
    let next =
        |last: &Recall| (last.recall < RECALL_ENOUGH).then(|| point(centroids.count().min(2 * last.probes)));
    Ok(std::iter::successors(Some(point(1)), next).collect())
}
