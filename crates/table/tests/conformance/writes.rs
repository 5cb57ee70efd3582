//! Writes, deletes and compaction, against searches.

use std::sync::mpsc;

use rand::RngExt;
use truenear_core::{DenseField, Metric, Storage};
use truenear_table::{DeviceError, Table};

use crate::Setup;
use crate::data::{METRICS, around, field, random, rng};
use crate::model::{Frozen, Model, labels, matrix};

crate::cases! {
    all_the_best_rows_deleted,
    a_row_written_again_ties_last,
    searches_during_overwrites_see_their_own_view,
    random_histories_keep_old_views_exact,
    a_full_budget_refuses_rows_until_deletes_make_room,
}

fn all_the_best_rows_deleted(setup: &Setup) {
    let rng = &mut rng(40);
    for metric in METRICS {
        let (mut model, vector) =
            (Model::with(&setup.device, field(19, metric), &random(rng, 4000, 19)), random(rng, 1, 19));
        let ranking = labels(model.freeze().nearest(&vector, 4000).get(0).unwrap());
        for gone in [10, 2000, 3995, 4000] {
            ranking[..gone].iter().for_each(|&label| model.delete(label));
            assert_eq!(
                labels(model.freeze().verify(&vector, 10).get(0).unwrap()),
                ranking[gone..4000.min(gone + 10)]
            );
        }
    }
}

fn a_row_written_again_ties_last(setup: &Setup) {
    let same = vec![vec![1.0, 2.0, 3.0]; 600];
    let mut model = Model::with(&setup.device, field(3, Metric::L2), &same);
    model.delete(0);
    model.put(&[1], &same[..1]);
    model.put(&[0], &same[..1]);
    for _ in 0..2 {
        assert_eq!(labels(model.freeze().verify(&same[..1], 600).get(0).unwrap())[597..], [599, 1, 0]);
        model.compact(true);
    }
}

fn searches_during_overwrites_see_their_own_view(setup: &Setup) {
    let (publish, views) = mpsc::sync_channel::<Frozen>(4);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let rng = &mut rng(41);
            let mut model = Model::with(&setup.device, field(24, Metric::L2), &random(rng, 1000, 24));
            for round in 0..40 {
                let first = rng.random_range(0..800);
                // The data drifts, so the centre moves under the searches too.
                model.put(
                    &(first..first + 200).collect::<Vec<_>>(),
                    &around(rng, &[round as f32; 24], 1.0, 200),
                );
                model.table.compact_step(false).unwrap();
                publish.send(model.freeze()).unwrap();
            }
        });
        let rng = &mut rng(42);
        for (round, frozen) in views.into_iter().enumerate() {
            frozen.verify(&around(rng, &[round as f32; 24], 1.0, 6), 10);
        }
    });
}

fn random_histories_keep_old_views_exact(setup: &Setup) {
    for seed in 0..6 {
        let rng = &mut rng(430 + seed);
        let (dimension, storage) = [(5, Storage::F16), (32, Storage::F32)][seed as usize % 2];
        let field = DenseField { storage, ..field(dimension, METRICS[seed as usize % METRICS.len()]) };
        let (mut model, mut views) = (Model::new(&setup.device, field), Vec::new());
        for _ in 0..40 {
            let (first, count) = (rng.random_range(0..1500), rng.random_range(1..700));
            match rng.random_range(0..6) {
                0..=2 => model.put(
                    &(first..first + count).collect::<Vec<_>>(),
                    &random(rng, count as usize, dimension),
                ),
                3 => (first..first + 2 * count)
                    .step_by(rng.random_range(1..4))
                    .for_each(|label| model.delete(label)),
                4 => model.table.reserve(count as usize).unwrap(),
                _ => model.compact(rng.random()),
            }
            views.push(model.freeze());
        }
        for frozen in views.iter().rev().step_by(2) {
            assert_eq!(frozen.view.live_rows() as usize, frozen.rows.len());
            assert!(frozen.rows.values().all(|stored| frozen.view.row(stored.key).is_some()));
            frozen.verify(&random(rng, 2, dimension), 8);
        }
    }
}

fn a_full_budget_refuses_rows_until_deletes_make_room(setup: &Setup) {
    let (rng, budget) = (&mut rng(44), 32 << 20);
    let device = setup.reopen(|config| {
        (config.memory_bytes, config.host_memory_bytes) = (Some(budget), Some(0));
        config.tuning.segment_bytes = None;
    });
    let (mut table, rows) = (Table::new(&device, field(256, Metric::Dot)), random(rng, 500, 256));
    let (block, mut keys) = (matrix(&rows), Vec::new());
    for _ in 0..3 {
        let refusal = loop {
            match table.append(&block, &[7; 500]) {
                Ok(first) => keys.extend((0..500).map(|at| truenear_table::RowKey(first.0 + at))),
                Err(error) => break error,
            }
        };
        assert!(matches!(refusal, DeviceError::MemoryFull { .. }), "{refusal}");
        assert!(keys.len() * 256 * 4 > budget as usize / 4 && device.memory().used_bytes <= budget);
        let frozen = Frozen { view: table.view(), rows: Default::default() };
        assert_eq!(
            (frozen.view.live_rows() as usize, frozen.nearest(&rows[..1], 3).hit_count()),
            (keys.len(), 3)
        );
        drop(frozen);
        keys.extract_if(.., |_| rng.random()).for_each(|key| table.remove(key));
        while table.compact_step(true).unwrap() {}
        let before = keys.len();
        table.reserve(before / 2).unwrap();
    }
    drop(table);
    device.wait_until_freed().unwrap();
    assert_eq!(device.memory().row_bytes, 0);
}
