//! Turns a stage's examples into vectors of its field.

use std::sync::Arc;

use hashbrown::HashMap;
use truenear_core::limits::REPLY_BYTES_MAX;
use truenear_core::{Item, Label, PointId, RequestError};

use super::vectors::{Field, Vector, stored};
use super::{Example, Lookup, Rank, Stage};
use crate::collection::State;
use crate::ids::IdTable;
use crate::view::View;
use crate::{Deadline, Result};

fn id_of(example: &Example) -> Option<&PointId> {
    if let Example::Id(id) = example { Some(id) } else { None }
}

/// The collection of a lookup, unless it is the one that is searched.
fn elsewhere<'a>(state: &State, lookup: Option<&'a Lookup>) -> Option<&'a Arc<State>> {
    lookup.map(|lookup| &lookup.collection.0).filter(|other| !std::ptr::eq(&***other, state))
}

/// The stage's examples that are points of the collection that is searched.
pub fn own_ids<'a>(state: &State, stage: &'a Stage) -> impl Iterator<Item = &'a PointId> + use<'a> {
    let (first, second): (&[Example], &[Example]) = match &stage.rank {
        _ if elsewhere(state, stage.lookup_from.as_ref()).is_some() => (&[], &[]),
        Rank::Nearest(target) | Rank::Mmr { target, .. } => (std::slice::from_ref(target), &[]),
        Rank::Recommend { positive, negative, .. } => (positive, negative),
        Rank::ById | Rank::Rrf { .. } | Rank::Dbsf | Rank::OrderBy(_) | Rank::Random => (&[], &[]),
    };
    first.iter().chain(second).filter_map(id_of)
}

/// The members of a stage that say what its examples mean.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub using: &'a str,
    pub lookup: Option<&'a Lookup>,
    pub query: usize,
}

pub struct Examples<'a> {
    state: &'a State,
    view: &'a Arc<View>,
    labels: &'a HashMap<PointId, Label>,
    deadline: Deadline,
    /// What the request has read so far, since a short id stands for a long vector.
    read_bytes: usize,
}

impl<'a> Examples<'a> {
    pub fn new(
        state: &'a State,
        view: &'a Arc<View>,
        labels: &'a HashMap<PointId, Label>,
        deadline: Deadline,
    ) -> Self {
        Self { state, view, labels, deadline, read_bytes: 0 }
    }

    /// One vector for each example, of the field's kind and dimension.
    pub async fn resolve(
        &mut self,
        examples: Vec<Example>,
        source: Source<'_>,
    ) -> Result<(Field, Vec<Vector>)> {
        let state = self.state;
        let field = Field::named(state, source.using)?;
        let ids: Vec<PointId> = examples.iter().filter_map(id_of).cloned().collect();
        let mut read = if ids.is_empty() { Vec::new() } else { self.read(ids, source).await? }.into_iter();
        let vector = |example| -> Result<Vector> {
            let vector = match example {
                Example::Dense(values) => Vector::Dense(Arc::new(values)),
                Example::Sparse(terms) => Vector::Sparse(terms),
                Example::Id(_) => read.next().expect("one was read for each id"),
            };
            match &vector {
                Vector::Dense(values) => {
                    state.field(source.using)?.check_dimension(values.len(), || Item::Query(source.query))?
                }
                Vector::Sparse(_) => drop(state.schema.sparse_field(&state.name, source.using)?),
            }
            Ok(vector)
        };
        Ok((field, examples.into_iter().map(vector).collect::<Result<_>>()?))
    }

    async fn read(&mut self, ids: Vec<PointId>, source: Source<'_>) -> Result<Vec<Vector>> {
        let name = source.lookup.and_then(|lookup| lookup.field.as_deref()).unwrap_or(source.using);
        let other = elsewhere(self.state, source.lookup);
        let owner = other.map_or(self.state, |other| other);
        let field = Field::named(owner, name)?;
        let (view, labels): (_, Vec<_>) = match other {
            None => (self.view.clone(), ids.iter().map(|id| self.labels.get(id).copied()).collect()),
            Some(other) => {
                let ids = ids.clone();
                let count = ids.len();
                let look_up = move |_: &State, view, table: &IdTable| {
                    Ok((view, ids.iter().map(|id| table.get(id)).collect()))
                };
                other.with_ids(count, look_up).await?
            }
        };
        let found = |(id, label): (PointId, Option<Label>)| match (label, owner.name.clone()) {
            (Some(label), _) if field.present(&view).bit(label as usize) => Ok(label),
            (Some(_), collection) => {
                Err(RequestError::VectorNotFound { collection, field: name.to_owned(), id })
            }
            (None, collection) => Err(RequestError::PointNotFound { collection, id }),
        };
        let labels: Vec<Label> = ids.into_iter().zip(labels).map(found).collect::<Result<_, _>>()?;
        self.read_bytes += labels.iter().map(|&label| field.bytes(&view, label)).sum::<usize>();
        RequestError::check_size(
            "the vectors of the request's example ids",
            self.read_bytes,
            REPLY_BYTES_MAX,
        )?;
        stored(&view, field, &labels, self.deadline).await
    }
}
