//! What holds for the CPU back end alone.

use truenear_core::{DenseField, Metric, Storage};
use truenear_table::{Device, DeviceChoice, Instructions, Search};

use crate::Setup;
use crate::data::{METRICS, around, field, random, rng};
use crate::model::{Model, matrix};

crate::cases! {
    every_instruction_set_gives_the_same_bits,
    searches_run_and_stay_exact_while_segments_take_a_new_centre,
}

fn every_instruction_set_gives_the_same_bits(setup: &Setup) {
    let open = |instructions| {
        let mut config = setup.config.clone();
        config.tuning.instructions = Some(instructions);
        Device::open(DeviceChoice::Cpu, &config).ok()
    };
    let devices: Vec<_> = Instructions::ALL.into_iter().filter_map(open).collect();
    let rng = &mut rng(70);
    for metric in METRICS {
        for (dimension, storage) in [(7, Storage::F32), (100, Storage::F16), (771, Storage::F32)] {
            let (rows, queries) = (random(rng, 400, dimension), random(rng, 15, dimension));
            let answer = |device| {
                let field = DenseField { storage, ..field(dimension, metric) };
                let found = Model::with(device, field, &rows).freeze().nearest(&queries, 40);
                let hits = found.iter().flat_map(Result::unwrap);
                hits.map(|hit| (hit.label, hit.score.to_bits())).collect::<Vec<_>>()
            };
            let expected = answer(&setup.device);
            devices.iter().for_each(|device| assert_eq!(answer(device), expected, "{:?}", device.info()));
        }
    }
}

/// Codes around the old centre, the origin, cannot tell these rows apart. So the rows rescored show how
/// many segments a search found still to be recoded.
fn searches_run_and_stay_exact_while_segments_take_a_new_centre(setup: &Setup) {
    let device = setup.reopen(|config| config.tuning.segment_bytes = Some(1));
    let (rng, far) = (&mut rng(71), [1e4; 64]);
    let (rows, queries) = (around(rng, &far, 1.0, 20_000), around(rng, &far, 1.0, 1));
    let overtook = (0..30).any(|_| {
        let mut table = Model::new(&device, field(64, Metric::L2)).table;
        table.append(&matrix(&rows), &(0..20_000).collect::<Vec<_>>()).unwrap();
        let search = || table.view().search(Search::nearest(matrix(&queries), 10)).unwrap().wait().unwrap();
        // Each search lets at least one of the 157 segments be recoded.
        let found: Vec<_> = (0..160).map(|_| search()).collect();
        assert!(found.iter().all(|each| each.get(0) == found[159].get(0)));
        assert!(found[159].work.rows_rescored < 1000, "the new centre was not taken");
        found.iter().any(|found| (2000..18_000).contains(&found.work.rows_rescored))
    });
    assert!(overtook, "no search ran between the first segment's recoding and the last's");
}
