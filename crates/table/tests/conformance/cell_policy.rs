//! Which fields get cells unasked, and of what kind. Nothing is forced here.

use rand::RngExt;
use truenear_core::{Matrix, Metric, Paged};
use truenear_table::{
    Calibration, DeviceError, MultiDeviceTable, MultiDeviceView, RowKey, Sealer, Search, Urgency,
};

use crate::Setup;
use crate::data::{Vectors, field, random, rng};

crate::cases! {
    evenly_spread_rows_get_no_cells,
    clustered_rows_are_coded_on_their_cells_until_most_are_gone,
    overlapping_topics_get_plain_cells_even_if_every_row_is_repeated,
}

const DIMENSION: usize = 1024;
const ROWS: usize = 33_000;

struct Field {
    table: MultiDeviceTable,
    keys: Paged<RowKey>,
    sealer: Sealer,
}

impl Field {
    /// Each row is one of the centres plus noise of this spread, and comes `copies` times.
    fn around(setup: &Setup, centres: &Vectors, spread: f32, copies: usize) -> Self {
        // Any two stretches of one long run of noise are nearly orthogonal.
        let (noise, rng) = (random(&mut rng(1), 1, 1 << 18).remove(0), &mut rng(2));
        let mut values = Vec::with_capacity(ROWS * DIMENSION);
        for start in (0..ROWS / copies).map(|row| 7 * row) {
            let centre = &centres[rng.random_range(0..centres.len())];
            let first = values.len();
            values.extend(centre.iter().zip(&noise[start..]).map(|(centre, noise)| centre + spread * noise));
            (1..copies).for_each(|_| values.extend_from_within(first..first + DIMENSION));
        }
        let mut table = MultiDeviceTable::new(&setup.device.clone().into(), field(DIMENSION, Metric::Cosine));
        let first = table
            .append(&Matrix::from_f32(DIMENSION as u32, values).unwrap(), &Vec::from_iter(0..ROWS as u32))
            .unwrap();
        let mut keys = Paged::default();
        (0..ROWS).for_each(|label| keys.set(label, RowKey(first.0 + label as u64)));
        Self { table, keys, sealer: Sealer::default() }
    }

    fn sealed(&mut self, urgency: Urgency) -> MultiDeviceView {
        loop {
            let view = self.table.view(&self.keys);
            match self.sealer.step::<DeviceError>(&view, None, urgency, |_| Ok(())).unwrap() {
                Some(change) => self.table.change_cells(change).unwrap(),
                None if self.sealer.is_due(&view, None, urgency) => {
                    panic!("a step with nothing to do is still due")
                }
                None => return view,
            }
        }
    }

    /// So that a host with few cores makes cells too.
    fn ask_for_a_recall(&self) {
        let search = Search::nearest(Matrix::from_f32(DIMENSION as u32, vec![1.0; DIMENSION]).unwrap(), 1);
        let calibration = std::sync::Arc::new(Calibration::default());
        pollster::block_on(calibration.search(&self.table.view(&self.keys), search, &[0.9])).unwrap();
    }
}

fn evenly_spread_rows_get_no_cells(setup: &Setup) {
    let mut field = Field::around(setup, &vec![vec![0.0; DIMENSION]], 1.0, 1);
    field.ask_for_a_recall();
    assert!(field.sealed(Urgency::Paused).partition().is_none());
}

fn clustered_rows_are_coded_on_their_cells_until_most_are_gone(setup: &Setup) {
    let mut field = Field::around(setup, &random(&mut rng(3), 150, DIMENSION), 0.5, 1);
    assert!(field.sealed(Urgency::Loading).partition().is_none());
    let view = field.sealed(Urgency::Paused);
    assert!(view.partition().unwrap().is_centred && view.pending_rows() == 0);
    (1000..ROWS).for_each(|label| field.table.remove(std::mem::take(field.keys.get_mut(label))));
    let view = field.sealed(Urgency::Paused);
    assert_eq!((view.partition().is_none(), view.pending_rows(), view.live_rows()), (true, 0, 1000));
}

fn overlapping_topics_get_plain_cells_even_if_every_row_is_repeated(setup: &Setup) {
    let mut field = Field::around(setup, &random(&mut rng(4), 100, DIMENSION), 1.5, 12);
    field.ask_for_a_recall();
    let view = field.sealed(Urgency::Paused);
    assert!(!view.partition().unwrap().is_centred && view.pending_rows() == 0);
}
