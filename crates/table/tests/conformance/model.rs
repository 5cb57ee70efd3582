//! A table beside a plain list of its rows, and the float64 search that its answers are held to.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use truenear_core::{DenseField, Label, Matrix, Metric};
use truenear_table::{
    Centroids, Change, Device, DeviceError, Found, Hit, Query, Row, RowKey, Sealer, Search, Table, TableView,
    Urgency,
};

#[derive(Clone)]
pub struct Stored {
    pub key: RowKey,
    pub values: Vec<f32>,
}

pub struct Model {
    pub table: Table,
    pub field: DenseField,
    pub rows: HashMap<Label, Stored>,
    /// The centroids of its index.
    pub index: Option<Arc<Centroids>>,
    sealer: Sealer,
    seals: bool,
    next_label: Label,
}

/// A view, and what it should hold.
pub struct Frozen {
    pub view: TableView,
    pub rows: HashMap<Label, Stored>,
}

pub fn matrix(vectors: &[Vec<f32>]) -> Matrix {
    Matrix::from_f32(vectors[0].len() as u32, vectors.concat()).unwrap()
}

impl Model {
    pub fn new(device: &Device, field: DenseField) -> Self {
        Self {
            table: Table::new(device, field),
            field,
            rows: HashMap::new(),
            index: None,
            sealer: Sealer::default(),
            seals: device.forces_cells(),
            next_label: 0,
        }
    }

    /// Rows get the labels 0, 1, 2 and so on.
    pub fn with(device: &Device, field: DenseField, vectors: &[Vec<f32>]) -> Self {
        let mut model = Self::new(device, field);
        model.add(vectors);
        model
    }

    pub fn add(&mut self, vectors: &[Vec<f32>]) {
        let labels: Vec<Label> = (self.next_label..).take(vectors.len()).collect();
        self.put(&labels, vectors);
    }

    /// Overwrites the labels that exist. Where cells are forced, it leaves most rows sealed and the last few not.
    pub fn put(&mut self, labels: &[Label], vectors: &[Vec<f32>]) {
        if !self.seals {
            return self.put_unsealed(labels, vectors);
        }
        let sealed = labels.len() - (labels.len() / 8).min(20);
        self.put_unsealed(&labels[..sealed], &vectors[..sealed]);
        self.seal(Urgency::Paused);
        if sealed < labels.len() {
            self.put_unsealed(&labels[sealed..], &vectors[sealed..]);
        }
    }

    /// The next step of sealing, not yet applied.
    pub fn next_change(&mut self, urgency: Urgency) -> Option<Change> {
        let view = self.table.view().into();
        self.sealer.step::<DeviceError>(&view, self.index.as_ref(), urgency, |_| Ok(())).unwrap()
    }

    pub fn seal(&mut self, urgency: Urgency) {
        while let Some(change) = self.next_change(urgency) {
            self.table.change_cells(change).unwrap();
        }
    }

    pub fn put_unsealed(&mut self, labels: &[Label], vectors: &[Vec<f32>]) {
        let stored = matrix(vectors).to_storage(self.field.storage);
        let first = self.table.append(&stored, labels).unwrap();
        for ((&label, values), at) in labels.iter().zip(stored.to_f32().chunks(vectors[0].len())).zip(0..) {
            self.delete(label);
            self.rows.insert(label, Stored { key: RowKey(first.0 + at), values: values.to_vec() });
            self.next_label = self.next_label.max(label + 1);
        }
    }

    pub fn delete(&mut self, label: Label) {
        if let Some(stored) = self.rows.remove(&label) {
            self.table.remove(stored.key);
        }
    }

    pub fn compact(&mut self, urgent: bool) {
        while self.table.compact_step(urgent).unwrap() {}
    }

    pub fn freeze(&self) -> Frozen {
        Frozen { view: self.table.view(), rows: self.rows.clone() }
    }
}

/// The true score, negated under l2, and how far a reported one may be from it.
pub fn truth(metric: Metric, query: &[f32], row: &[f32]) -> (f64, f64) {
    let sum = |term: fn(f64, f64) -> f64| {
        query.iter().zip(row).map(|(&q, &x)| term(q.into(), x.into())).sum::<f64>()
    };
    let norms = || sum(|q, _| q * q).sqrt() * sum(|_, x| x * x).sqrt();
    let (signed_score, scale) = match metric {
        Metric::Dot => (sum(|q, x| q * x), norms()),
        Metric::Cosine => (sum(|q, x| q * x) / norms().max(f64::MIN_POSITIVE), 1.0),
        Metric::Manhattan => {
            let distance = sum(|q, x| (q - x).abs());
            (-distance, distance)
        }
        Metric::L2 => {
            let distance = sum(|q, x| (q - x) * (q - x)).sqrt();
            (-distance, distance)
        }
    };
    (signed_score, (2e-6 * scale).max(1e-35))
}

impl Frozen {
    pub fn row(&self, label: Label) -> Row {
        self.view.row(self.rows[&label].key).unwrap()
    }

    pub fn run(&self, vectors: &[Vec<f32>], queries: Vec<Query>) -> Found {
        let search = Search { queries, ..Search::nearest(matrix(vectors), 1) };
        self.view.search(search).unwrap().wait().unwrap()
    }

    pub fn nearest(&self, vectors: &[Vec<f32>], k: u32) -> Found {
        self.view.search(Search::nearest(matrix(vectors), k)).unwrap().wait().unwrap()
    }

    /// Searches, checks against float64, and checks that each answer is the start of the whole ranking.
    pub fn verify(&self, vectors: &[Vec<f32>], k: u32) -> Found {
        let (found, whole) = (self.nearest(vectors, k), self.nearest(vectors, 65_537));
        for (index, vector) in vectors.iter().enumerate() {
            let hits = found.get(index).unwrap();
            self.check(vector, k, hits, |_| true);
            assert_eq!(
                hits,
                &whole.get(index).unwrap()[..hits.len()],
                "{:?}, query {index}",
                self.view.field()
            );
        }
        found
    }

    pub fn check(&self, query: &[f32], k: u32, hits: &[Hit], is_allowed: impl Fn(Label) -> bool) {
        check_hits(self.view.field(), &self.rows, query, k, hits, is_allowed);
    }
}

/// As [`truth`], for a field of either kind. A multivector's values are those of each vector in turn.
fn truth_in(field: DenseField, query: &[f32], point: &[f32]) -> (f64, f64) {
    if !field.multi {
        return truth(field.metric, query, point);
    }
    let (dimension, power) = (field.dimension as usize, if field.metric == Metric::L2 { 2 } else { 1 });
    let (mut sum, mut tolerance) = (0.0, 0.0);
    for vector in query.chunks(dimension) {
        let each = point.chunks(dimension).map(|row| truth(field.metric, vector, row));
        let (best, own_tolerance) = each.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        (sum, tolerance) = (sum + best.powi(power), tolerance + own_tolerance.powi(power));
    }
    if power == 2 { (-sum.sqrt(), tolerance.sqrt()) } else { (sum, tolerance) }
}

/// Holds `hits` to the contract: the top k among the labels that are allowed, with ties in write order.
pub fn check_hits(
    field: DenseField,
    rows: &HashMap<Label, Stored>,
    query: &[f32],
    k: u32,
    hits: &[Hit],
    is_allowed: impl Fn(Label) -> bool,
) {
    let signed_score = |hit: &Hit| if field.metric.is_distance() { -hit.score } else { hit.score };
    let allowed: Vec<_> = rows.iter().filter(|(label, _)| is_allowed(**label)).collect();
    assert_eq!(hits.len(), allowed.len().min(k as usize), "{field:?}: wrong number of hits");
    let returned: HashSet<Label> = hits.iter().map(|hit| hit.label).collect();
    assert_eq!(returned.len(), hits.len(), "{field:?}: a hit is repeated");
    for hit in hits {
        assert!(is_allowed(hit.label) && rows.contains_key(&hit.label), "{field:?}: {hit:?} is not allowed");
        let (expected, tolerance) = truth_in(field, query, &rows[&hit.label].values);
        assert!(
            (f64::from(signed_score(hit)) - expected).abs() <= tolerance,
            "{field:?}: {hit:?}, not {expected}"
        );
    }
    for pair in hits.windows(2) {
        let rank = |hit: &Hit| (-signed_score(hit), rows[&hit.label].key);
        assert!(rank(&pair[0]) < rank(&pair[1]), "{field:?}: {pair:?} are out of order");
    }
    let Some(last) = hits.last() else { return };
    for (label, stored) in allowed.into_iter().filter(|(label, _)| !returned.contains(label)) {
        let (missed, tolerance) = truth_in(field, query, &stored.values);
        assert!(
            missed - tolerance <= signed_score(last).into(),
            "{field:?}: label {label} at {missed} beats {last:?}"
        );
    }
}

pub fn labels(hits: &[Hit]) -> Vec<Label> {
    hits.iter().map(|hit| hit.label).collect()
}
