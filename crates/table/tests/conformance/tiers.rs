//! Vectors that move between a card and the host, and the cache of those on the host.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::RngExt;
use truenear_core::{DenseField, Label, Metric, Predicate, Storage, Words};
use truenear_table::{Device, DeviceConfig, DeviceError, Query, Search, Tier};

use crate::Setup;
use crate::data::{field, random, rng};
use crate::model::{Frozen, Model, matrix};

crate::cases! {
    default_budgets_fit_the_memory_shared_with_the_host,
    vectors_spill_to_the_host_and_return,
    a_field_in_use_displaces_an_idle_one_and_no_other,
    a_full_host_refuses_rows_and_keeps_nothing_of_them,
    rows_make_room_for_a_column_that_found_none,
    nothing_is_spilled_for_room_that_cannot_be_made,
    cached_rows_are_never_stale,
    rescoring_warms_the_cache_unless_it_is_off,
    rows_of_another_size_win_a_share_of_the_cache,
    few_allowed_rows_are_bounded_before_they_are_fetched,
}

const BUDGET: u64 = 32 << 20;
/// The least budget holds about 3,200 such rows whole, and 15,000 split.
const DIMENSION: usize = 1024;

fn small(setup: &Setup, change: impl FnOnce(&mut DeviceConfig)) -> Device {
    setup.reopen(|config| {
        (config.memory_bytes, config.host_memory_bytes) = (Some(BUDGET), Some(256 << 20));
        config.tuning.segment_bytes = None;
        change(config);
    })
}

fn all_split(setup: &Setup, cache_bytes: u64) -> Device {
    small(setup, |config| (config.tuning.always_split, config.row_cache_bytes) = (true, Some(cache_bytes)))
}

fn balance(device: &Device) {
    let steps = (0..1000).take_while(|_| device.balance_step().unwrap()).count();
    assert!(steps < 1000 && device.memory().used_bytes <= BUDGET, "{steps} moves, {:?}", device.memory());
}

fn rows_in(model: &Model, tier: Tier) -> u64 {
    model.table.view().placement().iter().filter(|placed| placed.tier == tier).map(|placed| placed.rows).sum()
}

#[track_caller]
fn assert_reads_back(frozen: &Frozen, labels: &[Label]) {
    let rows = labels.iter().map(|&label| frozen.row(label)).collect();
    let values = frozen.view.gather(rows, None).unwrap().wait().unwrap().values;
    for (label, values) in labels.iter().zip(values.chunks(frozen.view.field().dimension as usize)) {
        assert!(values == frozen.rows[label].values, "label {label} reads back wrongly");
    }
}

#[track_caller]
fn assert_exact(frozen: &Frozen, vectors: &[Vec<f32>]) {
    for (hits, vector) in frozen.nearest(vectors, 10).iter().zip(vectors) {
        frozen.check(vector, 10, hits.unwrap(), |_| true);
    }
}

/// The cache works in the background, so `step` is repeated until it has had its effect.
#[track_caller]
fn repeat_until(mut step: impl FnMut() -> bool) {
    let patience = Instant::now() + Duration::from_secs(120);
    while !step() {
        assert!(Instant::now() < patience, "the cache did not follow the reads");
    }
}

fn vectors_spill_to_the_host_and_return(setup: &Setup) {
    let (rng, device) = (&mut rng(80), small(setup, |_| {}));
    let (mut model, vectors) =
        (Model::new(&device, field(DIMENSION, Metric::Cosine)), random(rng, 2, DIMENSION));
    model.add(&random(rng, 2000, DIMENSION));
    let early = model.freeze();
    let before = early.nearest(&vectors, 10);
    assert_eq!(rows_in(&model, Tier::Device), 2000);

    (0..3).for_each(|_| model.add(&random(rng, 1000, DIMENSION)));
    balance(&device);
    assert!(rows_in(&model, Tier::Split) > 2000 && device.tiers().moves[Tier::Split as usize] > 0);
    assert!(early.nearest(&vectors, 10).iter().eq(before.iter()), "an old view's answers changed");
    assert_exact(&model.freeze(), &vectors);
    assert_reads_back(&model.freeze(), &(0..5000).step_by(37).collect::<Vec<_>>());

    drop(early);
    (0..5000).filter(|label| label % 5 > 1).for_each(|label| model.delete(label));
    model.compact(true);
    balance(&device);
    assert_eq!((rows_in(&model, Tier::Device), device.host_memory().unwrap().used_bytes), (2000, 0));
    assert_exact(&model.freeze(), &vectors);
}

fn a_field_in_use_displaces_an_idle_one_and_no_other(setup: &Setup) {
    let (rng, device) = (&mut rng(81), small(setup, |config| config.idle_after = Duration::MAX));
    let (rows, vector) = (random(rng, 2200, DIMENSION), random(rng, 1, DIMENSION));
    let models =
        [Metric::Dot, Metric::L2].map(|metric| Model::with(&device, field(DIMENSION, metric), &rows));
    let [used, idle] =
        if rows_in(&models[0], Tier::Split) > 0 { [0, 1] } else { [1, 0] }.map(|at| &models[at]);
    assert_exact(&used.freeze(), &vector);
    balance(&device);
    assert_eq!(rows_in(used, Tier::Device), 2200);
    assert!(rows_in(idle, Tier::Split) > 1000);

    assert_exact(&idle.freeze(), &vector);
    balance(&device);
    let moves = device.tiers().moves;
    for model in [used, idle] {
        assert_exact(&model.freeze(), &vector);
        balance(&device);
    }
    assert_eq!(device.tiers().moves, moves, "two fields in use traded places");
}

fn a_full_host_refuses_rows_and_keeps_nothing_of_them(setup: &Setup) {
    let (rng, limit) = (&mut rng(82), 4 << 20);
    let device = small(setup, |config| config.host_memory_bytes = Some(limit));
    let mut model = Model::with(&device, field(DIMENSION, Metric::Dot), &random(rng, 200, DIMENSION));
    let refusal = model.table.append(&matrix(&vec![vec![1.0; DIMENSION]; 5000]), &[0; 5000]).unwrap_err();
    assert!(matches!(refusal, DeviceError::MemoryFull { .. }), "{refusal}");
    assert!(device.host_memory().unwrap().used_bytes <= limit);
    balance(&device);
    assert_eq!((rows_in(&model, Tier::Device), device.host_memory().unwrap().used_bytes), (200, 0));
    assert_exact(&model.freeze(), &random(rng, 1, DIMENSION));
}

fn rows_make_room_for_a_column_that_found_none(setup: &Setup) {
    let (rng, device) = (&mut rng(87), small(setup, |config| config.row_cache_bytes = Some(0)));
    let mut model = Model::with(&device, field(DIMENSION, Metric::Dot), &random(rng, 100, DIMENSION));
    model.table.reserve(6000).unwrap();
    // wgpu takes its scratch space only as it needs it, so it has more room to exhaust.
    let columns = (0..if device.memory().used_bytes < BUDGET / 4 * 3 { 7 } else { 2 }).map(|_| {
        let mut column = Words::default();
        column.set(450_000, 1);
        Predicate::Range { column, min: 0, max: 0 }
    });
    let filter = Some(Arc::new(Predicate::All(columns.collect())));
    let (frozen, vector) = (model.freeze(), random(rng, 1, DIMENSION));
    let attempt = || {
        let queries = vec![Query { filter: filter.clone(), ..Query::nearest(0, 5) }];
        frozen.view.search(Search { queries, ..Search::nearest(matrix(&vector), 5) }).unwrap().wait()
    };
    assert!(matches!(attempt(), Err(DeviceError::MemoryFull { .. })) && device.is_crowded());
    balance(&device);
    frozen.check(&vector[0], 5, attempt().unwrap().get(0).unwrap(), |_| true);
}

fn nothing_is_spilled_for_room_that_cannot_be_made(setup: &Setup) {
    for (host_bytes, wanted_bytes) in [(256 << 20, BUDGET), (1 << 20, 3 << 20)] {
        let (rng, device) =
            (&mut rng(88), small(setup, |config| config.host_memory_bytes = Some(host_bytes)));
        let mut model = Model::with(&device, field(DIMENSION, Metric::Dot), &random(rng, 200, DIMENSION));
        model.table.reserve(2600).unwrap();
        assert!(!device.make_room(wanted_bytes).unwrap());
        assert_eq!(device.host_memory().unwrap().used_bytes, 0);
    }
}

/// The cache has room for a tenth of the rows and the hot set moves, so its slots are used again and again.
fn cached_rows_are_never_stale(setup: &Setup) {
    for (dimension, storage) in [(32, Storage::F32), (37, Storage::F16)] {
        let field = DenseField { storage, ..field(dimension, Metric::L2) };
        let (rng, device) = (&mut rng(83), all_split(setup, 200 * field.row_bytes() as u64));
        let mut model = Model::with(&device, field, &random(rng, 2000, dimension));
        let mut previous = model.freeze();
        for round in 0..8 {
            let first = rng.random_range(0..1850);
            let hot: Vec<Label> = (first..first + 150).collect();
            let (frozen, start) = (model.freeze(), device.tiers().cache);
            repeat_until(|| {
                assert_reads_back(&frozen, &hot.repeat(20));
                let now = device.tiers().cache;
                now.admissions >= start.admissions + 50 && now.hits >= start.hits + 3000
            });
            model.put(&hot[..100], &random(rng, 100, dimension));
            if round % 3 == 2 {
                previous = model.freeze();
                model.compact(true);
            }
            for frozen in [&frozen, &previous, &model.freeze()] {
                assert_reads_back(frozen, &hot);
                assert_exact(frozen, &[frozen.rows[&hot[0]].values.clone()]);
            }
            assert!(device.tiers().cache.bytes <= 200 * field.row_bytes() as u64);
        }
        drop((model, previous));
        device.wait_until_freed().unwrap();
        let cache = device.tiers().cache;
        assert_eq!((cache.bytes, cache.rows, device.host_memory().unwrap().used_bytes), (0, 0, 0));
    }
}

fn rescoring_warms_the_cache_unless_it_is_off(setup: &Setup) {
    let rng = &mut rng(84);
    let (rows, vectors) = (random(rng, 3000, 48), random(rng, 3, 48));
    let [on, off] = [1 << 20, 0].map(|bytes| all_split(setup, bytes));
    let [cached, plain] =
        [&on, &off].map(|device| Model::with(device, field(48, Metric::Dot), &rows).freeze());
    let expected = plain.verify(&vectors, 10);
    repeat_until(|| {
        assert!(
            [&cached, &plain].iter().all(|frozen| frozen.nearest(&vectors, 10).iter().eq(expected.iter()))
        );
        on.tiers().cache.hits >= 100
    });
    assert_eq!(off.tiers().cache, Default::default());
}

fn rows_of_another_size_win_a_share_of_the_cache(setup: &Setup) {
    let (rng, device) = (&mut rng(85), all_split(setup, 512 << 10));
    let [wide, narrow] = [256, 16]
        .map(|width| Model::with(&device, field(width, Metric::Dot), &random(rng, 600, width)).freeze());
    let labels: Vec<Label> = (0..600).collect();
    repeat_until(|| {
        assert_reads_back(&wide, &labels);
        device.tiers().cache.rows == 512
    });
    repeat_until(|| {
        assert_reads_back(&narrow, &labels.repeat(10));
        device.tiers().cache.rows > 600
    });
    assert_reads_back(&wide, &labels);
}

fn few_allowed_rows_are_bounded_before_they_are_fetched(setup: &Setup) {
    let (rng, device) = (&mut rng(86), all_split(setup, 0));
    let frozen = Model::with(&device, field(64, Metric::Cosine), &random(rng, 5000, 64)).freeze();
    let mut column = Words::default();
    (0..5000).for_each(|label| column.set(label as usize, label % 20));
    let filter = Some(Arc::new(Predicate::Range { column, min: 3, max: 3 }));
    for (count, threshold) in [(1, None), (30, None), (2, Some(0.25))] {
        let vectors = random(rng, count, 64);
        let query = |at| Query { filter: filter.clone(), threshold, ..Query::nearest(at, 10) };
        let found = frozen.run(&vectors, (0..count).map(query).collect());
        for (hits, vector) in found.iter().zip(&vectors) {
            let reaches =
                |label| crate::model::truth(Metric::Cosine, vector, &frozen.rows[&label].values).0 >= 0.25;
            frozen.check(vector, 10, hits.unwrap(), |label| {
                label % 20 == 3 && (threshold.is_none() || reaches(label))
            });
        }
        assert!(found.work.rows_rescored <= 64 * count as u64, "{:?} of 250 allowed rows", found.work);
    }
}

fn default_budgets_fit_the_memory_shared_with_the_host(setup: &Setup) {
    let (card, host) = (setup.device.info(), truenear_table::Host::read());
    for choices in [&[card.id][..], &[card.id, truenear_table::DeviceChoice::Cpu]] {
        let devices = truenear_table::select(choices, &Default::default()).unwrap().devices;
        let budgets = devices.iter().map(|device| device.memory()).chain(devices[0].host_memory());
        let total_bytes: u64 = budgets.map(|memory| memory.budget_bytes).sum();
        assert!(
            (host.limit_bytes / 2..=host.limit_bytes / 8 * 7).contains(&total_bytes),
            "{total_bytes} of {host:?}"
        );
    }
}
