//! Pooled lookups, and searches from them.

use rand::RngExt;
use truenear_core::{DenseField, Metric, Storage};
use truenear_table::{Bag, Bags, Query, QueryFault, Search, Source};

use crate::Setup;
use crate::data::{bell, field, random, rng};
use crate::model::Model;

crate::cases! {
    rows_read_back_bit_for_bit,
    bags_of_any_length_are_summed,
    a_pooled_query_equals_its_vector,
}

fn rows_read_back_bit_for_bit(setup: &Setup) {
    for (dimension, storage) in
        [(6, Storage::F32), (8, Storage::F32), (6, Storage::F16), (2000, Storage::F16)]
    {
        let mut rows = random(&mut rng(30), 1200, dimension);
        rows[3][..6].copy_from_slice(&[-0.0, 0.0, 1e-45, -6e-8, 65_504.0, f32::MIN_POSITIVE]);
        let field = DenseField { storage, ..field(dimension, Metric::Cosine) };
        let frozen = Model::with(&setup.device, field, &rows).freeze();
        let read = frozen.view.gather((0..1200).rev().map(|label| frozen.row(label)).collect(), None);
        let expected = (0..1200).rev().flat_map(|label| &frozen.rows[&label].values);
        assert!(
            read.unwrap()
                .wait()
                .unwrap()
                .values
                .iter()
                .map(|v| v.to_bits())
                .eq(expected.map(|v| v.to_bits()))
        );
    }
}

fn bags_of_any_length_are_summed(setup: &Setup) {
    let rng = &mut rng(31);
    for (dimension, storage) in
        [(1, Storage::F32), (128, Storage::F32), (130, Storage::F32), (260, Storage::F16)]
    {
        let field = DenseField { storage, ..field(dimension, Metric::Dot) };
        let frozen = Model::with(&setup.device, field, &random(rng, 700, dimension)).freeze();
        let (mut bags, mut expected) = (Bags::default(), Vec::new());
        for (at, length) in [3, 0, 1, 7, 8, 9, 31, 32, 33, 500].into_iter().enumerate() {
            let members: Vec<u32> = (0..length).map(|_| rng.random_range(0..700)).collect();
            let weights = (at % 2 == 1).then(|| members.iter().map(|_| bell(rng)).collect::<Vec<_>>());
            let bag = Bag {
                rows: members.iter().map(|&m| frozen.row(m)).collect(),
                weights,
                divisor: at as f32 + 1.0,
            };
            expected.extend((0..dimension).map(|column| {
                let weight = |i: usize| f64::from(bag.weights.as_ref().map_or(1.0, |weights| weights[i]));
                let term =
                    |(i, member): (usize, &u32)| weight(i) * f64::from(frozen.rows[member].values[column]);
                members.iter().enumerate().map(term).sum::<f64>() / f64::from(bag.divisor)
            }));
            bags.push(&bag);
        }
        let pooled = frozen.view.pool(bags, None).unwrap().wait().unwrap().values;
        assert_eq!(pooled.len(), expected.len());
        pooled
            .iter()
            .zip(expected)
            .for_each(|(&got, want)| assert!((f64::from(got) - want).abs() < 2e-5, "{got}, {want}"));
    }
}

fn a_pooled_query_equals_its_vector(setup: &Setup) {
    let rng = &mut rng(32);
    let frozen = Model::with(&setup.device, field(50, Metric::Cosine), &random(rng, 2000, 50)).freeze();
    let bag = |members: &[u32], weights| Bag {
        rows: members.iter().map(|&m| frozen.row(m)).collect(),
        weights,
        divisor: 2.0,
    };
    let (blend, cancelling) = (bag(&[5, 1999, 300], None), bag(&[9, 9], Some(vec![1.0, -1.0])));
    let mut bags = Bags::default();
    bags.push(&blend);
    let vector = [frozen.view.pool(bags, None).unwrap().wait().unwrap().values];
    let from = |bag| Query { source: Source::Bag(Box::new(bag)), ..Query::nearest(0, 10) };

    let mixed = frozen.run(&vector, vec![from(cancelling), Query::nearest(0, 10), from(blend.clone())]);
    assert_eq!(mixed.get(0), Err(QueryFault::Zero));
    frozen.check(&vector[0], 10, mixed.get(2).unwrap(), |_| true);
    assert_eq!(mixed.get(1), mixed.get(2));
    let alone =
        Search { vectors: None, queries: vec![from(blend)], hits_max: 10, deadline: None, probing: None };
    assert_eq!(frozen.view.search(alone).unwrap().wait().unwrap().get(0), mixed.get(1));
}
