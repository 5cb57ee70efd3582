//! Tables too large for 32-bit offsets, or for a small sample. These run only on a card with room for them.

use std::time::{Duration, Instant};

use truenear_core::{DenseField, Metric, Storage};
use truenear_table::{Query, Table};

use crate::Setup;
use crate::data::{Vectors, around, decaying, field, random, rng};
use crate::model::{Frozen, Model, labels, matrix};

crate::cases! {
    rows_past_two_to_the_32_elements_are_found,
    overflowing_queries_fall_back_beside_others,
    a_first_pass_comes_and_goes_with_the_rows_and_the_queries,
}

pub const BYTES: u64 = 64 << 30;

/// Once in ordinary segments, and once with 2^32 elements in a single one.
fn rows_past_two_to_the_32_elements_are_found(setup: &Setup) {
    const DIMENSION: usize = 16_384;
    const BLOCK: u32 = 1024;
    let rng = &mut rng(60);
    let (filler, planted) = (matrix(&random(rng, BLOCK as usize, DIMENSION)), random(rng, 20, DIMENSION));
    for (segment_bytes, storage) in [(None, Storage::F32), (Some(u64::MAX), Storage::F16)] {
        let device = setup.reopen(|config| {
            (config.memory_bytes, config.tuning.segment_bytes) = (Some(40 << 30), segment_bytes)
        });
        let mut table = Table::new(&device, DenseField { storage, ..field(DIMENSION, Metric::Cosine) });
        let (filler, mut rows) = (filler.to_storage(storage), 0);
        table.reserve(264_000).unwrap();
        // Elements pass 2^31 at row 131,072, and 2^32 at row 262,144.
        for (plant, blocks) in [128, 127, 1, 0].into_iter().enumerate() {
            for _ in 0..blocks {
                table.append(&filler, &[u32::MAX; BLOCK as usize]).unwrap();
            }
            let (part, labels) =
                (&planted[5 * plant..][..5], (5 * plant as u32..).take(5).collect::<Vec<_>>());
            table.append(&matrix(part).to_storage(storage), &labels).unwrap();
            rows += blocks * BLOCK + 5;
        }
        assert!(u64::from(rows - 10) * DIMENSION as u64 > 1 << 32);
        let frozen = Frozen { view: table.view(), rows: Default::default() };
        for (count, threshold) in [(20, None), (20, Some(0.9)), (1, Some(0.9))] {
            let queries = (20 - count..20).map(|at| Query { threshold, ..Query::nearest(at, 1) }).collect();
            for (hits, label) in frozen.run(&planted, queries).iter().zip(20 - count as u32..) {
                let best = hits.unwrap()[0];
                assert!(best.label == label && best.score > 0.9999, "{best:?}, not {label}");
            }
        }
    }
}

fn overflowing_queries_fall_back_beside_others(setup: &Setup) {
    let rng = &mut rng(61);
    let mut rows = random(rng, 200_000, 32);
    let copied = rows[0].clone();
    rows.splice(100_000..100_000, around(rng, &copied, 0.0, 60_000));
    let frozen = Model::with(&setup.device, field(32, Metric::Cosine), &rows).freeze();
    let queries: Vec<_> =
        (0..10).map(|at| copied.iter().map(|v| if at % 2 == 0 { *v } else { -v }).collect()).collect();
    let found = frozen.verify(&queries, 10);
    assert_eq!(found.work.fallbacks, 5);
    assert_eq!(labels(found.get(8).unwrap()), [0].into_iter().chain(100_000..100_009).collect::<Vec<_>>());
}

/// Nothing is forced here. Axes are trained in the background, so each change is waited for.
fn a_first_pass_comes_and_goes_with_the_rows_and_the_queries(setup: &Setup) {
    const DIMENSION: usize = 1024;
    const ROWS: usize = 120_000;
    let (rng, device) = (&mut rng(62), setup.reopen(|_| ()));
    let mut model = Model::new(&device, field(DIMENSION, Metric::Cosine));
    let replace = |model: &mut Model, rows: Vectors| {
        model.put(&(0..ROWS as u32).collect::<Vec<_>>(), &rows);
        model.compact(true);
        model.freeze()
    };
    // Ends once a hundred searches in a row have had a first pass, or have had none.
    let settles = |frozen: &Frozen, queries: &Vectors, is_narrowed: bool| {
        let (plain, deadline, mut run) =
            (frozen.nearest(queries, 300), Instant::now() + Duration::from_secs(120), 0);
        frozen.check(&queries[0], 300, plain.get(0).unwrap(), |_| true);
        for (query, expected) in queries.chunks(1).zip(plain.iter()).collect::<Vec<_>>().into_iter().cycle() {
            let found = frozen.nearest(query, 10);
            assert_eq!(found.get(0).unwrap(), &expected.unwrap()[..10]);
            run = if (found.work.narrowed == 1) == is_narrowed { run + 1 } else { 0 };
            assert!(Instant::now() < deadline, "the first pass never became {is_narrowed}");
            if run == 100 {
                break;
            }
        }
    };
    // The second rows lie outside the axes of the first.
    for first in [0, 600] {
        let frozen = replace(&mut model, decaying(rng, ROWS, DIMENSION, first));
        settles(&frozen, &decaying(rng, 40, DIMENSION, first), true);
        settles(&frozen, &decaying(rng, 40, DIMENSION, (first + 700) % DIMENSION), false);
        settles(&frozen, &decaying(rng, 40, DIMENSION, first), true);
    }
    let with_narrow_codes = device.memory();
    let frozen = replace(&mut model, random(rng, ROWS, DIMENSION));
    let (queries, deadline) = (random(rng, 40, DIMENSION), Instant::now() + Duration::from_secs(120));
    let beside_rows = |memory: truenear_table::MemoryUse| (memory.used_bytes - memory.row_bytes) as usize;
    while beside_rows(device.memory()) + ROWS * DIMENSION / 4 > beside_rows(with_narrow_codes) {
        assert!(Instant::now() < deadline, "evenly spread rows kept their narrow codes");
        settles(&frozen, &queries, false);
    }
}
