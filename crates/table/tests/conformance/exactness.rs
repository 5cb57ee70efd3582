//! Answers are the float64 top k, on data chosen to trouble a quantised scan.

use rand::RngExt;
use truenear_core::{DenseField, Metric, Predicate, Storage};
use truenear_table::{DeviceChoice, Query, QueryFault, RowKey, RowTag, Search, TableView};

use crate::Setup;
use crate::data::{METRICS, SCANNED_METRICS, Vectors, around, bell, field, random, rng, scaled};
use crate::model::{Model, labels, matrix, truth};

crate::cases! {
    ties_go_by_write_ordinal_wherever_rows_lie,
    every_metric_dimension_and_storage,
    row_counts_around_tile_and_segment_edges,
    every_batch_size_gives_each_query_the_same_answer,
    k_from_zero_to_beyond_the_count,
    large_k_is_sorted,
    constant_vectors,
    duplicates_page_without_repeat_or_gap,
    rows_sorted_either_way,
    large_shared_offset,
    extreme_magnitudes,
    zero_rows_score_zero_under_cosine,
    a_bad_query_harms_no_other,
    thresholds_are_inclusive,
    a_lone_query_finds_rows_that_match_only_at_their_end,
    the_bound_always_holds,
    the_scan_leaves_few_rows_to_rescore,
    a_query_that_overflows_is_scanned_again,
}

fn every_metric_dimension_and_storage(setup: &Setup) {
    let rng = &mut rng(1);
    for (dimension, rows) in
        [(1, 700), (3, 700), (19, 700), (64, 700), (65, 700), (769, 400), (1536, 300), (16_384, 140)]
    {
        for metric in METRICS {
            for storage in [Storage::F32, Storage::F16] {
                let field = DenseField { storage, ..field(dimension, metric) };
                let model = Model::with(&setup.device, field, &random(rng, rows, dimension));
                model.freeze().verify(&random(rng, 3, dimension), 10);
            }
        }
    }
}

fn row_counts_around_tile_and_segment_edges(setup: &Setup) {
    let rng = &mut rng(2);
    let mut model = Model::new(&setup.device, field(12, Metric::L2));
    model.freeze().verify(&random(rng, 2, 12), 5);
    for count in
        [1, 2, 15, 16, 17, 31, 32, 33, 127, 128, 129, 255, 256, 257, 511, 512, 513, 1023, 1024, 1025, 2049]
    {
        let added = random(rng, count - model.rows.len(), 12);
        model.add(&added);
        let found = model.freeze().verify(&[added.last().unwrap().clone(), random(rng, 1, 12).remove(0)], 5);
        assert_eq!(found.get(0).unwrap()[0].label as usize, count - 1);
    }
}

fn every_batch_size_gives_each_query_the_same_answer(setup: &Setup) {
    let rng = &mut rng(3);
    let frozen = Model::with(&setup.device, field(136, Metric::Cosine), &random(rng, 3000, 136)).freeze();
    let queries = random(rng, 1100, 136);
    let all = frozen.nearest(&queries, 7);
    (0..1100).step_by(41).for_each(|at| frozen.check(&queries[at], 7, all.get(at).unwrap(), |_| true));
    for size in [1, 2, 4, 5, 16, 17, 64, 65, 128, 129] {
        let part = frozen.nearest(&queries[1100 - size..], 7);
        assert!(part.iter().eq(all.iter().skip(1100 - size)), "batch of {size}");
    }
}

fn k_from_zero_to_beyond_the_count(setup: &Setup) {
    let rng = &mut rng(4);
    let frozen = Model::with(&setup.device, field(19, Metric::Dot), &random(rng, 900, 19)).freeze();
    let (ks, vectors) = ([0, 1, 2, 33, 899, 900, 901, 65_537], random(rng, 8, 19));
    let mixed = frozen.run(&vectors, ks.iter().enumerate().map(|(at, &k)| Query::nearest(at, k)).collect());
    for (at, k) in ks.into_iter().enumerate() {
        assert_eq!(mixed.get(at), frozen.verify(&vectors[at..=at], k).get(0));
    }
}

fn large_k_is_sorted(setup: &Setup) {
    let rng = &mut rng(5);
    let frozen = Model::with(&setup.device, field(8, Metric::L2), &random(rng, 70_000, 8)).freeze();
    for k in [100, 1000, 2048, 2049, 20_000, 65_537] {
        frozen.verify(&random(rng, 1, 8), k);
    }
    let queries = random(rng, 30, 8);
    let found = frozen.nearest(&queries, 3000);
    [0, 29].into_iter().for_each(|at| frozen.check(&queries[at], 3000, found.get(at).unwrap(), |_| true));
}

fn constant_vectors(setup: &Setup) {
    for dimension in [3, 16_384] {
        for metric in METRICS {
            let rows: Vectors =
                (0..150).map(|row| vec![0.1 + (row * 37 % 150) as f32 * 1e-3; dimension]).collect();
            let queries = [vec![0.17; dimension], vec![-0.3; dimension]];
            Model::with(&setup.device, field(dimension, metric), &rows).freeze().verify(&queries, 10);
        }
    }
}

fn duplicates_page_without_repeat_or_gap(setup: &Setup) {
    let rng = &mut rng(6);
    for (metric, spread) in METRICS.into_iter().flat_map(|metric| [(metric, 0.0), (metric, 2e-7)]) {
        let original = random(rng, 1, 33).remove(0);
        let mut rows = random(rng, 500, 33);
        rows.splice(250..250, around(rng, &original, spread, 1500));
        let frozen = Model::with(&setup.device, field(33, metric), &rows).freeze();
        let queries = [original.clone(), around(rng, &original, 0.1, 1).remove(0)];
        for k in [1, 10, 20, 30, 1400] {
            let found = frozen.verify(&queries, k);
            if spread == 0.0 {
                assert_eq!(labels(found.get(0).unwrap()), (250..250 + k).collect::<Vec<_>>());
            }
        }
    }
}

fn rows_sorted_either_way(setup: &Setup) {
    let rng = &mut rng(7);
    for metric in METRICS {
        let (query, mut rows) = (random(rng, 1, 24), random(rng, 20_000, 24));
        rows.sort_by_cached_key(|row| (truth(metric, &query[0], row).0 * 1e9) as i64);
        for _ in 0..2 {
            let frozen = Model::with(&setup.device, field(24, metric), &rows).freeze();
            [10, 300].into_iter().for_each(|k| drop(frozen.verify(&query, k)));
            rows.reverse();
        }
    }
}

fn large_shared_offset(setup: &Setup) {
    let rng = &mut rng(8);
    for metric in METRICS {
        let rows: Vectors =
            (0..2000).map(|_| (0..19).map(|_| 1e6 + rng.random_range(0..4) as f32).collect()).collect();
        let mut query = rows[1234].clone();
        query[0] += 1.0;
        let frozen = Model::with(&setup.device, field(19, metric), &rows).freeze();
        let found = frozen.verify(&[query, random(rng, 1, 19).remove(0)], 10);
        if metric.is_distance() {
            assert_eq!((found.get(0).unwrap()[0].label, found.get(0).unwrap()[0].score), (1234, 1.0));
        }
    }
}

fn extreme_magnitudes(setup: &Setup) {
    let rng = &mut rng(9);
    let (cosine, bounded) = ([1e-42, 1e-30, 1.0, 1e30, 5e37], [1e-42, 1e-30, 1e-12, 1.0, 2e14]);
    for metric in METRICS {
        let factors = if metric == Metric::Cosine { cosine } else { bounded };
        let of_each = |rng: &mut _, count| factors.map(|factor| scaled(&random(rng, count, 20), factor));
        let (rows, queries) = (of_each(rng, 300), of_each(rng, 1).concat());
        for rows in rows.iter().chain([&rows.concat()]) {
            Model::with(&setup.device, field(20, metric), rows).freeze().verify(&queries, 10);
        }
    }
}

fn zero_rows_score_zero_under_cosine(setup: &Setup) {
    let mut rows = around(&mut rng(10), &[1.0; 5], 0.1, 400);
    rows[77] = vec![0.0; 5];
    let found =
        Model::with(&setup.device, field(5, Metric::Cosine), &rows).freeze().verify(&[vec![-1.0; 5]], 3);
    let best = found.get(0).unwrap()[0];
    assert_eq!((best.label, best.score.to_bits()), (77, 0));
}

fn a_bad_query_harms_no_other(setup: &Setup) {
    let rng = &mut rng(11);
    for (metric, count) in METRICS.into_iter().flat_map(|metric| [(metric, 0), (metric, 600)]) {
        let mut model = Model::new(&setup.device, field(3, metric));
        random(rng, count, 3).chunks(600).for_each(|rows| model.add(rows));
        let (frozen, good) = (model.freeze(), vec![0.3, -1.0, 2.0]);
        let queries =
            [vec![f32::NAN, 0.0, 1.0], vec![0.0, f32::INFINITY, 0.0], vec![0.0; 3], vec![2e15; 3], good];
        let found = frozen.nearest(&queries, 4);
        let is_cosine = metric == Metric::Cosine;
        let faults = [
            Some(QueryFault::NotFinite),
            Some(QueryFault::NotFinite),
            is_cosine.then_some(QueryFault::Zero),
            (!is_cosine).then_some(QueryFault::TooLarge),
            None,
        ];
        for ((answer, fault), query) in found.iter().zip(faults).zip(&queries) {
            assert_eq!(answer.err(), fault);
            answer.into_iter().for_each(|hits| frozen.check(query, 4, hits, |_| true));
        }
    }
}

fn thresholds_are_inclusive(setup: &Setup) {
    let rng = &mut rng(12);
    for metric in METRICS {
        let frozen = Model::with(&setup.device, field(40, metric), &random(rng, 3000, 40)).freeze();
        let vector = random(rng, 1, 40);
        let ranking = frozen.verify(&vector, 3000);
        let ranking = ranking.get(0).unwrap();
        let stricter = |score: f32| if metric.is_distance() { score.next_down() } else { score.next_up() };
        let within = |threshold, k| {
            let query = Query { threshold: Some(threshold), ..Query::nearest(0, k) };
            frozen.run(&vector, vec![query]).get(0).unwrap().to_vec()
        };
        assert_eq!(within(ranking[49].score, 1000), ranking[..50]);
        assert_eq!(within(stricter(ranking[49].score), 1000), ranking[..49]);
        assert_eq!(within(ranking[49].score, 10), ranking[..10]);
        assert_eq!(within(stricter(ranking[0].score), 10), []);
    }
}

fn a_lone_query_finds_rows_that_match_only_at_their_end(setup: &Setup) {
    let rng = &mut rng(15);
    let device =
        setup.reopen(|config| (config.tuning.survivors_max, config.tuning.always_scan) = (None, true));
    for metric in SCANNED_METRICS {
        let (mut rows, mut query) = (random(rng, 1500, 256), random(rng, 1, 256).remove(0));
        query[224..].iter_mut().for_each(|value| *value *= 4.0);
        // Their ends are parallel to the query's, so no bound on the unread part has room to spare.
        for (row, step) in rows.iter_mut().step_by(50).zip(0..) {
            (224..256).for_each(|at| row[at] = query[at] * (1.0 + step as f32 * 1e-3));
        }
        let found = Model::with(&device, field(256, metric), &rows).freeze().verify(&[query], 10);
        assert_eq!(found.work.fallbacks, 0, "a fallback would hide a scan that lost rows");
    }
}

/// A threshold at a row's own score comes as close to it as any search can, so the row is found only if its
/// bound holds. Few dimensions, and errors that line up with the query, make the bound tight.
fn the_bound_always_holds(setup: &Setup) {
    const ROWS: usize = 280;
    for seed in 0..80 {
        let rng = &mut rng(1000 + seed);
        let (metric, dimension) =
            (METRICS[seed as usize % METRICS.len()], [1, 2, 3, 7, 32][rng.random_range(0..5)]);
        let size = 10f32.powi(rng.random_range(-20..9));
        let offset = [0.0, 1.0, 3e3][rng.random_range(0..3)] * size;
        let centre: Vec<f32> = (0..dimension).map(|_| offset * bell(rng)).collect();
        let on_grid = rng.random_bool(0.4);
        let draw = |rng: &mut _, count, miss: f32| -> Vectors {
            if !on_grid {
                return around(rng, &centre, size, count);
            }
            // The first component fixes the step. The rest miss the grid, all on the same side.
            let level =
                |at: usize, rng: &mut _| if at == 0 { 127.0 } else { (20.0 + bell(rng)).round() + miss };
            (0..count).map(|_| (0..dimension).map(|at| size * level(at, rng)).collect()).collect()
        };
        let misses = [[0.49, 0.0], [0.0, 0.49], [0.49, 0.49]][rng.random_range(0..3)];
        let rows = draw(rng, if on_grid { 200 } else { ROWS }, misses[0]);
        let (frozen, vector) =
            (Model::with(&setup.device, field(dimension, metric), &rows).freeze(), draw(rng, 1, misses[1]));
        let ranking = frozen.verify(&vector, ROWS as u32);
        let ranking = ranking.get(0).unwrap();
        let at_each =
            ranking.iter().map(|hit| Query { threshold: Some(hit.score), ..Query::nearest(0, ROWS as u32) });
        for (rank, hits) in frozen.run(&vector, at_each.collect()).iter().enumerate() {
            let tied = ranking[rank..].iter().take_while(|hit| hit.score == ranking[rank].score).count();
            assert_eq!(hits.unwrap(), &ranking[..rank + tied], "seed {seed}, rank {rank}");
        }
    }
}

/// Exactness alone would allow rescoring everything. The offset is lost on codes that are not centred.
fn the_scan_leaves_few_rows_to_rescore(setup: &Setup) {
    let rng = &mut rng(13);
    // Manhattan has no bound tight enough to promise this.
    for metric in SCANNED_METRICS {
        let mut centre = vec![1.0; 64];
        centre[5] = 200.0;
        let mut rows = around(rng, &centre, 1.0, 30_000);
        rows[0] = vec![-1e12; 64];
        let mut model = Model::new(&setup.device, field(64, metric));
        rows.chunks(5000).for_each(|rows| model.add(rows));
        let (frozen, queries) = (model.freeze(), around(rng, &centre, 1.0, 32));
        let found = frozen.nearest(&queries, 10);
        frozen.check(&queries[0], 10, found.get(0).unwrap(), |_| true);
        let forced = setup.config.tuning.survivors_max.map_or(0, |_| 32);
        assert_eq!(found.work.fallbacks, forced, "{metric:?}");
        assert!(found.work.rows_rescored < 32 * 1500, "{metric:?}: {:?}", found.work);
    }
}

/// With room for 60 survivors, the threshold that a sample gives is too low, and the one that those 60 give is not.
fn a_query_that_overflows_is_scanned_again(setup: &Setup) {
    let rng = &mut rng(14);
    let device = setup.reopen(|config| {
        (config.tuning.survivors_max, config.tuning.always_scan) = (Some(60), true);
        config.tuning.cells = None;
    });
    let rows = random(rng, 100_000, 16);
    let frozen = Model::with(&device, field(16, Metric::L2), &rows).freeze();
    let queries = random(rng, 20, 16);
    let [first, second] = [(); 2].map(|()| frozen.nearest(&queries, 8));
    frozen.check(&queries[0], 8, second.get(0).unwrap(), |_| true);
    assert!(first.iter().eq(second.iter()));
    let rescans = matches!(device.info().id, DeviceChoice::Cuda(_) | DeviceChoice::Hip(_))
        && !device.info().features.iter().any(|feature| feature.starts_with("rocblas"));
    if rescans {
        assert!(first.work.fallbacks >= 5, "{:?}", first.work);
        assert_eq!(second.work.fallbacks, 0);
        let other = Model::with(&device, field(16, Metric::L2), &rows).freeze();
        assert_eq!(
            other.nearest(&[&queries[..]; 4].concat(), 8).work.fallbacks,
            0,
            "a large batch need not learn"
        );
        assert!(other.nearest(&queries, 8).work.fallbacks >= 5, "each table learns for itself");
    }
}

/// Three vectors are each stored a thousand times, so every k below ends inside a run of equal scores.
fn ties_go_by_write_ordinal_wherever_rows_lie(setup: &Setup) {
    const ROWS: u32 = 3000;
    // The ordinals are shuffled, and differ in both of their halves.
    let ordinal = |label: u32| u64::from(label * 1777 % ROWS) * 0x0123_4567;
    let vector = |label: u32| vec![(label % 3) as f32, 1.0, 0.0];
    let tags: Vec<_> = (0..ROWS).map(|label| RowTag { label, ordinal: ordinal(label) }).collect();
    let mut table = Model::new(&setup.device, field(3, Metric::Dot)).table;
    let first_key = table.append_tagged(&matrix(&(0..ROWS).map(vector).collect::<Vec<_>>()), &tags).unwrap();

    let check = |view: TableView, live: &[u32]| {
        // All the rows, then so few that they need no scan, and then so few that k takes them all.
        for (step, ks) in [(1, &[1, 10, 32, 100, 1000, 1100, 2100][..]), (17, &[10, 70]), (151, &[30])] {
            let mut expected: Vec<_> = live.iter().copied().step_by(step).collect();
            let filter = (step > 1).then(|| Predicate::Labels(expected.iter().copied().collect()).into());
            expected.sort_by_key(|&label| (2 - label % 3, ordinal(label)));
            for &k in ks {
                let queries = vec![Query { filter: filter.clone(), ..Query::nearest(0, k) }];
                let search = Search { queries, ..Search::nearest(matrix(&[vec![1.0; 3]]), k) };
                let found = view.search(search).unwrap().wait().unwrap();
                assert_eq!(
                    labels(found.get(0).unwrap()),
                    expected[..expected.len().min(k as usize)],
                    "k = {k}"
                );
            }
        }
    };
    check(table.view(), &(0..ROWS).collect::<Vec<_>>());
    let (dead, live): (Vec<_>, Vec<_>) = (0..ROWS).partition(|label| label % 7 == 0);
    dead.iter().for_each(|&label| table.remove(RowKey(first_key.0 + u64::from(label))));
    while table.compact_step(true).unwrap() {}
    check(table.view(), &live);
}
