//! What a back end skips in a table with cells. A fallback would hide a scan that lost rows, so these allow none.

use rand::RngExt;
use truenear_core::Metric;
use truenear_table::{Centroids, ForcedCells, Hit, Query};

use crate::cells::indexed;
use crate::data::{SCANNED_METRICS, Vectors, around, field, random, rng, scaled};
use crate::{Setup, cases};

cases![
    a_row_on_the_edge_of_its_cell_is_found,
    centred_codes_tell_the_rows_of_a_tight_cluster_apart,
    many_queries_may_each_read_many_cells,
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
