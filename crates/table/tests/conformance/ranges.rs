//! Queries that read only ranges of their own: those of one tenant, and those of small tables that share a batch.

use std::collections::HashMap;
use std::sync::Arc;

use rand::RngExt;
use truenear_core::{DenseField, Label, Metric, Paged, Predicate, Storage, Words};
use truenear_table::{Bag, Device, DeviceChoice, Found, Query, QueryFault, Search, Source, Urgency};

use crate::Setup;
use crate::data::{METRICS, Vectors, field, random, rng};
use crate::model::{Frozen, Model, labels, matrix};

crate::cases! {
    ranged_tables_of_any_shape_share_a_batch,
    ranged_tenants_are_exact_with_any_filter,
    ranged_ties_go_by_write_order,
    ranged_tenants_follow_every_change,
    ranged_tenants_take_the_place_of_cells,
    ranged_light_requests_pass_a_bulk_one,
}

const TENANTS: u32 = 12;

/// Any other back end gives the same answers from a scan of every row.
fn reads_ranges(device: &Device) -> bool {
    !matches!(device.info().id, DeviceChoice::Wgpu(_))
}

/// A table whose points have tenants, with columns as the payload index lays them out.
struct Tenanted {
    model: Model,
    layers: [Words; 2],
    tenants: HashMap<Label, Vec<u32>>,
}

/// A view, with the tenants that its points had.
struct Seen {
    frozen: Frozen,
    layers: [Words; 2],
    tenants: HashMap<Label, Vec<u32>>,
}

impl Tenanted {
    /// Tenants are numbered from 1, and take the rows in turn.
    fn sealed(device: &Device, field: DenseField, vectors: &[Vec<f32>]) -> Self {
        let mut table =
            Self { model: Model::new(device, field), layers: Default::default(), tenants: HashMap::new() };
        table.put(0, vectors);
        table.seal();
        table
    }

    fn put(&mut self, first: Label, vectors: &[Vec<f32>]) {
        let labels: Vec<Label> = (first..).take(vectors.len()).collect();
        self.model.put_unsealed(&labels, vectors);
        labels.into_iter().for_each(|label| self.assign(label, vec![1 + label % TENANTS]));
    }

    /// A point with more tenants than there are layers is in none of them.
    fn assign(&mut self, label: Label, tenants: Vec<u32>) {
        for (at, layer) in self.layers.iter_mut().enumerate() {
            layer.set(label as usize, tenants.get(at).copied().filter(|_| tenants.len() <= 2).unwrap_or(0));
        }
        self.tenants.insert(label, tenants);
    }

    fn follow(&mut self) {
        let mut keys = Paged::default();
        self.model.rows.iter().for_each(|(&label, stored)| keys.set(label as usize, stored.key));
        self.model.table.follow_tenants(Some(&self.layers.clone().into()), &keys);
    }

    fn seal(&mut self) {
        self.follow();
        self.model.seal(Urgency::Thorough);
    }

    fn see(&mut self) -> Seen {
        self.follow();
        Seen { frozen: self.model.freeze(), layers: self.layers.clone(), tenants: self.tenants.clone() }
    }
}

impl Seen {
    fn of(&self, tenant: u32) -> Predicate {
        let many = self.tenants.iter().filter(|(_, own)| own.len() > 2 && own.contains(&tenant));
        let mut listed: Vec<Label> = many.map(|(&label, _)| label).collect();
        listed.sort_unstable();
        let in_layers =
            self.layers.clone().map(|column| Predicate::Range { column, min: tenant, max: tenant });
        Predicate::Any(in_layers.into_iter().chain([Predicate::Labels(listed.into())]).collect())
    }

    /// Query `i` is that of tenant `i + 1`.
    fn search(&self, vectors: &[Vec<f32>], k: u32) -> Search {
        let query = |at: u32| filtered(at as usize, k, self.of(at + 1));
        Search {
            queries: (0..vectors.len() as u32).map(query).collect(),
            ..Search::nearest(matrix(vectors), k)
        }
    }

    fn check(&self, vectors: &[Vec<f32>], k: u32, found: &Found) {
        for ((vector, hits), tenant) in vectors.iter().zip(found.iter()).zip(1..) {
            self.frozen.check(vector, k, hits.unwrap(), |label| self.tenants[&label].contains(&tenant));
        }
    }

    fn verify(&self, vectors: &[Vec<f32>], k: u32) -> Found {
        let found = self.frozen.view.search(self.search(vectors, k)).unwrap().wait().unwrap();
        self.check(vectors, k, &found);
        found
    }
}

fn filtered(index: usize, k: u32, filter: Predicate) -> Query {
    Query { filter: Some(Arc::new(filter)), ..Query::nearest(index, k) }
}

fn ranged_tables_of_any_shape_share_a_batch(setup: &Setup) {
    let (device, rng) = (setup.reopen(|config| config.tuning.always_scan = false), &mut rng(1));
    let mut odd = Words::default();
    (0..700).for_each(|label| odd.set_bit(label, label % 2 == 1));
    let mut asked: Vec<(Frozen, Vectors, u32)> = Vec::new();
    for at in 0..12 {
        let (dimension, rows) = ([3, 64, 130][at % 3], [1, 33, 128, 300, 700][at % 5]);
        let storage = [Storage::F32, Storage::F16][at / 6];
        let mut model = Model::with(
            &device,
            DenseField { storage, ..field(dimension, METRICS[at % 4]) },
            &random(rng, rows, dimension),
        );
        asked.push((model.freeze(), random(rng, 2, dimension), [1, 10, 40][at / 4]));
        (0..rows as Label).step_by(3).for_each(|label| model.delete(label));
        model.put_unsealed(&[1], &random(rng, 1, dimension));
        asked.push((model.freeze(), random(rng, 2, dimension), [50, 0, 7][at / 4]));
    }
    let search = |(frozen, vectors, k): &(Frozen, Vectors, u32)| {
        let unusable = vec![f32::NAN; vectors[0].len()];
        let queries =
            vec![Query::nearest(0, *k), Query::nearest(2, *k), filtered(1, *k, Predicate::Bit(odd.clone()))];
        let search = Search { queries, ..Search::nearest(matrix(&[&vectors[..], &[unusable]].concat()), 1) };
        frozen.view.search(search).unwrap()
    };
    let alone: Vec<_> = asked.iter().map(|own| search(own).wait().unwrap()).collect();
    assert_eq!(device.stats().searches.ranged, 0, "a table that is searched alone is scanned");
    let is_joined = reads_ranges(&device)
        && device.info().id != DeviceChoice::Cpu
        && !setup.config.tuning.always_split
        && !device.forces_cells();
    // A round fails to share only if the device keeps up with this thread.
    let shares = (0..if is_joined { 20 } else { 1 }).any(|_| {
        let before = device.stats().searches;
        let waiting: Vec<_> = asked.iter().map(search).collect();
        for (((frozen, vectors, k), pending), alone) in asked.iter().zip(waiting).zip(&alone) {
            let found = pending.wait().unwrap();
            frozen.check(&vectors[0], *k, found.get(0).unwrap(), |_| true);
            assert_eq!(found.get(1), Err(QueryFault::NotFinite));
            frozen.check(&vectors[1], *k, found.get(2).unwrap(), |label| label % 2 == 1);
            assert!(found.iter().eq(alone.iter()), "{:?}", frozen.view.field());
        }
        let after = device.stats().searches;
        after.ranged - before.ranged >= 2 * asked.len() as u64 && after.batches - before.batches < 12
    });
    assert_eq!(shares, is_joined);
}

fn ranged_tenants_are_exact_with_any_filter(setup: &Setup) {
    let rng = &mut rng(2);
    let mut wide = Words::default();
    (0..1500).for_each(|label| wide.set_wide(label, (label as u64 % 7) << 40));
    for (metric, dimension) in METRICS.into_iter().zip([70, 9, 200, 20]) {
        let mut table =
            Tenanted::sealed(&setup.device, field(dimension, metric), &random(rng, 1400, dimension));
        table.put(1400, &random(rng, 40, dimension));
        (0..1440).step_by(5).for_each(|label| table.model.delete(label));
        let (seen, vectors) = (table.see(), random(rng, 3, dimension));
        let (frozen, ranged) = (&seen.frozen, u64::from(reads_ranges(&setup.device)));
        for k in [1, 10, 200] {
            assert_eq!(seen.verify(&vectors, k).work.ranged, 3 * ranged, "{metric:?}");
        }

        let some = Predicate::WideRange { column: wide.clone(), min: 1 << 40, max: 3 << 40 };
        let listed = Predicate::Labels((0..1440).step_by(11).collect());
        let further = Predicate::AtLeast { count: 1, of: vec![Predicate::Not(Box::new(some)), listed] };
        let both = Predicate::OneOf { column: seen.layers[0].clone(), values: [2, 9].into() };
        for filter in
            [Predicate::All(vec![further, Predicate::Shared(Arc::new(seen.of(4)))]), both, seen.of(99)]
        {
            let found = frozen.run(&vectors, vec![filtered(0, 10, filter.clone())]);
            frozen.check(&vectors[0], 10, found.get(0).unwrap(), |label| filter.passes(label));
            assert_eq!(found.work.ranged, ranged);
        }

        let all = seen.verify(&vectors[..1], 20);
        let (best, of_first) = (all.get(0).unwrap(), filtered(0, 10, seen.of(1)));
        let exclude =
            Some(labels(&best[..10]).into_iter().chain([1, 1]).map(|label| frozen.row(label)).collect());
        let bag = Bag { rows: vec![frozen.row(7)], weights: None, divisor: 1.0 };
        let queries = vec![
            Query { exclude, ..of_first.clone() },
            Query { threshold: Some(best[4].score), ..of_first.clone() },
            Query { source: Source::Bag(Box::new(bag)), ..of_first },
        ];
        let found = frozen.run(&vectors, queries);
        assert_eq!((found.get(0), found.get(1)), (Ok(&best[10..]), Ok(&best[..5])), "{metric:?}");
        frozen.check(&frozen.rows[&7].values, 10, found.get(2).unwrap(), |label| label % TENANTS == 0);
        assert_eq!(found.work.ranged, 3 * ranged);

        // Rows that are not a tenant's may be anywhere, and so may those of a column that the view does not know.
        let mut other = seen.layers[0].clone();
        other.set(1, 1);
        for filter in
            [Predicate::Not(Box::new(seen.of(1))), Predicate::Range { column: other, min: 1, max: 1 }]
        {
            let found = frozen.run(&[frozen.rows[&1].values.clone()], vec![filtered(0, 150, filter.clone())]);
            frozen.check(&frozen.rows[&1].values, 150, found.get(0).unwrap(), |label| filter.passes(label));
        }
    }
}

fn ranged_ties_go_by_write_order(setup: &Setup) {
    let mut table = Tenanted::sealed(&setup.device, field(16, Metric::Dot), &vec![vec![1.0; 16]; 4000]);
    // The first is written again, so it comes last. The second joins the tenant from another's rows.
    table.put(0, &[vec![1.0; 16]]);
    table.assign(5, vec![1]);
    let expected: Vec<Label> = [5].into_iter().chain((12..4000).step_by(12)).chain([0]).collect();
    for _ in 0..2 {
        let seen = table.see();
        for k in [1, 10, 100, 335] {
            let found = seen.verify(&[vec![2.0; 16]], k);
            assert_eq!(labels(found.get(0).unwrap()), expected[..k as usize]);
            assert_eq!(found.work.ranged, u64::from(reads_ranges(&setup.device)));
        }
        table.seal();
    }
}

fn ranged_tenants_follow_every_change(setup: &Setup) {
    let rng = &mut rng(4);
    let mut table = Tenanted::sealed(&setup.device, field(24, Metric::Cosine), &random(rng, 2000, 24));
    let (mut views, mut unspliced, mut end) = (Vec::new(), None, 2000);
    for round in 0..12 {
        for _ in 0..6 {
            let [moved, gone, rewritten] = [(); 3].map(|()| rng.random_range(0..end));
            let first = rng.random_range(1..=3);
            table.assign(moved, (first..first + [1, 1, 0, 2, 3][rng.random_range(0..5)]).collect());
            table.model.delete(gone);
            table.put(rewritten, &random(rng, 1, 24));
        }
        table.put(end, &random(rng, 20, 24));
        end += 20;
        views.push(table.see());
        // A run is made from one view, and spliced in after further changes.
        match unspliced.take() {
            Some(change) => table.model.table.change_cells(change).unwrap(),
            None => unspliced = table.model.next_change(Urgency::Thorough),
        }
        if round % 4 == 2 {
            table.model.compact(true);
        } else if round == 7 {
            table.seal();
        }
        views.push(table.see());
    }
    // Every row of each tenant is asked for, so none can be missed. The views share batches.
    let vectors = random(rng, 3, 24);
    let waiting: Vec<_> =
        views.iter().map(|seen| seen.frozen.view.search(seen.search(&vectors, 300)).unwrap()).collect();
    for (seen, pending) in views.iter().zip(waiting) {
        let found = pending.wait().unwrap();
        seen.check(&vectors, 300, &found);
        assert_eq!(found.work.ranged, 3 * u64::from(reads_ranges(&setup.device)));
    }
}

fn ranged_tenants_take_the_place_of_cells(setup: &Setup) {
    let rng = &mut rng(5);
    let (rows, vectors) = (random(rng, 1500, 16), random(rng, 2, 16));
    // Beside other cases' searches, so small a table could be ranged as a whole.
    let model = Model::with(&setup.reopen(|_| {}), field(16, Metric::L2), &rows);
    let mut table = Tenanted { model, layers: Default::default(), tenants: HashMap::new() };
    (0..1500).for_each(|label| table.assign(label, vec![1 + label % TENANTS]));
    assert_eq!(table.see().verify(&vectors, 5).work.ranged, 0);
    table.seal();
    let seen = table.see();
    assert_eq!(seen.verify(&vectors, 5).work.ranged, 2 * u64::from(reads_ranges(&setup.device)));
    seen.frozen.verify(&vectors, 5);

    table.model.table.follow_tenants(None, &Paged::default());
    table.model.seal(Urgency::Thorough);
    let seen = Seen { frozen: table.model.freeze(), ..seen };
    assert_eq!(seen.verify(&vectors, 5).work.ranged, 0);
}

fn ranged_light_requests_pass_a_bulk_one(setup: &Setup) {
    const BULK: usize = 60_000;
    let (device, rng) = (setup.reopen(|_| {}), &mut rng(6));
    let mut table = Tenanted::sealed(&device, field(8, Metric::Dot), &random(rng, 1200, 8));
    // A card would scan the whole table for so many queries, unless each reads very little of it.
    (0..900).step_by(TENANTS as usize).for_each(|label| table.assign(label, vec![3]));
    table.seal();
    let seen = table.see();
    let (vectors, first) = (random(rng, 2, 8), device.stats().searches);
    let mut bulk = seen.search(&vectors[..1], 3);
    bulk.queries = vec![filtered(0, 3, seen.of(1)); BULK];
    // On a busy host this thread may sleep through the whole of the bulk request.
    let passes = (0..5).any(|_| {
        let before = device.stats().searches;
        let _bulk = seen.frozen.view.search(bulk.clone()).unwrap();
        while device.stats().searches.queries == before.queries {
            std::thread::yield_now();
        }
        seen.verify(&vectors, 3);
        let after = device.stats().searches;
        assert_eq!(after.ranged, after.queries - first.queries);
        after.queries - before.queries < BULK as u64
    });
    assert!(passes);
}
