//! Work that outgrows what a wgpu device grants in one binding or dispatch, or lets one thread loop.

use std::sync::Arc;

use truenear_core::{Label, Metric, Predicate, Words};
use truenear_table::{Bag, Bags, Query, Table};

use crate::Setup;
use crate::data::{field, random, rng};
use crate::model::{Frozen, Model, labels, matrix};

crate::cases! {
    a_table_larger_than_one_binding_is_searched_whole,
    a_column_larger_than_one_binding_is_read_whole,
    many_tests_over_many_rows_are_split,
    a_bag_longer_than_a_loop_may_run_is_summed_whole,
}

/// The most that the device may bind here: what lavapipe grants, unless the set-up allows less.
fn binding_bytes(setup: &Setup) -> u64 {
    setup.config.tuning.wgpu.binding_bytes_max.unwrap_or(128 << 20)
}

fn a_table_larger_than_one_binding_is_searched_whole(setup: &Setup) {
    const DIMENSION: usize = 1024;
    const BLOCK: usize = 512;
    let limit = binding_bytes(setup);
    let device = setup.reopen(|config| {
        (config.tuning.segment_bytes, config.tuning.wgpu.binding_bytes_max) = (Some(u64::MAX), Some(limit))
    });
    let (rng, blocks) = (&mut rng(70), limit as usize / (BLOCK * 4 * DIMENSION) + 1);
    let (filler, planted) = (matrix(&random(rng, BLOCK, DIMENSION)), random(rng, blocks, DIMENSION));
    let mut table = Table::new(&device, field(DIMENSION, Metric::L2));
    table.reserve(blocks * (BLOCK + 1)).unwrap();
    for (vector, label) in planted.chunks(1).zip(0..) {
        table.append(&filler, &[u32::MAX; BLOCK]).unwrap();
        table.append(&matrix(vector), &[label]).unwrap();
    }
    assert!(device.memory().row_bytes > limit);
    let frozen = Frozen { view: table.view(), rows: Default::default() };
    let sought = [0, blocks / 3, blocks / 2, blocks - 1];
    let found = frozen.run(&planted, sought.iter().map(|&at| Query::nearest(at, 1)).collect());
    for (hits, label) in found.iter().zip(sought) {
        assert_eq!((hits.unwrap()[0].label, hits.unwrap()[0].score), (label as Label, 0.0));
    }
}

fn a_column_larger_than_one_binding_is_read_whole(setup: &Setup) {
    let device = setup.reopen(|config| {
        (config.tuning.segment_bytes, config.tuning.wgpu.binding_bytes_max) = (None, Some(16 << 20))
    });
    let (rng, edge) = (&mut rng(71), 2 << 20);
    let (held, mut column) = ([5, edge - 1, edge, edge + 9000, 3 * edge], Words::default());
    held[..4].iter().for_each(|&label| column.set_wide(label as usize, u64::from(label) << 20));
    let mut model = Model::new(&device, field(4, Metric::Dot));
    model.put(&held, &random(rng, held.len(), 4));
    let (frozen, vector) = (model.freeze(), random(rng, 1, 4));
    for label in held {
        let value = column.wide(label as usize);
        let filter = Some(Arc::new(Predicate::WideRange { column: column.clone(), min: value, max: value }));
        assert_eq!(
            labels(frozen.run(&vector, vec![Query { filter, ..Query::nearest(0, 5) }]).get(0).unwrap()),
            [label]
        );
    }
}

fn many_tests_over_many_rows_are_split(setup: &Setup) {
    let (rng, device) = (&mut rng(72), setup.reopen(|config| config.memory_bytes = Some(32 << 20)));
    let frozen = Model::with(&device, field(4, Metric::L2), &random(rng, 15_000, 4)).freeze();
    let mut column = Words::default();
    (0..15_000).for_each(|label| column.set(label as usize, label));
    let is = |label| Predicate::Range { column: column.clone(), min: label, max: label };
    let (strides, vector) = ([15, 16], random(rng, 1, 4));
    let queries = strides.map(|stride| Query {
        filter: Some(Arc::new(Predicate::Any((0..15_000).step_by(stride).map(is).collect()))),
        ..Query::nearest(0, 2000)
    });
    for (hits, stride) in frozen.run(&vector, queries.to_vec()).iter().zip(strides) {
        frozen.check(&vector[0], 2000, hits.unwrap(), |label| (label as usize).is_multiple_of(stride));
    }
}

/// A plain float32 sum of the first column would drift by thousands of units in the last place, and one of
/// the third would overflow.
fn a_bag_longer_than_a_loop_may_run_is_summed_whole(setup: &Setup) {
    let rows = [vec![1_000_001.0, -2.0, 1e35], vec![1_000_003.0, 0.5, 3e38]];
    let frozen = Model::with(&setup.device, field(3, Metric::Cosine), &rows).freeze();
    let (mut bags, lengths) = (Bags::default(), [2, 100_000, 0, 40_000, 6]);
    for length in lengths {
        let rows = (0..length).map(|at| frozen.row(at % 2)).collect();
        bags.push(&Bag { rows, weights: None, divisor: length.max(1) as f32 });
    }
    let pooled = frozen.view.pool(bags, None).unwrap().wait().unwrap().values;
    for (mean, length) in pooled.chunks(3).zip(lengths) {
        let expected: [f32; 3] = if length == 0 { [0.0; 3] } else { [1_000_002.0, -0.75, 1.5005e38] };
        assert!(
            mean.iter().zip(expected).all(|(got, want)| (got - want).abs() <= 3e-7 * want.abs()),
            "{mean:?}"
        );
    }
}
