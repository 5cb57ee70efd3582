//! Searches through an IVF index.

use std::collections::HashSet;
use std::sync::Arc;

use truenear_core::{DenseField, Label, Metric, Predicate, Storage};
use truenear_table::{
    Centroids, DeviceChoice, DeviceError, Found, Ivf, ListUse, MultiDeviceView, Query, QueryFault, Search,
    train,
};

use crate::data::{SCANNED_METRICS, Vectors, around, field, random, rng, scaled};
use crate::model::{Frozen, Model, labels, matrix};
use crate::{Setup, cases};

cases![
    probing_every_list_is_exact,
    a_probed_list_is_searched_exactly_and_no_other_is,
    training_finds_the_clusters,
    lists_follow_writes_deletes_and_compaction,
    queries_that_the_lists_leave_short_are_searched_exactly,
    a_small_table_is_searched_exactly_when_that_is_quicker,
    list_memory_is_charged_and_comes_back,
    vectors_leave_a_full_card_to_make_room_for_lists,
];

fn whole(frozen: &Frozen) -> MultiDeviceView {
    frozen.view.clone().into()
}

fn keeps_lists(setup: &Setup) -> bool {
    !matches!(setup.device.info().id, DeviceChoice::Wgpu(_))
}

/// Whether the set-up lets a query be answered from its lists.
fn answers_from_lists(setup: &Setup) -> bool {
    keeps_lists(setup) && setup.config.tuning.survivors_max.is_none()
}

fn file_all(ivf: &mut Ivf, frozen: &Frozen) -> Result<(), DeviceError> {
    let view = whole(frozen);
    ivf.follow(&view);
    while let Some(filed) = ivf.assign(&view, true)? {
        *ivf = filed;
    }
    assert_eq!(ivf.waiting_rows(&view), 0);
    Ok(())
}

fn filed(centroids: Arc<Centroids>, frozen: &Frozen) -> Ivf {
    let mut ivf = Ivf::new(centroids);
    file_all(&mut ivf, frozen).unwrap();
    ivf
}

fn trained(frozen: &Frozen, lists: u32) -> Ivf {
    filed(train::<DeviceError>(&whole(frozen), lists, |_| Ok(())).unwrap(), frozen)
}

fn probe(ivf: &Ivf, frozen: &Frozen, search: Search, probes: u32) -> Found {
    let probes = vec![probes; search.queries.len()];
    pollster::block_on(ivf.search(&whole(frozen), search, probes, ListUse::ListsOnly)).unwrap()
}

fn assert_exact(ivf: &Ivf, frozen: &Frozen, queries: &[Vec<f32>], k: u32) -> Found {
    let found = probe(ivf, frozen, Search::nearest(matrix(queries), k), u32::MAX);
    let exact = frozen.nearest(queries, k);
    assert!(found.iter().eq(exact.iter()), "{:?}, {} queries, k = {k}", frozen.view.field(), queries.len());
    found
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

fn probing_every_list_is_exact(setup: &Setup) {
    let shapes = [(3, Storage::F32, 1), (70, Storage::F16, 7), (200, Storage::F32, 140)];
    for (metric, (dimension, storage, lists)) in SCANNED_METRICS.into_iter().cycle().skip(1).zip(shapes) {
        let rng = &mut rng(dimension as u64);
        let offset = &random(rng, 1, dimension)[0];
        let mut rows = around(rng, offset, 0.3, 900);
        rows.extend([vec![0.0; dimension], rows[5].clone(), rows[5].clone()]);
        let frozen =
            Model::with(&setup.device, DenseField { storage, ..field(dimension, metric) }, &rows).freeze();
        let (ivf, mut queries) = (trained(&frozen, lists), around(rng, offset, 0.3, 45));
        queries[0] = rows[5].clone();
        for (count, k) in [(1, 1), (9, 1000), (45, 10)] {
            let found = assert_exact(&ivf, &frozen, &queries[..count], k);
            if answers_from_lists(setup) && setup.config.tuning.always_scan {
                assert_eq!((found.work.probed, found.repeated), (count as u64, 0), "{metric:?}");
            }
        }
    }
}

fn a_probed_list_is_searched_exactly_and_no_other_is(setup: &Setup) {
    for metric in SCANNED_METRICS {
        let frozen = Model::with(&setup.device, field(40, metric), &near_axes(1, 1500, 5, 40)).freeze();
        let ivf = filed(axes(field(40, metric), 6), &frozen);
        // Each query lies between two clusters, a little nearer to the first.
        let mut queries = near_axes(2, 20, 5, 40);
        for (at, query) in queries.iter_mut().enumerate() {
            (query[at % 5], query[(at + 1) % 5]) = (1.0, 0.96);
        }
        let probes: Vec<u32> = (0..20).map(|at| 1 + at / 10).collect();
        let search = Search::nearest(matrix(&queries), 30);
        let view = whole(&frozen);
        let found =
            pollster::block_on(ivf.search(&view, search, probes.clone(), ListUse::ListsOnly)).unwrap();
        for (at, query) in queries.iter().enumerate() {
            let is_probed = |label: Label| (label + 5 - at as u32 % 5) % 5 < probes[at];
            let is_exact = found.work.probed == 0;
            frozen.check(query, 30, found.get(at).unwrap(), |label| is_exact || is_probed(label));
        }
        if answers_from_lists(setup) {
            assert_eq!(found.work.probed, 20);
            assert_ne!(found.get(0), frozen.nearest(&queries, 30).get(0));
        }
    }
}

fn training_finds_the_clusters(setup: &Setup) {
    for metric in SCANNED_METRICS {
        let frozen = Model::with(&setup.device, field(12, metric), &near_axes(3, 600, 6, 12)).freeze();
        let run = || train::<DeviceError>(&whole(&frozen), 18, |_| Ok(())).unwrap();
        let centroids = run();
        let axis = |centroid: &[f32]| centroid.iter().position(|&value| value > 0.85).expect("a pure list");
        assert_eq!(centroids.values().chunks(12).map(axis).collect::<HashSet<_>>().len(), 6, "{metric:?}");
        if metric == Metric::L2 {
            assert_eq!(centroids.values(), run().values());
            let stop = |share| if share > 0.25 { Err(DeviceError::DeadlineExceeded) } else { Ok(()) };
            assert_eq!(train(&whole(&frozen), 18, stop).err(), Some(DeviceError::DeadlineExceeded));
        }
    }
}

fn lists_follow_writes_deletes_and_compaction(setup: &Setup) {
    let (shape, queries) = (field(24, Metric::L2), near_axes(5, 6, 4, 24));
    let mut model = Model::with(&setup.device, shape, &near_axes(4, 2500, 4, 24));
    let first = model.freeze();
    let mut ivf = filed(axes(shape, 4), &first);
    let (original, mut probed) = (ivf.clone(), 0);
    for round in 0..8 {
        match round % 4 {
            0 => model.add(&near_axes(round.into(), 150, 4, 24)),
            1 => (0..2500).filter(|label| label % 7 < round).for_each(|label| model.delete(label)),
            2 => model.put(&(0..70).map(|at| 31 * at).collect::<Vec<_>>(), &near_axes(9, 70, 4, 24)),
            _ => (600 * round / 4..700 * round / 3).for_each(|label| model.delete(label)),
        }
        if round % 2 == 1 {
            model.compact(true);
        }
        let frozen = model.freeze();
        ivf.follow(&whole(&frozen));
        probed += assert_exact(&ivf, &frozen, &queries, 25).work.probed;
        if round % 3 == 2 {
            file_all(&mut ivf, &frozen).unwrap();
            assert_exact(&ivf, &frozen, &queries, 25);
        }
    }
    assert_exact(&original, &first, &queries, 25);
    assert!(probed == 8 * 6 || !answers_from_lists(setup), "{probed}");

    // Rows that lie far away give the table a new centre.
    model.add(&around(&mut rng(6), &[9.0; 24], 0.1, 5000));
    let (frozen, far) = (model.freeze(), around(&mut rng(7), &[9.0; 24], 0.1, 2));
    assert_exact(&original, &first, &queries, 25);
    file_all(&mut ivf, &frozen).unwrap();
    assert_exact(&ivf, &frozen, &[queries, far].concat(), 25);
}

fn queries_that_the_lists_leave_short_are_searched_exactly(setup: &Setup) {
    let shape = field(16, Metric::Cosine);
    let frozen = Model::with(&setup.device, shape, &near_axes(8, 1600, 4, 16)).freeze();
    let (ivf, mut vectors) = (filed(axes(shape, 4), &frozen), near_axes(9, 2, 1, 16));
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
    let found = probe(&ivf, &frozen, Search { queries, ..Search::nearest(matrix(&vectors), 1) }, 1);
    assert!(found.iter().eq(exact.iter()));
    assert_eq!(found.get(5), Err(QueryFault::NotFinite));
    assert!(found.repeated == 2 || !answers_from_lists(setup), "{}", found.repeated);
}

fn a_small_table_is_searched_exactly_when_that_is_quicker(setup: &Setup) {
    let frozen = Model::with(&setup.device, field(8, Metric::Dot), &near_axes(10, 400, 4, 8)).freeze();
    let (ivf, view) = (filed(axes(field(8, Metric::Dot), 4), &frozen), whole(&frozen));
    let search = Search::nearest(matrix(&near_axes(11, 1, 4, 8)), 3);
    let found = pollster::block_on(ivf.search(&view, search, vec![3], ListUse::Quickest)).unwrap();
    assert_eq!(found.work.probed == 1, answers_from_lists(setup) && setup.config.tuning.always_scan);
}

fn list_memory_is_charged_and_comes_back(setup: &Setup) {
    let device = setup.reopen(|config| config.memory_bytes = Some(32 << 20));
    let shape = field(1000, Metric::L2);
    let frozen = Model::with(&device, shape, &near_axes(12, 300, 300, 1000)).freeze();
    let row_bytes = || device.wait_until_freed().map(|()| device.memory().row_bytes).unwrap();
    let before = row_bytes();
    let ivf = filed(axes(shape, 8), &frozen);
    assert!(ivf.device_bytes() > 8 * 128 * 1000 && row_bytes() >= before + ivf.device_bytes());
    drop(ivf);
    assert_eq!(row_bytes(), before);

    // Each list takes a whole tile.
    let refusal = file_all(&mut Ivf::new(axes(shape, 300)), &frozen);
    assert!(matches!(refusal, Err(DeviceError::MemoryFull { .. })), "{refusal:?}");
    assert!(row_bytes() <= before);
}

fn vectors_leave_a_full_card_to_make_room_for_lists(setup: &Setup) {
    let device = setup.reopen(|config| config.memory_bytes = Some(32 << 20));
    let (shape, queries) = (field(1000, Metric::Cosine), near_axes(14, 2, 8, 1000));
    let frozen = Model::with(&device, shape, &near_axes(13, 3000, 8, 1000)).freeze();
    let host_bytes = || frozen.view.placement().iter().map(|placed| placed.host_bytes).sum::<u64>();
    let before = host_bytes();
    let ivf = filed(axes(shape, 8), &frozen);
    assert!(host_bytes() > before || before >= 3000 * 4000, "{before} bytes were on the host");
    assert_exact(&ivf, &frozen, &queries, 10);
    assert!(device.memory().used_bytes <= 32 << 20);
}
