//! A first pass changes no answer, whatever its axes are. Every case here forces one.

use std::sync::Arc;

use rand::RngExt;
use rand::rngs::StdRng;
use truenear_core::{DenseField, Metric, Predicate, Storage};
use truenear_table::{Axes, Device, FirstPassWork, Query, Work};

use crate::Setup;
use crate::data::{SCANNED_METRICS, Vectors, around, decaying, field, random, rng, scaled};
use crate::model::{Frozen, Model, labels};

crate::cases! {
    a_short_tour_of_the_first_pass,
    a_first_pass_of_any_width_and_batch_size_is_exact,
    the_narrow_bound_holds_for_any_axes,
    a_query_wholly_outside_the_axes_finds_its_rows,
    a_first_pass_keeps_ties_in_write_order,
    a_first_pass_follows_writes_drift_and_compaction,
    queries_with_too_many_candidates_are_scanned_again,
    candidates_beyond_a_querys_room_are_tested_too,
    narrow_codes_give_way_to_rows,
}

/// Three widths of narrow code fit in half of this.
const DIMENSION: usize = 500;
const WIDTHS: usize = 3;

fn forced(setup: &Setup) -> Device {
    setup.reopen(|config| (config.tuning.first_pass, config.tuning.always_scan) = (Some(true), true))
}

/// Each axis is one of the components, from `first` on and round again.
fn components(width: u32, dimension: usize, first: usize) -> Vec<f32> {
    let axis = |axis: usize| {
        (0..dimension).map(move |at| f32::from(axis < dimension && at == (first + axis) % dimension))
    };
    (0..Axes::levels(width).last().unwrap().end).flat_map(axis).collect()
}

/// Searches at each width in turn. The answers must be the start of a ranking that is too long for a first pass, and
/// that is held to float64.
fn agrees(frozen: &Frozen, vectors: &[Vec<f32>], k: u32, query: impl Fn(usize, u32) -> Query) -> Work {
    let ask = |k| frozen.run(vectors, (0..vectors.len()).map(|at| query(at, k)).collect());
    let (plain, mut work) = (ask(300), Work::default());
    assert_eq!(plain.work.narrowed, 0);
    if query(0, k).filter.is_none() {
        frozen.check(&vectors[0], 300, plain.get(0).unwrap(), |_| true);
    }
    for _ in 0..WIDTHS {
        let found = ask(k);
        for (at, (hits, all)) in found.iter().zip(plain.iter()).enumerate() {
            let (hits, all) = (hits.unwrap(), all.unwrap());
            assert_eq!(hits, &all[..all.len().min(k as usize)], "{:?}, query {at}", frozen.view.field());
        }
        work += found.work;
    }
    work
}

/// As `agrees`, and with no fallback, which would hide a pass that lost rows.
fn is_exact(frozen: &Frozen, vectors: &[Vec<f32>], k: u32) {
    let work = agrees(frozen, vectors, k, Query::nearest);
    assert_eq!(work.narrowed, work.queries, "{:?}: {work:?}", frozen.view.field());
    assert_ne!(work.first_pass, FirstPassWork::Absent);
    // Every hit has been kept, and no row is kept twice.
    if let FirstPassWork::Counted(kept) = work.first_pass
        && !kept.is_estimated
    {
        let rows = frozen.view.live_rows();
        let (least, most) = (work.queries * u64::from(k.min(rows)), work.queries * u64::from(rows));
        assert!((least..=most).contains(&kept.rows), "{:?}: {work:?}", frozen.view.field());
    }
}

/// Small enough for a sanitizer.
fn a_short_tour_of_the_first_pass(setup: &Setup) {
    let rng = &mut rng(80);
    let device = setup.reopen(|config| {
        let tuning = &mut config.tuning;
        (tuning.first_pass, tuning.always_scan) = (Some(true), true);
        (tuning.survivors_max, tuning.multiprocessors) = (Some(100), Some(4));
    });
    let frozen = Model::with(&device, field(330, Metric::Dot), &decaying(rng, 700, 330, 0)).freeze();
    for count in [1, 3, 20] {
        let queries = decaying(rng, count, 330, 0);
        let found = frozen.nearest(&queries, 5);
        frozen.check(&queries[count - 1], 5, found.get(count - 1).unwrap(), |_| true);
        assert!(found.work.narrowed > 0, "{:?}", found.work);
    }
}

fn a_first_pass_of_any_width_and_batch_size_is_exact(setup: &Setup) {
    let (rng, device) = (&mut rng(81), forced(setup));
    for (metric, storage) in SCANNED_METRICS.into_iter().zip([Storage::F32, Storage::F16, Storage::F32]) {
        let offset = random(rng, 1, DIMENSION).remove(0);
        let mut draw = |count| -> Vectors {
            let shift =
                |row: Vec<f32>| row.iter().zip(&offset).map(|(value, offset)| value + 0.1 * offset).collect();
            decaying(rng, count, DIMENSION, 0).into_iter().map(shift).collect()
        };
        let (rows, queries) = (draw(6000), draw(260));
        let frozen = Model::with(&device, DenseField { storage, ..field(DIMENSION, metric) }, &rows).freeze();
        for (count, k) in [(1, 10), (1, 256), (3, 1), (9, 100), (64, 10), (130, 256), (260, 10)] {
            is_exact(&frozen, &queries[..count], k);
        }
        let filtered = |at: usize, k| {
            let filter = Predicate::Labels((0..6000).step_by(2 + 7 * (at % 4)).collect());
            Query { filter: (at % 5 < 4).then(|| Arc::new(filter)), ..Query::nearest(at, k) }
        };
        for count in [1, 4, 40] {
            agrees(&frozen, &queries[..count], 10, filtered);
        }
    }
}

/// Each row's own score is given as a threshold, so a bound that is too low for any row loses it. The bound is at its
/// tightest in few dimensions, and where the query and the rows point the same way.
fn the_narrow_bound_holds_for_any_axes(setup: &Setup) {
    const ROWS: usize = 150;
    let device = forced(setup);
    for seed in 0..48 {
        let rng = &mut rng(2000 + seed as u64);
        let (metric, dimension) =
            (SCANNED_METRICS[seed % 3], [1, 2, 3, 70, 200, 250][rng.random_range(0..6)]);
        let size = 10f32.powi(rng.random_range(-20..9));
        let (along, spread) = (random(rng, 1, dimension), [1.0, 1e-3][rng.random_range(0..2)]);
        let draw = |rng: &mut StdRng| {
            let factor = size * rng.random_range(-2.0..2.0);
            scaled(&around(rng, &along[0], spread, 1), factor).remove(0)
        };
        let (rows, vector): (Vectors, _) = ((0..ROWS).map(|_| draw(rng)).collect(), [draw(rng)]);
        let mut model = Model::with(&device, field(dimension, metric), &rows);
        let width = dimension.next_multiple_of(64) as u32;
        let count = Axes::levels(width).last().unwrap().end;
        match seed / 3 % 4 {
            0 => Ok(()),
            1 => model.table.set_axes(width, &components(width, dimension, seed)),
            2 => model.table.set_axes(width, &scaled(&random(rng, count, dimension), 1e6).concat()),
            _ => model.table.set_axes(width, &vec![f32::from(seed % 2 == 0); count * dimension]),
        }
        .unwrap();
        let frozen = model.freeze();
        let ranking = frozen.verify(&vector, 300);
        let ranking = ranking.get(0).unwrap();
        for ranks in [0..ROWS, 0..1, 1..4, 70..71, 140..144, 0..ROWS] {
            let at = |rank: usize| Query { threshold: Some(ranking[rank].score), ..Query::nearest(0, 256) };
            let found = frozen.run(&vector, ranks.clone().map(at).collect());
            assert_eq!(found.work.narrowed, ranks.len() as u64);
            for (rank, hits) in ranks.zip(found.iter()) {
                let tied = ranking[rank..].iter().take_while(|hit| hit.score == ranking[rank].score).count();
                assert_eq!(hits.unwrap(), &ranking[..rank + tied], "seed {seed}, rank {rank}");
            }
        }
    }
}

fn a_query_wholly_outside_the_axes_finds_its_rows(setup: &Setup) {
    let (rng, device) = (&mut rng(82), forced(setup));
    let outside = |mut row: Vec<f32>| {
        row[..300].fill(0.0);
        row
    };
    for metric in SCANNED_METRICS {
        let queries: Vectors = random(rng, 20, DIMENSION).into_iter().map(outside).collect();
        let mut rows = decaying(rng, 3000, DIMENSION, 0);
        for (at, query) in queries.iter().enumerate() {
            rows[149 * at + 7] = outside(around(rng, query, 0.1, 1).remove(0));
        }
        let mut model = Model::with(&device, field(DIMENSION, metric), &rows);
        model.table.set_axes(256, &components(256, DIMENSION, 0)).unwrap();
        let frozen = model.freeze();
        for count in [1, 4, 20] {
            is_exact(&frozen, &queries[..count], 5);
            let found = frozen.nearest(&queries[..count], 1);
            assert!(found.iter().zip(0..).all(|(hits, at)| labels(hits.unwrap()) == [149 * at + 7]));
        }
    }
}

fn a_first_pass_keeps_ties_in_write_order(setup: &Setup) {
    let (rng, device) = (&mut rng(83), forced(setup));
    for metric in SCANNED_METRICS {
        let (mut rows, copied) =
            (decaying(rng, 5000, DIMENSION, 0), scaled(&decaying(rng, 1, DIMENSION, 0), 3.0));
        rows.iter_mut().skip(3).step_by(40).for_each(|row| row.clone_from(&copied[0]));
        let frozen = Model::with(&device, field(DIMENSION, metric), &rows).freeze();
        for (count, k) in [(1, 10), (30, 10), (30, 100)] {
            let queries = vec![copied[0].clone(); count];
            is_exact(&frozen, &queries, k);
            let expected: Vec<_> = (3..).step_by(40).take(k as usize).collect();
            assert_eq!(labels(frozen.nearest(&queries, k).get(count - 1).unwrap()), expected);
        }
    }
}

/// Each step's rows vary along other components than the last step's, so the axes are always partly stale.
fn a_first_pass_follows_writes_drift_and_compaction(setup: &Setup) {
    let rng = &mut rng(84);
    let mut model = Model::new(&forced(setup), field(DIMENSION, Metric::L2));
    let mut earlier = Vec::new();
    for (step, count) in [1200, 1, 90, 900, 130, 1500].into_iter().enumerate() {
        let mut rows = decaying(rng, count, DIMENSION, 80 * step);
        // This moves the centre too.
        rows.iter_mut().for_each(|row| row[step] += 4.0 * step as f32);
        model.add(&rows);
        let queries = [around(rng, &rows[count - 1], 0.01, 2), decaying(rng, 6, DIMENSION, 0)].concat();
        (0..model.rows.len() as u32).step_by(step + 2).for_each(|label| model.delete(label));
        model.put(&[5], &queries[..1]);
        earlier.push((model.freeze(), queries));
        model.compact(step % 2 == 1);
        for (frozen, queries) in
            [(&model.freeze(), &earlier[step].1), (&earlier[step / 2].0, &earlier[step / 2].1)]
        {
            is_exact(frozen, &queries[..1], 10);
            is_exact(frozen, queries, 10);
        }
    }
}

/// The axes leave out all that the hard queries look for, so nearly every row is a candidate for them.
fn queries_with_too_many_candidates_are_scanned_again(setup: &Setup) {
    let rng = &mut rng(85);
    let device = setup.reopen(|config| {
        let tuning = &mut config.tuning;
        (tuning.first_pass, tuning.always_scan, tuning.survivors_max) = (Some(true), true, Some(300));
        tuning.cells = None;
    });
    let mut model = Model::with(&device, field(200, Metric::Dot), &random(rng, 9000, 200));
    model.table.set_axes(128, &components(128, 200, 0)).unwrap();
    let frozen = model.freeze();
    // Few hard queries are scanned singly. Of many in a large batch, most are left to the second scan.
    for (count, hard) in [(20, 20), (80, 3), (80, 80)] {
        let mut queries = random(rng, count, 200);
        queries[hard..].iter_mut().for_each(|query| query[120..].fill(0.0));
        queries[..hard].iter_mut().for_each(|query| query[..120].fill(0.0));
        is_exact(&frozen, &queries, 5);
    }
}

/// One row in 25 lies outside the axes, as the queries do. Those are a few times as many as a query has room for.
fn candidates_beyond_a_querys_room_are_tested_too(setup: &Setup) {
    let rng = &mut rng(88);
    let device = setup.reopen(|config| {
        let tuning = &mut config.tuning;
        (tuning.first_pass, tuning.always_scan, tuning.survivors_max) = (Some(true), true, Some(60));
    });
    let (mut rows, mut queries) = (random(rng, 9000, 200), random(rng, 70, 200));
    for (at, row) in rows.iter_mut().enumerate() {
        row[if at % 25 == 0 { 0..120 } else { 120..200 }].fill(0.0);
    }
    queries.iter_mut().for_each(|query| query[..120].fill(0.0));
    let mut model = Model::with(&device, field(200, Metric::Dot), &rows);
    model.table.set_axes(128, &components(128, 200, 0)).unwrap();
    let frozen = model.freeze();
    [9, 70].into_iter().for_each(|count| is_exact(&frozen, &queries[..count], 5));
}

/// As many rows fit a card with a first pass as without one.
fn narrow_codes_give_way_to_rows(setup: &Setup) {
    let (rows, query) = (decaying(&mut rng(86), 500, 128, 0), decaying(&mut rng(87), 1, 128, 0));
    let fill = |first_pass| {
        let device = setup.reopen(|config| {
            (config.memory_bytes, config.host_memory_bytes) = (Some(32 << 20), Some(0));
            let tuning = &mut config.tuning;
            (tuning.first_pass, tuning.always_scan, tuning.always_split) = (Some(first_pass), true, false);
        });
        let (mut model, mut narrowed) = (Model::new(&device, field(128, Metric::Dot)), Vec::new());
        while model.table.reserve(rows.len()).is_ok() {
            model.add(&rows);
            narrowed.push(
                Frozen { view: model.table.view(), rows: Default::default() }
                    .nearest(&query, 1)
                    .work
                    .narrowed,
            );
        }
        narrowed
    };
    let (with, without) = (fill(true), fill(false));
    assert_eq!((with.len(), with[0], with[with.len() - 1]), (without.len(), 1, 0));
    assert!(!without.contains(&1));
}
