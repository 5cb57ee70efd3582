//! Vectors of each kind on the host, and how alike two are.

use std::sync::Arc;

use truenear_core::work::Held;
use truenear_core::{
    DenseField, Example, Item, Label, Metric, NamedField, Predicate, RequestError, SparseVector, Words,
    cost_of_copy, offload, work,
};

use crate::collection::State;
use crate::view::View;
use crate::{Deadline, EngineError, Result};

/// A field, by its place among those of its kind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Dense(usize, DenseField),
    Sparse(usize),
}

impl Field {
    pub fn named(state: &State, view: &View, name: &str) -> Result<Self, RequestError> {
        if view.schema.sparse.contains_key(name) {
            return view.schema.sparse_field(&state.name, name).map(Self::Sparse);
        }
        view.schema.field(&state.name, name).map(|field| Self::Dense(field.index, field.dense))
    }

    pub fn metric(self) -> Metric {
        match self {
            Self::Dense(_, dense) => dense.metric,
            Self::Sparse(_) => Metric::Dot,
        }
    }

    pub fn is_multi(self) -> bool {
        matches!(self, Self::Dense(_, dense) if dense.multi)
    }

    /// A query as the field takes it, which differs only under [`DenseField::uint8`].
    pub fn cut(self, mut vector: Vector) -> Vector {
        if let (
            Self::Dense(_, dense @ DenseField { uint8: true, .. }),
            Vector::Dense(values) | Vector::Multi(values, _),
        ) = (self, &mut vector)
        {
            dense.cut(Arc::make_mut(values).as_mut_slice());
        }
        vector
    }

    pub fn present(self, view: &View) -> &Words {
        match self {
            Self::Dense(at, _) => &view.fields[at].present,
            Self::Sparse(at) => &view.sparse[at].present,
        }
    }

    /// The points that have a vector here and pass the filter, ascending. Blocks.
    pub fn labels(self, view: &View, filter: Option<&Predicate>) -> Result<(Vec<Label>, Held)> {
        let present = Predicate::Bit(self.present(view).clone());
        view.labels_passing(&Predicate::All([present].into_iter().chain(filter.cloned()).collect()))
    }

    /// The write ordinal of a point's vector, which breaks ties.
    pub fn ordinal(self, view: &View, label: Label) -> u64 {
        match self {
            Self::Dense(at, _) => view.fields[at].ordinal(label),
            Self::Sparse(at) => view.sparse[at].ordinal(label),
        }
    }

    /// The host memory of a point's vector.
    pub fn bytes(self, view: &View, label: Label) -> usize {
        match self {
            Self::Dense(at, _) => view.fields[at].value_count(label) * size_of::<f32>(),
            Self::Sparse(at) => view.sparse[at].vector(label).map_or(0, |vector| vector.stored().len()),
        }
    }
}

/// A clone shares the values.
#[derive(Debug, Clone)]
pub enum Vector {
    Dense(Arc<Vec<f32>>),
    /// Its vectors, one after another, and their dimension.
    Multi(Arc<Vec<f32>>, usize),
    Sparse(SparseVector),
}

impl Vector {
    /// `None` for an id.
    pub fn given(example: Example) -> Option<Self> {
        Some(match example {
            Example::Dense(values) => Self::Dense(Arc::new(values)),
            Example::Multi(rows) => {
                let values = offload(cost_of_copy(rows.bytes().len()), || rows.to_f32());
                Self::Multi(Arc::new(values), rows.dimension() as usize)
            }
            Example::Sparse(terms) => Self::Sparse(terms),
            Example::Id(_) => return None,
        })
    }

    /// Checks a vector or a multivector against a dense field. In a multivector field, a vector becomes a multivector.
    pub fn fitted(self, field: NamedField, query: usize) -> Result<Self, RequestError> {
        let (item, dimension) = (|| Item::Query(query), field.dense.dimension as usize);
        match self {
            Self::Multi(ref values, given) => {
                field.check_multi(values.len() / given, item)?;
                field.check_dimension(given, item).map(|()| self)
            }
            Self::Dense(values) => {
                field.check_dimension(values.len(), item)?;
                Ok(if field.dense.multi { Self::Multi(values, dimension) } else { Self::Dense(values) })
            }
            Self::Sparse(_) => unreachable!("a sparse vector is checked against a sparse field"),
        }
    }

    /// The number of its vectors.
    pub fn rows(&self) -> usize {
        if let Self::Multi(values, dimension) = self { values.len() / dimension } else { 1 }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Dense(values) | Self::Multi(values, _) => size_of_val(&values[..]),
            Self::Sparse(terms) => terms.stored().len(),
        }
    }

    /// The components of a dense vector, or of all the vectors of a multivector. A sparse one has none.
    pub fn dense_values(&self) -> &[f32] {
        if let Self::Dense(values) | Self::Multi(values, _) = self { values } else { &[] }
    }

    pub fn is_zero(&self) -> bool {
        self.terms().all(|(_, value)| value == 0.0)
    }

    /// Its components that may be other than zero, by ascending index.
    pub fn terms(&self) -> impl Iterator<Item = (u32, f64)> {
        let sparse = if let Self::Sparse(terms) = self { Some(terms.iter()) } else { None };
        (0..)
            .zip(self.dense_values().iter().copied())
            .chain(sparse.into_iter().flatten())
            .map(|(at, value)| (at, value.into()))
    }

    /// As [`Scorer::similarity`] takes it: of unit length under cosine, unless it is zero.
    pub fn comparable(&self, metric: Metric) -> Self {
        match self {
            Self::Dense(values) if metric == Metric::Cosine => Self::Dense(Arc::new(unit(values))),
            Self::Multi(values, dimension) if metric == Metric::Cosine => {
                Self::Multi(Arc::new(values.chunks(*dimension).flat_map(unit).collect()), *dimension)
            }
            other => other.clone(),
        }
    }
}

pub fn length(values: &[f32]) -> f64 {
    sum(values, values, |a, _| a * a).sqrt()
}

fn unit(values: &[f32]) -> Vec<f32> {
    let length = length(values).max(f64::MIN_POSITIVE);
    values.iter().map(|&value| (f64::from(value) / length) as f32).collect()
}

/// Reads the comparable vectors of labels that all have one. The caller reserves their memory.
pub async fn stored(view: &View, field: Field, labels: &[Label], deadline: Deadline) -> Result<Vec<Vector>> {
    read(view, field, labels, field.metric(), deadline).await
}

/// The same, for examples. Those of a `uint8` field keep their length, since they will be cut to whole numbers.
pub async fn stored_examples(
    view: &View,
    field: Field,
    labels: &[Label],
    deadline: Deadline,
) -> Result<Vec<Vector>> {
    let is_cut = matches!(field, Field::Dense(_, dense) if dense.uint8);
    read(view, field, labels, if is_cut { Metric::Dot } else { field.metric() }, deadline).await
}

async fn read(
    view: &View,
    field: Field,
    labels: &[Label],
    metric: Metric,
    deadline: Deadline,
) -> Result<Vec<Vector>> {
    const LACKING: EngineError = EngineError::Internal("a point lacks the vector that it was chosen for");
    match field {
        Field::Sparse(at) => {
            let vector = |&label: &Label| view.sparse[at].vector(label).cloned().map(Vector::Sparse);
            labels.iter().map(vector).collect::<Option<_>>().ok_or(LACKING)
        }
        Field::Dense(..) if labels.is_empty() => Ok(Vec::new()),
        Field::Dense(at, DenseField { dimension, multi, .. }) => {
            let rows = labels.iter().map(|&label| view.fields[at].row(label)).collect::<Option<_>>();
            let _gathered = work::hold(labels.iter().map(|&label| field.bytes(view, label)).sum())?;
            let values = view.gather(at, rows.ok_or(LACKING)?, deadline).await?;
            let (dimension, mut rest) = (dimension as usize, &values[..]);
            let vector = |&label: &Label| {
                let own = rest.split_off(..view.fields[at].value_count(label)).ok_or(LACKING)?;
                let own = Arc::new(match metric {
                    Metric::Cosine => own.chunks(dimension).map(unit).collect::<Vec<_>>().concat(),
                    _ => own.to_vec(),
                });
                Ok(if multi { Vector::Multi(own, dimension) } else { Vector::Dense(own) })
            };
            offload(cost_of_copy(size_of_val(&values[..])), || labels.iter().map(vector).collect())
        }
    }
}

/// How many vectors one task compares with others of `bytes` in all, in well under a millisecond.
pub fn per_task(bytes: usize) -> usize {
    ((1 << 20) / (bytes + 64)).max(1)
}

/// A vector that many others are compared with.
pub enum Scorer {
    Dense(Arc<Vec<f32>>, Metric),
    Sparse(Vec<(u32, f64)>),
}

impl Scorer {
    /// `vector` is comparable.
    pub fn new(vector: &Vector, metric: Metric) -> Self {
        match vector {
            Vector::Dense(values) | Vector::Multi(values, _) => Self::Dense(values.clone(), metric),
            Vector::Sparse(_) => Self::Sparse(vector.terms().collect()),
        }
    }

    /// Higher for a nearer vector, which is comparable and of the same field.
    pub fn similarity(&self, other: &Vector) -> f64 {
        match (self, other) {
            (Self::Dense(a, metric), Vector::Dense(b)) => similarity(a, b, *metric),
            (Self::Dense(a, metric), Vector::Multi(b, dimension)) => max_sim(a, b, *dimension, *metric),
            (Self::Sparse(terms), Vector::Sparse(other)) => {
                let weight =
                    |index| terms.binary_search_by_key(&index, |term| term.0).map_or(0.0, |at| terms[at].1);
                other.iter().map(|(index, value)| weight(index) * f64::from(value)).sum()
            }
            _ => unreachable!("the vectors of one field are of one kind"),
        }
    }

    /// The same with `other` as the query, which matters only for multivectors.
    pub fn similarity_from(&self, other: &Vector) -> f64 {
        match (self, other) {
            (Self::Dense(a, metric), Vector::Multi(b, dimension)) => max_sim(b, a, *dimension, *metric),
            _ => self.similarity(other),
        }
    }
}

fn similarity(a: &[f32], b: &[f32], metric: Metric) -> f64 {
    match metric {
        Metric::Cosine | Metric::Dot => sum(a, b, |a, b| a * b),
        Metric::L2 => -sum(a, b, |a, b| (a - b) * (a - b)),
        Metric::Manhattan => -sum(a, b, |a, b| (a - b).abs()),
    }
}

/// One pair can take seconds, so it gives way to other work. It ends early for a request that has been stopped.
fn max_sim(query: &[f32], point: &[f32], dimension: usize, metric: Metric) -> f64 {
    let best =
        |own| point.chunks(dimension).map(|other| similarity(own, other, metric)).fold(f64::MIN, f64::max);
    query.chunks(dimension).take_while(|_| work::check().is_ok()).map(best).sum()
}

/// The similarity that a search's score stands for.
pub fn similarity_of(score: f32, metric: Metric) -> f64 {
    match metric {
        Metric::Cosine | Metric::Dot => score.into(),
        Metric::L2 => -f64::from(score).powi(2),
        Metric::Manhattan => -f64::from(score),
    }
}

/// Keeps several totals, so that it vectorises.
fn sum(a: &[f32], b: &[f32], term: impl Fn(f64, f64) -> f64) -> f64 {
    let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut totals = [0.0; 8];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        (0..8).for_each(|i| totals[i] += term(a[i].into(), b[i].into()));
    }
    let rest = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a.into(), b.into()));
    totals.into_iter().chain(rest).sum()
}
