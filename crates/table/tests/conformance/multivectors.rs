//! Fields in which a point is several vectors, scored by MaxSim.

use std::collections::HashMap;
use std::iter::repeat_n;
use std::sync::Arc;

use rand::RngExt;
use rand::rngs::StdRng;
use truenear_core::{DenseField, Label, Metric, Paged, Predicate, Storage, Words};
use truenear_table::{
    Bag, Device, DeviceChoice, DeviceError, Devices, Found, Move, MultiDeviceTable, MultiDeviceView, Query,
    QueryFault, RowKey, Search, Source, Tier,
};

use crate::Setup;
use crate::data::{METRICS, Vectors, around, field, random, rng, scaled};
use crate::model::{Stored, check_hits, labels, matrix};

crate::cases! {
    multivectors_of_every_metric_dimension_and_storage,
    multivectors_of_1_to_4096_vectors,
    multivectors_pass_their_own_scores_as_thresholds,
    multivectors_with_exact_codes_are_bounded_tightly,
    multivectors_tie_by_write_order_for_any_k,
    multivectors_are_filtered_excluded_and_reranked,
    multivectors_survive_writes_and_compaction,
    multivectors_spread_over_devices_and_tiers,
    multivectors_mostly_go_unscored,
    multivectors_refuse_what_is_malformed,
}

/// A table beside a plain list of its points.
struct Model {
    table: MultiDeviceTable,
    field: DenseField,
    points: HashMap<Label, Stored>,
    keys: Paged<RowKey>,
}

struct Frozen {
    view: MultiDeviceView,
    points: HashMap<Label, Stored>,
}

impl Model {
    fn new(devices: &[Device], field: DenseField) -> Self {
        let (devices, field) = (Devices::new(devices.iter().cloned()).unwrap(), field.into_multi());
        Self {
            table: MultiDeviceTable::new(&devices, field),
            field,
            points: HashMap::new(),
            keys: Paged::default(),
        }
    }

    /// Points get the labels 0, 1, 2 and so on.
    fn with(setup: &Setup, field: DenseField, points: &[Vectors]) -> Self {
        let mut model = Self::new(std::slice::from_ref(&setup.device), field);
        model.put(0.., points);
        model
    }

    fn put(&mut self, labels: impl Iterator<Item = Label> + Clone, points: &[Vectors]) {
        let owners: Vec<_> =
            labels.clone().zip(points).flat_map(|(label, own)| repeat_n(label, own.len())).collect();
        let stored = matrix(&points.concat()).to_storage(self.field.storage);
        let (first, mut row) = (self.table.append(&stored, &owners).unwrap(), 0);
        for ((label, own), key) in labels.zip(points).zip((first.0..).map(RowKey)) {
            self.delete(label);
            self.points.insert(label, Stored { key, values: stored.slice(row..row + own.len()).to_f32() });
            self.keys.set(label as usize, key);
            row += own.len();
        }
    }

    fn delete(&mut self, label: Label) {
        if let Some(stored) = self.points.remove(&label) {
            self.table.remove(stored.key);
        }
    }

    fn freeze(&self) -> Frozen {
        Frozen { view: self.table.view(&self.keys), points: self.points.clone() }
    }
}

fn search_of(queries: &[Vectors], like: impl Fn(usize) -> Query) -> Search {
    let mut end = 0;
    let query = |(at, own): (usize, &Vectors)| {
        end += own.len();
        Query { source: Source::Multi(end - own.len()..end), ..like(at) }
    };
    Search {
        queries: queries.iter().enumerate().map(query).collect(),
        ..Search::nearest(matrix(&queries.concat()), 1)
    }
}

impl Frozen {
    fn run(&self, queries: &[Vectors], like: impl Fn(usize) -> Query) -> Found {
        self.view.search(search_of(queries, like)).unwrap().wait().unwrap()
    }

    fn check(&self, found: &Found, queries: &[Vectors], k: u32, is_allowed: impl Fn(usize, Label) -> bool) {
        for (at, (hits, query)) in found.iter().zip(queries).enumerate() {
            check_hits(self.view.field(), &self.points, &query.concat(), k, hits.unwrap(), |it| {
                is_allowed(at, it)
            });
        }
    }

    fn verify(&self, queries: &[Vectors], k: u32) -> Found {
        let found = self.run(queries, |_| Query::nearest(0, k));
        self.check(&found, queries, k, |_, _| true);
        found
    }

    fn assert_reads_back(&self) {
        assert_eq!(self.view.live_rows() as usize, self.points.len());
        let rows =
            self.points.values().flat_map(|stored| self.view.rows_of(self.view.row(stored.key).unwrap()));
        let values = self.view.gather(rows.collect(), None).unwrap().wait().unwrap().values;
        assert!(values.iter().eq(self.points.values().flat_map(|stored| &stored.values)));
    }
}

fn of_lengths(rng: &mut StdRng, lengths: &[usize], dimension: usize) -> Vec<Vectors> {
    lengths.iter().map(|&length| random(rng, length, dimension)).collect()
}

fn ragged(rng: &mut StdRng, count: usize, length_max: usize, dimension: usize) -> Vec<Vectors> {
    let lengths: Vec<_> = (0..count).map(|_| rng.random_range(1..=length_max)).collect();
    of_lengths(rng, &lengths, dimension)
}

fn multivectors_of_every_metric_dimension_and_storage(setup: &Setup) {
    let rng = &mut rng(1);
    for (turn, metric) in METRICS.into_iter().enumerate() {
        for (at, dimension) in [1, 7, 96, 128, 200].into_iter().enumerate() {
            let storage = [Storage::F32, Storage::F16][(turn + at) % 2];
            let points = ragged(rng, 40, 12, dimension);
            let model = Model::with(setup, DenseField { storage, ..field(dimension, metric) }, &points);
            model.freeze().verify(&of_lengths(rng, &[1, [3, 34][at % 2]], dimension), 3);
        }
    }
}

/// Each point's best row for the first query is its last, its first or one between, so that no edge can be misplaced.
fn multivectors_of_1_to_4096_vectors(setup: &Setup) {
    let rng = &mut rng(2);
    let lengths = [1, 2, 7, 8, 9, 31, 32, 33, 4096, 1, 127, 128, 129, 1030, 4095, 3];
    for (dimension, metric) in [(8, Metric::L2), (72, Metric::Dot)] {
        let (mut points, query) =
            (of_lengths(rng, &lengths, dimension), scaled(&random(rng, 2, dimension), 5.0));
        for (at, own) in points.iter_mut().enumerate() {
            let place = [own.len() - 1, 0, own.len() / 2][at % 3];
            own[place] = around(rng, &query[0], 0.3, 1).remove(0);
        }
        let frozen = Model::with(setup, field(dimension, metric), &points).freeze();
        let found = frozen.verify(std::slice::from_ref(&query), 20);
        assert_each_passes_its_score(&frozen, &query, &found);
        frozen.assert_reads_back();
    }
    let frozen = Model::with(setup, field(8, Metric::Cosine), &ragged(rng, 4, 6, 8)).freeze();
    frozen.verify(&of_lengths(rng, &[4096, 31, 32, 33, 65], 8), 2);
}

/// A point is scored only if its bound reaches the threshold, so this fails wherever a bound is too low.
#[track_caller]
fn assert_each_passes_its_score(frozen: &Frozen, query: &Vectors, whole: &Found) {
    let whole = whole.get(0).unwrap();
    let only = |at: usize| Query {
        threshold: Some(whole[at].score),
        filter: Some(Arc::new(Predicate::Labels([whole[at].label].into()))),
        ..Query::nearest(0, 1)
    };
    for (hits, hit) in frozen.run(&vec![query.clone(); whole.len()], only).iter().zip(whole) {
        assert_eq!(hits.unwrap(), [*hit], "{:?}", frozen.view.field());
    }
}

fn multivectors_pass_their_own_scores_as_thresholds(setup: &Setup) {
    let rng = &mut rng(3);
    for metric in METRICS {
        // A large offset, which the centre takes out, and then magnitudes near both ends of what is allowed.
        for (dimension, offset, factor) in
            [(24, 30.0, 1.0), (100, 30.0, 1.0), (100, 0.0, 1e14), (100, 0.0, 1e-15)]
        {
            let mut draw = |count| scaled(&around(rng, &vec![offset; dimension], 1.0, count), factor);
            let (points, query) = ((0..24).map(|at| draw(1 + at)).collect::<Vec<_>>(), draw(5));
            let frozen = Model::with(setup, field(dimension, metric), &points).freeze();
            let whole = frozen.verify(std::slice::from_ref(&query), 24);
            assert_each_passes_its_score(&frozen, &query, &whole);
            let whole = whole.get(0).unwrap();
            let threshold = Some(whole[9].score);
            let found = frozen.run(&[query], |_| Query { threshold, ..Query::nearest(0, 24) });
            let reaching = whole.iter().rposition(|hit| Some(hit.score) == threshold).unwrap();
            assert_eq!(found.get(0).unwrap(), &whole[..=reaching]);
        }
    }
}

/// Rows of whole numbers up to 127 have exact codes, which leaves the query's own error as all that a bound allows for.
fn multivectors_with_exact_codes_are_bounded_tightly(setup: &Setup) {
    let rng = &mut rng(10);
    for (dimension, metric) in [(128, Metric::Dot), (128, Metric::L2), (40, Metric::Dot)] {
        let mut row = |_| {
            (0..dimension).map(|at| if at == 0 { 127 } else { rng.random_range(-127..=127) } as f32).collect()
        };
        let points: Vec<Vectors> = (0..40).map(|at| (0..1 + at % 5).map(&mut row).collect()).collect();
        let frozen = Model::with(setup, field(dimension, metric), &points).freeze();
        for query in of_lengths(rng, &[1, 3], dimension) {
            assert_each_passes_its_score(&frozen, &query, &frozen.verify(std::slice::from_ref(&query), 40));
        }
    }
}

fn multivectors_tie_by_write_order_for_any_k(setup: &Setup) {
    let rng = &mut rng(4);
    let (kinds, queries) = (of_lengths(rng, &[1, 2, 3], 4), of_lengths(rng, &[2], 4));
    let points: Vec<_> = (0..2100).map(|at| kinds[at % 3].clone()).collect();
    let mut model = Model::new(std::slice::from_ref(&setup.device), field(4, Metric::Cosine));
    model.put((0..2100).rev(), &points);
    let frozen = model.freeze();
    let whole = frozen.verify(&queries, 65_537);
    for k in [0, 10, 705] {
        let found = frozen.run(&queries, |_| Query::nearest(0, k));
        assert_eq!(found.get(0).unwrap(), &whole.get(0).unwrap()[..k as usize]);
    }
}

fn multivectors_are_filtered_excluded_and_reranked(setup: &Setup) {
    let rng = &mut rng(5);
    let (points, queries) = (ragged(rng, 150, 70, 16), of_lengths(rng, &[4, 1, 6, 2, 3], 16));
    let frozen = Model::with(setup, field(16, Metric::Dot), &points).freeze();
    let best = labels(frozen.verify(&queries[..1], 5).get(0).unwrap());
    let mut column = Words::default();
    (0..150).for_each(|label| column.set(label, label as u32 % 4));
    let candidates: Arc<[Label]> = (0..150).step_by(13).collect();
    let tests = [
        Predicate::Const(true),
        Predicate::Range { column, min: 1, max: 2 },
        Predicate::Labels(candidates.clone()),
        Predicate::Const(false),
        Predicate::Not(Box::new(Predicate::Labels(candidates.clone()))),
    ];
    let excluded: Arc<[_]> =
        best.iter().map(|label| frozen.view.row(frozen.points[label].key).unwrap()).collect();
    let like = |at: usize| Query {
        filter: Some(Arc::new(tests[at].clone())),
        exclude: (at < 2).then(|| excluded.clone()),
        ..Query::nearest(0, 8)
    };
    let is_allowed = |at: usize, label| tests[at].passes(label) && !(at < 2 && best.contains(&label));
    frozen.check(&frozen.run(&queries, like), &queries, 8, is_allowed);
    let reranked = frozen.run(&queries[2..3], |_| Query { k: 150, ..like(2) });
    assert_eq!(
        (reranked.hit_count(), reranked.work.rows_rescored),
        (candidates.len(), candidates.len() as u64)
    );
}

fn multivectors_survive_writes_and_compaction(setup: &Setup) {
    let rng = &mut rng(6);
    let mut model = Model::new(std::slice::from_ref(&setup.device), field(4, Metric::L2));
    let (queries, mut earlier) = (of_lengths(rng, &[2], 4), model.freeze());
    for turn in 0..8 {
        let (first, length_max) = (rng.random_range(0..20), [3, 1500, 200][turn % 3]);
        let points = ragged(rng, 8, length_max, 4);
        let lengths: Vec<_> = points.iter().map(|own| own.len() as u32).collect();
        model.table.reserve_points(&lengths, turn % 2 == 0).unwrap();
        model.put(first.., &points);
        model.delete(rng.random_range(0..28));
        while turn % 2 == 1 && model.table.compact_step(turn % 4 == 3).unwrap() {}
        // Both views are searched at once, so that they may share a batch.
        let frozen = model.freeze();
        let start =
            |frozen: &Frozen| frozen.view.search(search_of(&queries, |_| Query::nearest(0, 6))).unwrap();
        for (pending, frozen) in [&earlier, &frozen].map(|frozen| (start(frozen), frozen)) {
            frozen.check(&pending.wait().unwrap(), &queries, 6, |_, _| true);
        }
        earlier = frozen;
    }
    earlier.assert_reads_back();
    let vectors: usize = model.points.values().map(|stored| stored.values.len() / 4).sum();
    assert_eq!(earlier.view.placement().iter().map(|placed| placed.rows).sum::<u64>(), vectors as u64);
    assert!(!model.table.wants_compaction(true));
}

fn multivectors_spread_over_devices_and_tiers(setup: &Setup) {
    let rng = &mut rng(7);
    let open = || {
        setup.reopen(|config| {
            (config.memory_bytes, config.host_memory_bytes) = (Some(64 << 20), Some(64 << 20));
            config.tuning.segment_bytes = Some(1);
        })
    };
    let mut model = Model::new(&[open(), open()], field(8, Metric::Cosine));
    let (mut points, queries) = (ragged(rng, 24, 1200, 8), of_lengths(rng, &[2], 8));
    // These tie, wherever they lie.
    [3, 11, 16, 22].into_iter().for_each(|at| points[at] = queries[0].clone());
    model.put((0..24).rev(), &points);
    let verify = |model: &Model| {
        let frozen = model.freeze();
        assert_eq!(labels(frozen.verify(&queries, 6).get(0).unwrap())[..4], [20, 12, 7, 1]);
        frozen.assert_reads_back();
        frozen.view.placement()
    };
    assert_eq!(verify(&model).len(), 2);
    if setup.device.info().id != DeviceChoice::Cpu {
        assert!(model.table.apply(Move::ToCpu(0)).unwrap());
        assert!(verify(&model).iter().any(|placed| placed.tier == Tier::Host));
        assert!(model.table.apply(Move::ToCard(0)).unwrap());
        assert!(verify(&model).iter().all(|placed| placed.tier != Tier::Host));
    }
}

fn multivectors_mostly_go_unscored(setup: &Setup) {
    let rng = &mut rng(8);
    let points: Vec<_> = (0..400).map(|_| random(rng, 6, 32)).collect();
    for metric in [Metric::Cosine, Metric::L2] {
        let frozen = Model::with(setup, field(32, metric), &points).freeze();
        let found = frozen.verify(&[random(rng, 8, 32)], 5);
        assert!((5..60).contains(&found.work.rows_rescored), "{metric:?}: {:?}", found.work);
    }
}

fn multivectors_refuse_what_is_malformed(setup: &Setup) {
    let rng = &mut rng(9);
    let (points, good) = (ragged(rng, 10, 5, 4), random(rng, 2, 4));
    let with = |value: f32| [good.clone(), vec![vec![value; 4]]].concat();
    let queries = [with(f32::NAN), good.clone(), with(1e16), with(0.0)];
    for metric in [Metric::Cosine, Metric::Dot] {
        let found =
            Model::with(setup, field(4, metric), &points).freeze().run(&queries, |_| Query::nearest(0, 3));
        assert_eq!(found.get(0), Err(QueryFault::NotFinite));
        assert_eq!(found.get(2).err(), (metric == Metric::Dot).then_some(QueryFault::TooLarge));
        assert_eq!(
            (found.get(1).unwrap().len(), found.get(3)),
            (3, found.get(1)),
            "a zero vector adds nothing"
        );
    }

    let mut model = Model::with(setup, field(4, Metric::Dot), &points);
    let (view, long) = (model.freeze().view, matrix(&random(rng, 4097, 4)));
    let bag = Bag { rows: vec![view.row(model.points[&0].key).unwrap()], weights: None, divisor: 1.0 };
    for source in
        [Source::Multi(1..1), Source::Multi(0..4097), Source::Multi(4096..4098), Source::Bag(bag.into())]
    {
        let queries = vec![Query { source, ..Query::nearest(0, 1) }];
        let refusal = view.search(Search { queries, ..Search::nearest(long.clone(), 1) });
        assert!(matches!(refusal, Err(DeviceError::Misuse(_))));
    }
    assert!(matches!(model.table.append(&long, &[10; 4097]), Err(DeviceError::Misuse(_))));
    model.freeze().assert_reads_back();
}
