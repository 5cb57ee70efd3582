//! Large batches on tensor cores, with so few multiprocessors that each block meets many tiles of changing kinds.

use std::sync::Arc;

use truenear_core::{Metric, Predicate, Words};
use truenear_table::{Device, Query};

use crate::Setup;
use crate::data::{SCANNED_METRICS, Vectors, around, field, random, rng, scaled};
use crate::model::{Frozen, Model};

crate::cases! {
    long_scans_of_any_width_lose_no_row,
    long_scans_of_any_magnitude_lose_no_row,
    long_scans_follow_filters_that_open_and_close,
    a_short_tour_of_long_scans,
}

fn narrow(setup: &Setup) -> Device {
    setup.reopen(|config| config.tuning.multiprocessors = Some(2))
}

/// Each answer must be the start of the whole ranking, for which no row is ruled out.
fn scans_safely(
    frozen: &Frozen,
    vectors: &Vectors,
    batches: &[(usize, u32)],
    query: impl Fn(usize, u32) -> Query,
) {
    let ask = |count: usize, k| frozen.run(&vectors[..count], (0..count).map(|at| query(at, k)).collect());
    let whole = ask(vectors.len(), 65_537);
    for &(count, k) in batches {
        let found = ask(count, k);
        // A fallback would hide a scan that lost rows.
        assert_eq!(found.work.fallbacks, 0, "{:?}, {count} queries", frozen.view.field());
        for (at, (hits, all)) in found.iter().zip(whole.iter()).enumerate() {
            let (hits, all) = (hits.unwrap(), all.unwrap());
            assert_eq!(
                hits,
                &all[..all.len().min(k as usize)],
                "{:?}, query {at} of {count}",
                frozen.view.field()
            );
        }
    }
}

fn long_scans_of_any_width_lose_no_row(setup: &Setup) {
    let (rng, device) = (&mut rng(71), narrow(setup));
    // At these widths a Hopper block holds two tiles of queries, then one, and then none.
    for (dimension, metric) in
        [40, 128, 512, 520, 1200, 2400].into_iter().zip(SCANNED_METRICS.into_iter().cycle())
    {
        let frozen = Model::with(&device, field(dimension, metric), &random(rng, 5000, dimension)).freeze();
        let batches = [(40, 10), (128, 1), (130, 10), (256, 300), (384, 10)];
        scans_safely(&frozen, &random(rng, 384, dimension), &batches, Query::nearest);
    }
}

fn long_scans_of_any_magnitude_lose_no_row(setup: &Setup) {
    let (rng, device) = (&mut rng(72), narrow(setup));
    for metric in SCANNED_METRICS {
        for (offset, factor) in
            [(0.0, 1e-17), (0.0, 1e-12), (0.0, 1e7), (0.0, 1e12), (30.0, 1.0), (3000.0, 1e-3)]
        {
            let centre = scaled(&random(rng, 1, 70), offset).remove(0);
            let mut draw = |count| scaled(&around(rng, &centre, 1.0, count), factor);
            let (mut rows, queries) = (draw(6000), draw(200));
            // Some tiles have uneven norms.
            for row in rows[2000..3000].iter_mut().step_by(150) {
                row.iter_mut()
                    .zip(&centre)
                    .for_each(|(value, centre)| *value = 6.0 * *value - 5.0 * factor * centre);
            }
            let frozen = Model::with(&device, field(70, metric), &rows).freeze();
            scans_safely(&frozen, &queries, &[(64, 10), (200, 10)], Query::nearest);
        }
    }
}

fn long_scans_follow_filters_that_open_and_close(setup: &Setup) {
    let (rng, device) = (&mut rng(73), narrow(setup));
    let mut model = Model::with(&device, field(32, Metric::Cosine), &random(rng, 16_000, 32));
    (0..16_000).step_by(17).chain(9000..9700).for_each(|label| model.delete(label));
    let mut column = Words::default();
    (0..16_000).for_each(|label| column.set(label, (label / 1500 * 7 + label % 3) as u32 % 10));
    let query = |at: usize, k| {
        let filter = Predicate::Range { column: column.clone(), min: 0, max: at as u32 / 16 % 10 };
        Query { filter: at.is_multiple_of(5).then(|| Arc::new(filter)), ..Query::nearest(at, k) }
    };
    scans_safely(&model.freeze(), &random(rng, 256, 32), &[(64, 10), (128, 100), (256, 10)], query);
}

/// Small enough for a sanitizer.
fn a_short_tour_of_long_scans(setup: &Setup) {
    let rng = &mut rng(74);
    let frozen = Model::with(&narrow(setup), field(100, Metric::Dot), &random(rng, 2700, 100)).freeze();
    let queries = random(rng, 140, 100);
    for count in [40, 70, 140] {
        let found = frozen.nearest(&queries[..count], 20);
        frozen.check(&queries[count - 1], 20, found.get(count - 1).unwrap(), |_| true);
    }
}
