//! Filters and exclusions apply before selection, each to its own query.

use std::sync::Arc;

use rand::RngExt;
use rand::rngs::StdRng;
use truenear_core::{Label, Metric, Predicate, Words};
use truenear_table::{Bag, Query, Search, Source};

use crate::Setup;
use crate::data::{field, random, rng};
use crate::model::{Model, labels, matrix};

crate::cases! {
    random_predicates_share_a_batch,
    a_filter_may_remove_all_the_best_rows,
    exclusions_come_before_selection,
    each_query_sees_its_own_version_of_a_column,
    a_column_of_many_megabytes_arrives_whole,
    an_edit_sends_only_its_page,
    a_short_tour_of_every_kernel,
}

const ROWS: u32 = 5000;

/// Columns shorter than the table read as zero.
struct Columns {
    bits: Words,
    narrow: Words,
    wide: Words,
}

impl Columns {
    fn new(rng: &mut StdRng) -> Self {
        let mut columns = Self { bits: Words::default(), narrow: Words::default(), wide: Words::default() };
        for label in 0..ROWS as usize - 1000 {
            columns.bits.set_bit(label, rng.random());
            columns.narrow.set(label, rng.random_range(0..50));
            columns.wide.set_wide(label, rng.random());
        }
        columns
    }

    fn predicate(&self, rng: &mut StdRng, depth: u32) -> Predicate {
        let parts =
            |rng: &mut StdRng| (0..rng.random_range(0..6)).map(|_| self.predicate(rng, depth - 1)).collect();
        let some = |rng: &mut StdRng, below: u32| {
            let share = rng.random::<f64>().powi(4);
            (0..below).filter(|_| rng.random_bool(share)).collect()
        };
        let (narrow, wide) = (self.narrow.clone(), self.wide.clone());
        match rng.random_range(0..if depth == 0 { 6 } else { 14 }) {
            0 => Predicate::Const(rng.random()),
            1 => Predicate::Bit(self.bits.clone()),
            2 => Predicate::Range {
                column: narrow,
                min: rng.random_range(0..30),
                max: rng.random_range(20..50),
            },
            3 => Predicate::WideRange { column: wide, min: rng.random::<u64>() / 2, max: rng.random() },
            4 => Predicate::OneOf { column: narrow, values: some(rng, 50) },
            5 => Predicate::Labels(some(rng, ROWS)),
            6 | 7 => Predicate::Not(Box::new(self.predicate(rng, depth - 1))),
            8 | 9 => Predicate::All(parts(rng)),
            10 | 11 => Predicate::Any(parts(rng)),
            _ => Predicate::AtLeast { count: rng.random_range(0..5), of: parts(rng) },
        }
    }
}

/// One label at a time, apart from the evaluator that the CPU back end uses.
fn holds(predicate: &Predicate, label: Label) -> bool {
    let at = label as usize;
    match predicate {
        Predicate::Const(value) => *value,
        Predicate::Bit(bits) => bits.bit(at),
        Predicate::Range { column, min, max } => *min <= column.word(at) && column.word(at) <= *max,
        Predicate::WideRange { column, min, max } => *min <= column.wide(at) && column.wide(at) <= *max,
        Predicate::OneOf { column, values } => values.contains(&column.word(at)),
        Predicate::Labels(set) => set.binary_search(&label).is_ok(),
        Predicate::Shared(inner) => holds(inner, label),
        Predicate::Not(inner) => !holds(inner, label),
        Predicate::All(parts) => parts.iter().all(|part| holds(part, label)),
        Predicate::Any(parts) => parts.iter().any(|part| holds(part, label)),
        Predicate::AtLeast { count, of } => {
            of.iter().filter(|part| holds(part, label)).count() >= *count as usize
        }
    }
}

fn filtered(index: usize, k: u32, predicate: Predicate) -> Query {
    Query { filter: Some(Arc::new(predicate)), ..Query::nearest(index, k) }
}

fn random_predicates_share_a_batch(setup: &Setup) {
    let rng = &mut rng(20);
    let mut model = Model::with(&setup.device, field(10, Metric::Dot), &random(rng, ROWS as usize, 10));
    // Labels then no longer follow rows, and segments have gaps.
    model.put(&(0..ROWS).step_by(3).collect::<Vec<_>>(), &random(rng, ROWS.div_ceil(3) as usize, 10));
    (0..ROWS).step_by(7).for_each(|label| model.delete(label));
    model.compact(false);
    let (frozen, columns) = (model.freeze(), Columns::new(rng));
    for count in [1, 3, 13, 150] {
        let vectors = random(rng, count, 10);
        let queries: Vec<_> =
            (0..count).map(|at| filtered(at, 1 + at as u32, columns.predicate(rng, 3))).collect();
        let found = frozen.run(&vectors, queries.clone());
        for ((query, vector), hits) in queries.iter().zip(&vectors).zip(found.iter()) {
            frozen
                .check(vector, query.k, hits.unwrap(), |label| holds(query.filter.as_ref().unwrap(), label));
        }
    }
}

fn a_filter_may_remove_all_the_best_rows(setup: &Setup) {
    let rng = &mut rng(21);
    let frozen = Model::with(&setup.device, field(16, Metric::Cosine), &random(rng, 20_000, 16)).freeze();
    let vector = random(rng, 1, 16);
    let ranking = labels(frozen.nearest(&vector, 20_000).get(0).unwrap());
    let mut ranks = Words::default();
    ranking.iter().zip(0..).for_each(|(&label, rank)| ranks.set(label as usize, rank));
    for min in [1, 10_000, 19_000, 19_995, 20_000] {
        let worst = Predicate::Range { column: ranks.clone(), min, max: u32::MAX };
        let found = frozen.run(&vector, vec![filtered(0, 10, worst), Query::nearest(0, 10)]);
        assert_eq!(labels(found.get(0).unwrap()), ranking[min as usize..20_000.min(min as usize + 10)]);
        assert_eq!(labels(found.get(1).unwrap()), ranking[..10]);
    }
}

fn exclusions_come_before_selection(setup: &Setup) {
    let rng = &mut rng(22);
    let frozen = Model::with(&setup.device, field(16, Metric::L2), &random(rng, ROWS as usize, 16)).freeze();
    let vectors = random(rng, 5, 16);
    let rankings = frozen.nearest(&vectors, ROWS);
    let counts = [0, 1, 3000, ROWS as usize - 4, ROWS as usize];
    let queries = counts.iter().enumerate().map(|(at, &count)| {
        let best = rankings.get(at).unwrap()[..count].iter().map(|hit| frozen.row(hit.label));
        Query { exclude: Some(best.clone().chain(best).collect()), ..Query::nearest(at, 20) }
    });
    for ((hits, ranking), count) in
        frozen.run(&vectors, queries.collect()).iter().zip(rankings.iter()).zip(counts)
    {
        assert_eq!(hits.unwrap(), &ranking.unwrap()[count..(count + 20).min(ROWS as usize)]);
    }
}

fn each_query_sees_its_own_version_of_a_column(setup: &Setup) {
    let rng = &mut rng(23);
    let (mut model, mut column) = (Model::new(&setup.device, field(4, Metric::L2)), Words::default());
    let mut versions = Vec::new();
    for round in 0..12 {
        model.add(&random(rng, 300, 4));
        (0..200).for_each(|_| column.set(rng.random_range(0..300 * (round + 1)), rng.random_range(0..3)));
        model.delete(rng.random_range(0..300));
        versions.push((model.freeze(), Predicate::Range { column: column.clone(), min: 1, max: 1 }));
    }
    let vector = random(rng, 1, 4);
    let order: Vec<_> = (0..60).map(|_| &versions[rng.random_range(0..12)]).collect();
    let pending = order.iter().map(|(frozen, predicate)| {
        let queries = vec![filtered(0, 50, predicate.clone()), Query::nearest(0, 50)];
        frozen.view.search(Search { queries, ..Search::nearest(matrix(&vector), 1) }).unwrap()
    });
    for (pending, (frozen, predicate)) in pending.collect::<Vec<_>>().into_iter().zip(order) {
        let found = pending.wait().unwrap();
        frozen.check(&vector[0], 50, found.get(0).unwrap(), |label| holds(predicate, label));
        frozen.check(&vector[0], 50, found.get(1).unwrap(), |_| true);
    }
}

/// It is longer than the pinned memory through which CUDA and HIP send it.
fn a_column_of_many_megabytes_arrives_whole(setup: &Setup) {
    let (rng, spaced): (_, Vec<Label>) = (&mut rng(26), (0..1500).map(|at| 1999 * at).collect());
    let (mut model, mut column) = (Model::new(&setup.device, field(4, Metric::L2)), Words::default());
    model.put(&spaced, &random(rng, 1500, 4));
    spaced.iter().step_by(2).for_each(|&label| column.set(label as usize, 1));
    let (frozen, vector) = (model.freeze(), random(rng, 1, 4));
    let found = frozen.run(&vector, vec![filtered(0, 1500, Predicate::Range { column, min: 1, max: 1 })]);
    frozen.check(&vector[0], 1500, found.get(0).unwrap(), |label| label % 2 == 0);
}

fn an_edit_sends_only_its_page(setup: &Setup) {
    let (rng, device) = (&mut rng(24), setup.reopen(|_| {}));
    let frozen = Model::with(&device, field(4, Metric::Dot), &random(rng, 20_000, 4)).freeze();
    let (mut column, vector) = (Words::default(), random(rng, 1, 4));
    let mut mark = |label: Label| {
        column.set(label as usize, label);
        let only = Predicate::Range { column: column.clone(), min: label, max: label };
        assert_eq!(labels(frozen.run(&vector, vec![filtered(0, 5, only)]).get(0).unwrap()), [label]);
        device.stats().mirrored_bytes
    };
    let (first, second) = (mark(19_999), mark(700));
    assert!(second - first <= 4 * truenear_core::PAGE_LEN as u64, "{first}, then {second}");
}

/// Small enough for a race checker, which takes minutes over the other cases.
fn a_short_tour_of_every_kernel(setup: &Setup) {
    let rng = &mut rng(25);
    let mut model = Model::with(&setup.device, field(200, Metric::L2), &random(rng, 2400, 200));
    (0..100).for_each(|label| model.delete(label));
    model.compact(true);
    let (frozen, columns, vectors) = (model.freeze(), Columns::new(rng), random(rng, 65, 200));
    for (count, k) in [(1, 2100), (3, 3), (5, 3), (24, 3), (65, 3)] {
        let found = frozen.nearest(&vectors[..count], k);
        frozen.check(&vectors[count - 1], k, found.get(count - 1).unwrap(), |_| true);
    }

    let up_to = |max| Predicate::Range { column: columns.narrow.clone(), min: 0, max };
    let mut queries: Vec<_> = [1, 20, 40].into_iter().map(|max| filtered(0, 3, up_to(max))).collect();
    let bag = Bag { rows: vec![frozen.row(500)], weights: None, divisor: 1.0 };
    let exclude = Some(bag.rows.as_slice().into());
    queries.push(Query { source: Source::Bag(Box::new(bag)), exclude, ..Query::nearest(0, 3) });
    let found = frozen.run(&vectors, queries);
    frozen.check(&vectors[0], 3, found.get(0).unwrap(), |label| holds(&up_to(1), label));
    frozen.check(&frozen.rows[&500].values, 3, found.get(3).unwrap(), |label| label != 500);
}
