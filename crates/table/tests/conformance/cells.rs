//! Sealing rows in cells, and searches that read only some. These run where cells are forced, as all the other cases do.

use std::collections::HashSet;
use std::sync::Arc;

use truenear_core::{DenseField, Label, Metric, Predicate, Storage};
use truenear_table::{
    Centroids, Change, DeviceChoice, DeviceError, Found, MultiDeviceView, Query, QueryFault, Search, Urgency,
    train,
};

use crate::data::{SCANNED_METRICS, Vectors, around, field, random, rng, scaled};
use crate::model::{Frozen, Model, labels, matrix};
use crate::{Setup, cases};

cases![
    probing_every_cell_is_exact,
    a_probed_cell_is_searched_exactly_and_no_other_is,
    queries_that_the_cells_leave_short_are_searched_exactly,
    training_finds_the_clusters,
    ties_across_cells_go_by_write_order,
    wrong_centroids_change_no_exact_answer,
    tight_clusters_are_exact_with_filters,
    cells_follow_rows_that_drift,
    sealing_keeps_the_writes_and_deletes_made_meanwhile,
    sealing_and_compaction_in_any_order_lose_no_row,
    sealing_takes_no_lasting_memory,
];

fn whole(frozen: &Frozen) -> MultiDeviceView {
    frozen.view.clone().into()
}

/// A table whose rows are all sealed on these centroids.
pub fn indexed(setup: &Setup, centroids: &Arc<Centroids>, rows: &[Vec<f32>]) -> Model {
    let mut model = Model::new(&setup.device, centroids.field);
    model.index = Some(centroids.clone());
    model.add(rows);
    model.seal(Urgency::Thorough);
    assert_eq!(whole(&model.freeze()).pending_rows(), 0);
    model
}

fn probe(frozen: &Frozen, search: Search, probes: Vec<u32>) -> Found {
    let view = whole(frozen);
    pollster::block_on(view.search_cells(&view.partition().unwrap().centroids, search, probes)).unwrap()
}

/// Holds the exact search to float64, and a search of every cell to that.
fn assert_exact(frozen: &Frozen, queries: &[Vec<f32>], k: u32) {
    let found = probe(frozen, Search::nearest(matrix(queries), k), vec![u32::MAX; queries.len()]);
    let exact = frozen.verify(queries, k);
    assert!(found.iter().eq(exact.iter()), "{:?}, {} queries, k = {k}", frozen.view.field(), queries.len());
}

/// Each key must lead to its own vector, and no other key to any.
fn assert_rows_are_found(frozen: &Frozen) {
    let (rows, values): (Vec<_>, Vec<_>) =
        frozen.rows.iter().map(|(&label, it)| (frozen.row(label), &it.values[..])).unzip();
    assert_eq!(frozen.view.live_rows() as usize, rows.len());
    assert!(frozen.view.gather(rows, None).unwrap().wait().unwrap().values == values.concat());
    let keys = 0..whole(frozen).written_rows() + 2;
    assert_eq!(keys.filter_map(|key| frozen.view.row(truenear_table::RowKey(key))).count(), values.len());
}

/// Row `i` lies near axis `i % clusters`.
fn near_axes(seed: u64, rows: usize, clusters: usize, dimension: usize) -> Vectors {
    let mut vectors = scaled(&random(&mut rng(seed), rows, dimension), 0.03);
    vectors.iter_mut().enumerate().for_each(|(row, vector)| vector[row % clusters] += 1.0);
    vectors
}

fn axes(field: DenseField, count: usize) -> Arc<Centroids> {
    let dimension = field.dimension as usize;
    let values = (0..count * dimension).map(|at| f32::from(at / dimension == at % dimension));
    Centroids::new(field, values.collect()).unwrap()
}

fn probing_every_cell_is_exact(setup: &Setup) {
    let shapes = [(3, Storage::F32, 1), (70, Storage::F16, 7), (200, Storage::F32, 140)];
    for (metric, (dimension, storage, cells)) in SCANNED_METRICS.into_iter().cycle().skip(1).zip(shapes) {
        let rng = &mut rng(dimension as u64);
        let offset = &random(rng, 1, dimension)[0];
        let mut rows = around(rng, offset, 0.3, 900);
        rows.extend([vec![0.0; dimension], rows[5].clone(), rows[5].clone()]);
        let shape = DenseField { storage, ..field(dimension, metric) };
        let centroids = Centroids::new(shape, rows[..cells].concat()).unwrap();
        let (frozen, mut queries) =
            (indexed(setup, &centroids, &rows).freeze(), around(rng, offset, 0.3, 45));
        queries[0] = rows[5].clone();
        [(1, 1), (9, 1000), (45, 10)]
            .into_iter()
            .for_each(|(count, k)| assert_exact(&frozen, &queries[..count], k));
    }
}

fn a_probed_cell_is_searched_exactly_and_no_other_is(setup: &Setup) {
    for metric in SCANNED_METRICS {
        let mut model = indexed(setup, &axes(field(40, metric), 6), &near_axes(1, 1500, 5, 40));
        // Each query lies between two clusters, a little nearer to the first.
        let mut queries = near_axes(2, 20, 5, 40);
        for (at, query) in queries.iter_mut().enumerate() {
            (query[at % 5], query[(at + 1) % 5]) = (1.0, 0.96);
        }
        model.put_unsealed(&[1500, 1501], &[queries[3].clone(), queries[14].clone()]);
        let (frozen, probes): (_, Vec<u32>) = (model.freeze(), (0..20).map(|at| 1 + at / 10).collect());
        let found = probe(&frozen, Search::nearest(matrix(&queries), 30), probes.clone());
        for (at, query) in queries.iter().enumerate() {
            let hits = found.get(at).unwrap();
            // A back end may read more than it must, but what it must read has to be ranked rightly.
            let is_probed = |label: Label| label >= 1500 || (label + 5 - at as u32 % 5) % 5 < probes[at];
            frozen.check(query, 30, hits, |label| is_probed(label) || labels(hits).contains(&label));
        }
        if setup.device.reads_cells() {
            assert_eq!(found.work.probed, 20);
            assert!(found.iter().ne(frozen.nearest(&queries, 30).iter()), "every cell was read");
        }
    }
}

fn training_finds_the_clusters(setup: &Setup) {
    // With under two cells for each cluster, many clusters begin with none.
    let frozen = Model::with(&setup.device, field(48, Metric::L2), &near_axes(7, 1400, 48, 48)).freeze();
    let centroids = train::<DeviceError>(&whole(&frozen), 80, |_| Ok(())).unwrap();
    assert!((0..48).all(|axis| centroids.rows().any(|centroid| centroid[axis] > 0.85)));

    for metric in SCANNED_METRICS {
        let frozen = Model::with(&setup.device, field(12, metric), &near_axes(3, 600, 6, 12)).freeze();
        let run = || train::<DeviceError>(&whole(&frozen), 18, |_| Ok(())).unwrap();
        let centroids = run();
        let axis = |centroid: &[f32]| centroid.iter().position(|&value| value > 0.85).expect("a pure cell");
        assert_eq!(centroids.values().chunks(12).map(axis).collect::<HashSet<_>>().len(), 6, "{metric:?}");
        if metric == Metric::L2 {
            assert_eq!(centroids.values(), run().values());
            let stop = |share| if share > 0.25 { Err(DeviceError::DeadlineExceeded) } else { Ok(()) };
            assert_eq!(train(&whole(&frozen), 18, stop).err(), Some(DeviceError::DeadlineExceeded));
        }
    }
}

fn queries_that_the_cells_leave_short_are_searched_exactly(setup: &Setup) {
    let frozen = indexed(setup, &axes(field(16, Metric::Cosine), 4), &near_axes(8, 1600, 4, 16)).freeze();
    let mut vectors = near_axes(9, 2, 1, 16);
    vectors[1][3] = f32::NAN;
    let only =
        |passes: fn(&Label) -> bool| Some(Arc::new(Predicate::Labels((0..1600).filter(passes).collect())));
    let best = labels(frozen.nearest(&vectors, 5).get(0).unwrap());
    let queries = vec![
        Query { filter: only(|label| label % 4 == 2 || *label < 12), ..Query::nearest(0, 10) },
        Query { filter: only(|label| label % 8 < 4), ..Query::nearest(0, 10) },
        Query {
            exclude: Some(best.iter().map(|&label| frozen.row(label)).collect()),
            ..Query::nearest(0, 10)
        },
        Query::nearest(0, 401),
        Query { threshold: Some(0.99), ..Query::nearest(0, 401) },
        Query::nearest(1, 10),
    ];
    let exact = frozen.run(&vectors, queries.clone());
    let found = probe(&frozen, Search { queries, ..Search::nearest(matrix(&vectors), 1) }, vec![1; 6]);
    assert!(found.iter().eq(exact.iter()));
    assert_eq!(found.get(5), Err(QueryFault::NotFinite));
    // These take device input, whose answers the host never sees.
    if matches!(setup.device.info().id, DeviceChoice::Cuda(_) | DeviceChoice::Hip(_)) {
        assert_eq!(found.repeated, 0);
    }
}

fn ties_across_cells_go_by_write_order(setup: &Setup) {
    for metric in SCANNED_METRICS {
        // Every row is an axis, in a cell of its own kind, and the query is as near to one axis as to another.
        let axis = |row: usize| (0..8).map(|at| f32::from(at == 7 - row * 3 % 8)).collect();
        let rows: Vectors = (0..700).map(axis).collect();
        let frozen = indexed(setup, &axes(field(8, metric), 8), &rows).freeze();
        for k in [1, 13, 300] {
            assert_eq!(labels(frozen.nearest(&[vec![1.0; 8]], k).get(0).unwrap()), Vec::from_iter(0..k));
            assert_exact(&frozen, &[vec![1.0; 8]], k);
        }
    }
}

fn wrong_centroids_change_no_exact_answer(setup: &Setup) {
    for metric in SCANNED_METRICS {
        let (shape, queries) = (field(24, metric), near_axes(21, 5, 4, 24));
        let unit = |row: &Vec<f32>| {
            let norm = row.iter().map(|value| value * value).sum::<f32>().sqrt();
            row.iter().map(|value| value / norm).collect::<Vec<_>>()
        };
        let random: Vectors = random(&mut rng(22), 9, 24).iter().map(unit).collect();
        let far = scaled(&random, if metric == Metric::Cosine { -1.0 } else { 1e6 });
        let mut model = indexed(setup, &axes(shape, 4), &near_axes(20, 900, 4, 24));
        let first = model.freeze();
        for values in [random.concat(), far.concat(), vec![0.0; 3 * 24], random[0].repeat(5)] {
            // Searches go on while some rows are in the old cells and some in the new.
            model.index = Centroids::new(shape, values);
            let change = model.next_change(Urgency::Thorough).unwrap();
            model.table.change_cells(change).unwrap();
            assert_exact(&model.freeze(), &queries, 12);
            let run = model.next_change(Urgency::Thorough).unwrap();
            model.put_unsealed(&Vec::from_iter(100..140), &near_axes(23, 40, 4, 24));
            model.table.change_cells(run).unwrap();
            assert_exact(&model.freeze(), &queries, 12);
            assert_exact(&first, &queries, 12);
        }
    }
}

fn tight_clusters_are_exact_with_filters(setup: &Setup) {
    for (metric, spread) in SCANNED_METRICS.into_iter().zip([1e-2, 1e-4, 1e-3]) {
        let rng = &mut rng(30);
        let centres = random(rng, 5, 96);
        let mut near = |count| -> Vectors {
            (0..count).flat_map(|at| around(rng, &centres[at % 5], spread, 1)).collect()
        };
        let (rows, mut queries) = (near(1500), near(40));
        queries.extend(
            [scaled(&centres[..1], -1.0), scaled(&centres[1..2], 30.0), rows[7..8].to_vec()].concat(),
        );
        let frozen = Model::with(&setup.device, field(96, metric), &rows).freeze();
        [1, 43].into_iter().for_each(|count| assert_exact(&frozen, &queries[43 - count..], 10));
        // The first filter leaves nothing of the nearest cluster, and the second few rows of any.
        for passes in [|label: Label| !label.is_multiple_of(5), |label: Label| label % 97 == 3] {
            let filter =
                Some(Arc::new(Predicate::Labels((0..1500).filter(|&label| passes(label)).collect())));
            let found = frozen.run(
                &queries,
                (0..6).map(|at| Query { filter: filter.clone(), ..Query::nearest(at, 10) }).collect(),
            );
            (0..6).for_each(|at| frozen.check(&queries[at], 10, found.get(at).unwrap(), passes));
        }
    }
}

fn cells_follow_rows_that_drift(setup: &Setup) {
    let mut model = Model::with(&setup.device, field(24, Metric::L2), &near_axes(4, 1500, 4, 24));
    let (first, far) = (model.freeze(), around(&mut rng(6), &[9.0; 24], 0.1, 302));
    model.add(&far[2..]);
    let (second, queries) = (model.freeze(), [&near_axes(5, 4, 4, 24), &far[..2]].concat());
    let has_far_centroid =
        |frozen| whole(frozen).partition().unwrap().centroids.rows().any(|row| row[0] > 8.0);
    assert!(!has_far_centroid(&first) && has_far_centroid(&second));
    [&second, &first, &second].into_iter().for_each(|frozen| assert_exact(frozen, &queries, 25));
}

fn sealing_keeps_the_writes_and_deletes_made_meanwhile(setup: &Setup) {
    let (shape, queries) = (field(24, Metric::Cosine), near_axes(41, 4, 4, 24));
    let mut model = indexed(setup, &axes(shape, 4), &near_axes(40, 300, 4, 24));
    model.put_unsealed(&Vec::from_iter(300..2000), &near_axes(42, 1700, 4, 24));
    let (before, run) = (model.freeze(), model.next_change(Urgency::Paused).unwrap());
    assert!(matches!(run, Change::Run(_)));
    // These go to the run's last segment, and compaction merges that with others.
    model.put_unsealed(&Vec::from_iter((0..50).map(|at| 41 * at)), &near_axes(43, 50, 4, 24));
    (700..1900).filter(|label| label % 3 > 0).for_each(|label| model.delete(label));
    model.compact(true);
    model.table.change_cells(run).unwrap();
    let after = model.freeze();
    assert_eq!(
        whole(&after).pending_rows(),
        (0..50).filter(|at| after.rows.contains_key(&(41 * at))).count() as u64
    );
    for frozen in [&after, &before] {
        assert_rows_are_found(frozen);
        assert_exact(frozen, &queries, 25);
    }
}

fn sealing_and_compaction_in_any_order_lose_no_row(setup: &Setup) {
    use rand::RngExt;
    let (shape, queries, rng) = (field(24, Metric::L2), near_axes(51, 3, 4, 24), &mut rng(50));
    let mut model = Model::with(&setup.device, shape, &near_axes(52, 1200, 4, 24));
    let (mut waiting, mut applied) = (None, 0);
    for step in 0..80 {
        let (first, count): (u32, u32) = (rng.random_range(0..1500), rng.random_range(1..400));
        match rng.random_range(0..8) {
            0 | 1 => model
                .put_unsealed(&Vec::from_iter(first..first + count), &near_axes(step, count as usize, 4, 24)),
            2 => (first..first + count).step_by(1 + step as usize % 2).for_each(|label| model.delete(label)),
            3 => model.compact(step % 2 == 0),
            4 if step % 3 == 0 => {
                model.index = Some(axes(shape, 2 + step as usize % 5)).filter(|_| step % 2 == 0)
            }
            _ => {
                applied +=
                    waiting.take().map_or(0, |change| model.table.change_cells(change).map(|()| 1).unwrap());
                waiting = model.next_change(Urgency::Paused);
            }
        }
        let frozen = model.freeze();
        assert_rows_are_found(&frozen);
        if step % 4 == 0 {
            frozen.verify(&queries, 10);
        }
    }
    assert!(applied > 10, "{applied}");
}

fn sealing_takes_no_lasting_memory(setup: &Setup) {
    let device = setup.reopen(|_| ());
    let row_bytes = || device.wait_until_freed().map(|()| device.memory().row_bytes).unwrap();
    let mut model = Model::new(&device, field(100, Metric::Dot));
    model.put_unsealed(&Vec::from_iter(0..2048), &near_axes(60, 2048, 8, 100));
    let before = row_bytes();
    model.seal(Urgency::Thorough);
    assert!(whole(&model.freeze()).partition().is_some() && row_bytes() <= before);
}
