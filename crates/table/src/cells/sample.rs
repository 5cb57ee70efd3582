//! Some rows of a field, on any of its devices.

use truenear_core::{DenseField, Label, Metric};
use truenear_device::{Bags, DeviceError, Result, Row};

use super::assign::Assigner;
use crate::multi_device::MultiDeviceView;
use crate::table::TableView;

pub(super) struct Sample<'a> {
    pub field: DenseField,
    pub tables: Vec<&'a TableView>,
    /// Each with the number of its table.
    pub rows: Vec<(usize, Row)>,
}

impl<'a> Sample<'a> {
    /// Up to `rows_max` rows from all over the view. The same rows give the same sample.
    pub fn draw(view: &'a MultiDeviceView, rows_max: usize) -> Self {
        let total = view.live_rows() as usize;
        let mut wanted = spaced(total.min(rows_max), total).peekable();
        let (mut rows, mut seen) = (Vec::new(), 0);
        for (at, table) in view.tables().enumerate() {
            let before = seen;
            seen += table.live_rows() as usize;
            let ranks = std::iter::from_fn(|| wanted.next_if(|&nth| nth < seen)).map(|nth| nth - before);
            rows.extend(table.nth_live(ranks).into_iter().map(|row| (at, row)));
        }
        Self { field: view.field(), tables: view.tables().collect(), rows }
    }

    /// The rows of hits that the view gave.
    pub fn of(view: &'a MultiDeviceView, labels: impl Iterator<Item = Label>) -> Result<Self> {
        let rows = labels.map(|label| view.find(label)).collect::<Option<_>>();
        let rows = rows.ok_or(DeviceError::Misuse("the view does not know its labels"))?;
        Ok(Self { field: view.field(), tables: view.tables().collect(), rows })
    }

    /// Gives `work` each table's rows, and returns its results, `width` for each row, in the order of the sample.
    fn by_table<T: Clone + Default, E>(
        &self,
        width: usize,
        mut work: impl FnMut(&TableView, Vec<Row>) -> Result<Vec<T>, E>,
    ) -> Result<Vec<T>, E> {
        let mut all = vec![T::default(); self.rows.len() * width];
        for (at, table) in self.tables.iter().enumerate() {
            let rows: Vec<_> = self.rows.iter().filter(|row| row.0 == at).map(|row| row.1).collect();
            if !rows.is_empty() {
                let places = all.chunks_mut(width).zip(&self.rows).filter(|(_, row)| row.0 == at);
                places
                    .zip(work(table, rows)?.chunks(width))
                    .for_each(|((to, _), own)| to.clone_from_slice(own));
            }
        }
        Ok(all)
    }

    /// The cell of each row. `advance` hears the share that is done, and may stop the work. Blocks.
    pub fn assign<E: From<DeviceError>>(
        &self,
        assigner: &Assigner,
        mut advance: impl FnMut(f64) -> Result<(), E>,
    ) -> Result<Vec<u32>, E> {
        let mut done = 0;
        self.by_table(1, |table, rows| {
            let before = done;
            done += rows.len();
            assigner.assign(table, &rows, |own| advance((before + own) as f64 / self.rows.len() as f64))
        })
    }

    /// Their vectors, of unit length under cosine. Blocks.
    pub fn vectors(&self) -> Result<Vec<f32>> {
        let dimension = self.field.dimension as usize;
        let mut values = self.by_table(dimension, |table, rows| table.pool_now(Bags::singles(rows)))?;
        if self.field.metric == Metric::Cosine {
            values.chunks_mut(dimension).for_each(normalise);
        }
        Ok(values)
    }
}

/// One number from each of `count` equal parts of `0..total`. The jitter keeps them out of step with periodic data.
pub(super) fn spaced(count: usize, total: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |part| {
        let (start, end) = (part * total / count, (part + 1) * total / count);
        let mixed = (part as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        start + ((mixed ^ mixed >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 32) as usize % (end - start)
    })
}

pub(super) fn normalise(vector: &mut [f32]) {
    let norm = vector.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    let factor = if norm > 0.0 { norm.recip() } else { 0.0 };
    vector.iter_mut().for_each(|value| *value = (f64::from(*value) * factor) as f32);
}

pub(super) fn squared_distance(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum()
}
