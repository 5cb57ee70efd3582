//! A map's rows on the devices: reading them, and searching among them.

use std::sync::Arc;

use truenear_core::{Code, DenseField, Label, Matrix, Metric, Paged, Predicate, Words};
use truenear_map::{Neighbours, Projection};
use truenear_table::{Bag, Hit, MultiDeviceTable, MultiDeviceView, Query, Row, RowKey, Source};

use super::{Mapping, READING, SAMPLING, SEARCHING};
use crate::view::View;
use crate::{EngineError, Result};

/// A table, and the row and label that each of the map's points has there.
pub struct Corpus {
    table: MultiDeviceView,
    rows: Vec<Row>,
    labels: Vec<Label>,
}

impl Corpus {
    /// Projects the points onto their principal axes, and lets go of the view.
    pub fn read(
        mapping: Mapping<'_>,
        view: Arc<View>,
        field: usize,
        labels: Vec<Label>,
    ) -> Result<(Self, Projection)> {
        let table = view.fields[field].table.clone();
        let rows = every_row(labels.iter().map(|&label| view.fields[field].row(label)))?;
        drop(view);
        let DenseField { dimension, metric, storage, .. } = table.field();

        let sampled = Projection::sample(rows.len(), dimension as usize, mapping.seed);
        let (sampled, mut sample) = (sampled.into_iter().map(|at| rows[at]).collect::<Vec<_>>(), Vec::new());
        mapping.pacer(SAMPLING).gather(&table, &sampled, |_, values| {
            sample.extend(values);
            Ok(())
        })?;
        let mut projection =
            Projection::fit(sample, dimension as usize, metric == Metric::Cosine, mapping.seed);

        let (mut copy, mut keys) = (reserve_copy(mapping, &table, rows.len())?, Paged::default());
        mapping.pacer(READING).gather(&table, &rows, |part, values| {
            if let Some(copy) = &mut copy {
                let matrix = Matrix::from_f32(dimension, values.clone())
                    .ok_or(EngineError::Internal("rows are ragged"))?;
                let labels: Vec<_> = part.clone().map(|at| at as Label).collect();
                let RowKey(first) = copy.append(&matrix.to_storage(storage), &labels)?;
                part.zip(first..).for_each(|(at, key)| keys.set(at, RowKey(key)));
            }
            projection.extend(values);
            Ok(())
        })?;
        let Some(copy) = copy else { return Ok((Self { table, rows, labels }, projection)) };
        let table = copy.view(&keys);
        let rows = every_row(keys.iter().take(rows.len()).map(|&key| table.row(key)))?;
        Ok((Self { labels: (0..rows.len() as Label).collect(), table, rows }, projection))
    }

    /// Finds the neighbours of each distinct vector. Equal vectors share an entry of `numbers`, and the first point
    /// with each stands for all. No vector leaves the device.
    pub fn neighbours(self, mapping: Mapping<'_>, numbers: &[u32]) -> Result<Neighbours> {
        let (mut rows, mut allowed, mut number_of) = (Vec::new(), Words::default(), Words::default());
        for ((&row, &label), &number) in self.rows.iter().zip(&self.labels).zip(numbers) {
            if number as usize == rows.len() {
                rows.push(row);
                allowed.set_bit(label as usize, true);
                number_of.set(label as usize, number);
            }
        }
        let mut neighbours = Neighbours::new(rows.len());
        if neighbours.wanted() == 0 {
            return Ok(neighbours);
        }
        let filter =
            (rows.len() < self.table.live_rows() as usize).then(|| Arc::new(Predicate::Bit(allowed)));
        // A point finds itself too.
        let k = neighbours.wanted() as u32 + 1;
        let query = |at: usize| Query {
            source: Source::Bag(Box::new(Bag { rows: vec![rows[at]], weights: None, divisor: 1.0 })),
            filter: filter.clone(),
            ..Query::nearest(0, k)
        };
        let is_distance = self.table.field().metric.is_distance();
        let neighbour = |&Hit { label, score }: &Hit| {
            // The chord between two directions.
            let distance = if is_distance { score } else { (2.0 - 2.0 * score).max(0.0).sqrt() };
            (number_of.word(label as usize), distance)
        };
        mapping.pacer(SEARCHING).search(&self.table, (rows.len(), k), query, |part, found| {
            // Under cosine a zero vector has no neighbours.
            let hits = |at| found.get(at - part.start).unwrap_or_default();
            neighbours.fill(part.clone(), |at| hits(at).iter().map(neighbour));
            Ok(())
        })?;
        Ok(neighbours)
    }
}

fn every_row(rows: impl Iterator<Item = Option<Row>>) -> Result<Vec<Row>> {
    rows.collect::<Option<_>>().ok_or(EngineError::Internal("a point of a map has no row"))
}

/// Reserves a table for a copy of just the map's rows, so that its searches scan no others. The copy is optional,
/// except for a `dot` field: a dot product is not a distance, so those rows must be searched under l2.
fn reserve_copy(
    mapping: Mapping<'_>,
    table: &MultiDeviceView,
    points: usize,
) -> Result<Option<MultiDeviceTable>> {
    let field = table.field();
    let is_needed = field.metric == Metric::Dot;
    if !is_needed && points > table.live_rows() as usize / 2 {
        return Ok(None);
    }
    let metric = if is_needed { Metric::L2 } else { field.metric };
    let mut copy = MultiDeviceTable::new(&mapping.shared.devices, DenseField { metric, ..field });
    match copy.reserve_tightly(points) {
        Err(error) if error.code() == Code::MemoryFull && !is_needed => Ok(None),
        reserved => Ok(reserved.map(|()| Some(copy))?),
    }
}
