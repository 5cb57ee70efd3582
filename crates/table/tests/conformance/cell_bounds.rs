//! What a back end skips in a table with cells. A fallback would hide a scan that lost rows, so these count them.

use rand::RngExt;
use truenear_core::Metric;
use truenear_table::{Centroids, DeviceChoice, ForcedCells, Found, Hit, MultiDeviceView, Query, Search};

use crate::cells::indexed;
use crate::data::{SCANNED_METRICS, Vectors, around, decaying, field, random, rng, scaled};
use crate::model::{Frozen, Model, matrix};
use crate::{Setup, cases};

cases![
    a_row_on_the_edge_of_its_cell_is_found,
    centred_codes_tell_the_rows_of_a_tight_cluster_apart,
    many_queries_may_each_read_many_cells,
    every_row_passes_its_own_score_as_a_threshold,
    a_query_that_overflows_in_its_cells_is_scanned_again,
];

fn unit(vectors: &[Vec<f32>]) -> Vectors {
    let norm = |vector: &[f32]| vector.iter().map(|value| value * value).sum::<f32>().sqrt();
    vectors.iter().map(|vector| vector.iter().map(|value| value / norm(vector)).collect()).collect()
}

/// In two dimensions, some row of a cell lies almost where its ball comes nearest to the query. Each row's own score is
/// given as a threshold, so a ball that is too small loses it.
fn a_row_on_the_edge_of_its_cell_is_found(setup: &Setup) {
    for (seed, metric) in (0..6).zip(SCANNED_METRICS.into_iter().cycle()) {
        let rng = &mut rng(300 + seed);
        let (centres, size) = (unit(&random(rng, 30, 2)), 10f32.powi(rng.random_range(-6..6)));
        let size = if metric == Metric::Cosine { 1.0 } else { size };
        let rows: Vectors = centres.iter().flat_map(|centre| around(rng, centre, 0.02, 8)).collect();
        let centroids = Centroids::new(field(2, metric), scaled(&centres, size).concat()).unwrap();
        let (frozen, vector) =
            (indexed(setup, &centroids, &scaled(&rows, size)).freeze(), scaled(&random(rng, 1, 2), size));
        let ranking = frozen.verify(&vector, 240);
        let ranking = ranking.get(0).unwrap();
        let at = |hit: &Hit| Query { threshold: Some(hit.score), ..Query::nearest(0, 256) };
        let found = frozen.run(&vector, ranking.iter().map(at).collect());
        assert_eq!(found.work.fallbacks, 0);
        for (rank, hits) in found.iter().enumerate() {
            let tied = ranking[rank..].iter().take_while(|hit| hit.score == ranking[rank].score).count();
            assert_eq!(hits.unwrap(), &ranking[..rank + tied], "seed {seed}, rank {rank}");
        }
    }
}

/// Codes around one centre would leave a query its whole cluster of 1,500 rows.
fn centred_codes_tell_the_rows_of_a_tight_cluster_apart(setup: &Setup) {
    let is_centred = setup.config.tuning.cells == Some(ForcedCells::Centred) && setup.device.reads_cells();
    for metric in SCANNED_METRICS {
        let rng = &mut rng(310);
        let centres = unit(&random(rng, 3, 64));
        let mut near = |count| -> Vectors {
            centres.iter().flat_map(|centre| around(rng, centre, 0.01, count)).collect()
        };
        let (rows, queries) = (near(1500), near(4));
        let centroids = Centroids::new(field(64, metric), centres.concat()).unwrap();
        let work = indexed(setup, &centroids, &rows).freeze().verify(&queries, 10).work;
        assert!(
            work.fallbacks == 0 && (!is_centred || work.rows_rescored < 12 * 200),
            "{metric:?}: {work:?}"
        );
    }
}

/// On evenly spread rows no cell can be skipped, and the readers' own codes take more than a small device has room for.
fn many_queries_may_each_read_many_cells(setup: &Setup) {
    let setup =
        Setup { device: setup.reopen(|config| config.memory_bytes = Some(32 << 20)), ..setup.clone() };
    let (rng, shape) = (&mut rng(320), field(400, Metric::L2));
    let (rows, queries) = (random(rng, 600, 400), random(rng, 60, 400));
    let centroids = Centroids::new(shape, scaled(&rows[..100], 0.3).concat()).unwrap();
    assert_eq!(indexed(&setup, &centroids, &rows).freeze().verify(&queries, 5).work.fallbacks, 0);
}

fn probe_all(frozen: &Frozen, vectors: &[Vec<f32>], queries: Vec<Query>) -> Found {
    let (view, probes) = (MultiDeviceView::from(frozen.view.clone()), vec![u32::MAX; queries.len()]);
    let search = Search { queries, ..Search::nearest(matrix(vectors), 1) };
    pollster::block_on(view.search_cells(&view.partition().unwrap().centroids, search, probes)).unwrap()
}

/// Each query has the score of one of its hits as a threshold, so a bound that is too low for that row loses it. No
/// fallback could hide that, since a threshold is never in doubt.
fn keeps_rows_at_thresholds(frozen: &Frozen, vectors: &[Vec<f32>], rank_of: impl Fn(usize) -> usize) {
    let ranking = frozen.nearest(vectors, 300);
    frozen.check(&vectors[0], 300, ranking.get(0).unwrap(), |_| true);
    let query = |at| Query {
        threshold: Some(ranking.get(at).unwrap()[rank_of(at)].score),
        ..Query::nearest(at, 256)
    };
    let queries: Vec<_> = (0..vectors.len()).map(query).collect();
    for found in [frozen.run(vectors, queries.clone()), probe_all(frozen, vectors, queries)] {
        for (at, (hits, all)) in found.iter().zip(ranking.iter()).enumerate() {
            let (hits, all) = (hits.unwrap(), all.unwrap());
            let count = all.iter().rposition(|hit| hit.score == all[rank_of(at)].score).unwrap() + 1;
            assert_eq!(hits, &all[..count], "{:?}, query {at} of {}", frozen.view.field(), vectors.len());
        }
    }
}

/// Narrow codes of these rows have four levels. The offset gives each row a bias.
fn every_row_passes_its_own_score_as_a_threshold(setup: &Setup) {
    let rng = &mut rng(90);
    for metric in SCANNED_METRICS {
        let mut vectors = decaying(rng, 1140, 500, 0);
        vectors.iter_mut().for_each(|vector| vector[3] += 3.0);
        let (rows, queries) = vectors.split_at(1000);
        let device = setup.reopen(|config| config.tuning.segment_bytes = Some(1 << 20));
        let frozen = Model::with(&device, field(500, metric), rows).freeze();
        for count in [1, 6, 24, 140] {
            keeps_rows_at_thresholds(&frozen, &queries[..count], |at| [3, 0, 40, 1][at % 4]);
        }
    }
}

/// The rows are spread evenly and the seeds hold few of them, so the first threshold is low.
fn a_query_that_overflows_in_its_cells_is_scanned_again(setup: &Setup) {
    let (rng, device) = (&mut rng(92), setup.reopen(|config| config.tuning.survivors_max = Some(60)));
    let rows: Vectors = around(rng, &[1.0; 48], 1.0, 20_000);
    let (frozen, queries) =
        (Model::with(&device, field(48, Metric::L2), &rows).freeze(), around(rng, &[1.0; 48], 1.0, 70));
    let found = probe_all(&frozen, &queries, (0..70).map(|at| Query::nearest(at, 12)).collect());
    (0..70).step_by(9).for_each(|at| frozen.check(&queries[at], 12, found.get(at).unwrap(), |_| true));
    if matches!(device.info().id, DeviceChoice::Cuda(_) | DeviceChoice::Hip(_)) {
        assert!(found.work.fallbacks < 20, "{:?}", found.work);
    }
}
