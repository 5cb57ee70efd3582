//! Turns a stage's examples into vectors of its field, and so its rank into a method.

use std::sync::Arc;

use truenear_core::limits::REPLY_BYTES_MAX;
use truenear_core::{Example, Label, PointId, Query, Rank, RequestError, cost_of_ids, offload, work};

use super::node::{Method, saturated};
use super::stages::{Combination, examples_method};
use super::vectors::{Field, Vector, stored_examples};
use crate::collection::State;
use crate::ids::ScopedIds;
use crate::view::View;
use crate::{Collection, Deadline, EngineError, Result};

/// A stage whose example ids have not been read yet.
pub struct Unresolved {
    rank: Rank,
    field: String,
    /// The field that the example ids' vectors are in.
    source_field: String,
    /// The label of each id among the points that are searched, unless the ids are another collection's.
    own: Vec<Option<Label>>,
    /// Where the ids are looked up, if not among those points.
    elsewhere: Option<Collection>,
}

impl Unresolved {
    /// `lookup` is the collection that the stage's `lookup_from` names.
    pub fn new(
        rank: Rank,
        stage: &Query,
        lookup: Option<Collection>,
        searched: &Collection,
        ids: ScopedIds,
    ) -> Self {
        let (own, elsewhere) = match lookup.filter(|other| !Arc::ptr_eq(&other.0, &searched.0)) {
            Some(other) => (Vec::new(), Some(other)),
            None => {
                let own: Vec<_> = rank.examples().filter_map(Example::id).map(|id| ids.get(id)).collect();
                // An example may be under a shard key that is not searched.
                let wider = own.contains(&None).then(|| searched.clone().widened());
                (own, wider.filter(|wider| wider.scope() != searched.scope()))
            }
        };
        let source_field = stage.lookup_from.as_ref().and_then(|lookup| lookup.field.as_ref());
        Self {
            rank,
            field: stage.field.clone(),
            source_field: source_field.unwrap_or(&stage.field).clone(),
            own,
            elsewhere,
        }
    }

    /// The examples that are points of the collection that is searched.
    pub fn own_examples(&self) -> impl Iterator<Item = Label> {
        self.own.iter().flatten().copied()
    }
}

/// Reads the examples of one request.
pub struct ExampleReader<'a> {
    state: &'a State,
    view: Arc<View>,
    deadline: Deadline,
    /// What the request has read so far. It is limited, since a short id stands for a long vector.
    read_bytes: usize,
}

impl<'a> ExampleReader<'a> {
    pub fn new(state: &'a State, view: Arc<View>, deadline: Deadline) -> Self {
        Self { state, view, deadline, read_bytes: 0 }
    }

    /// `query` is the place of the stage's query in the request, for errors.
    pub async fn method(&mut self, mut stage: Unresolved, query: usize) -> Result<Method> {
        Ok(match std::mem::take(&mut stage.rank) {
            Rank::Random => Method::Random,
            Rank::OrderBy(order) => Method::OrderBy(order),
            Rank::Rrf { k, weights } => Method::Rrf { k, weights },
            Rank::Text(text) => Method::Text(Box::new(text)),
            Rank::Dbsf { weights } => Method::Dbsf { weights },
            Rank::Nearest(target) => {
                let (field, mut vectors) = self.vectors(vec![target], &stage, query).await?;
                Method::nearest(field, field.cut(vectors.remove(0)))
            }
            Rank::Mmr { target, diversity, candidates } => {
                let (field, mut vectors) = self.vectors(vec![target], &stage, query).await?;
                let (target, candidates) = (field.cut(vectors.remove(0)), candidates.map(saturated));
                Method::Mmr { field, target, diversity, candidates }
            }
            Rank::Recommend { positive, negative, strategy } => {
                let combination = Combination::of(strategy, positive.len(), negative.len());
                self.combining(positive.into_iter().chain(negative), combination, &stage, query).await?
            }
            Rank::Discover { target, pairs } => {
                self.combining(
                    [target].into_iter().chain(pairs.into_flattened()),
                    Combination::Discover,
                    &stage,
                    query,
                )
                .await?
            }
            Rank::Context(pairs) => {
                self.combining(pairs.into_flattened(), Combination::Context, &stage, query).await?
            }
            Rank::Feedback(feedback) => {
                let weights = offload(cost_of_ids(feedback.scores.len().pow(2)), || feedback.weights())?;
                let examples = [feedback.target].into_iter().chain(feedback.examples);
                self.combining(examples, Combination::Sum(weights), &stage, query).await?
            }
            Rank::ById | Rank::Formula(_) | Rank::Like(_) | Rank::Row(_) | Rank::EachRow | Rank::Each(_) => {
                return Err(EngineError::Internal("a rank without examples was left unplanned"));
            }
        })
    }

    async fn combining(
        &mut self,
        examples: impl IntoIterator<Item = Example>,
        combination: Combination,
        stage: &Unresolved,
        query: usize,
    ) -> Result<Method> {
        let (field, vectors) = self.vectors(Vec::from_iter(examples), stage, query).await?;
        let cost = vectors.iter().map(Vector::bytes).sum::<usize>() / 2;
        Ok(offload(cost, || examples_method(field, vectors, combination, query))?)
    }

    /// The stage's field, and one vector of that kind and dimension for each example. Given vectors are moved,
    /// since copying them could hold up this async thread.
    async fn vectors(
        &mut self,
        examples: Vec<Example>,
        stage: &Unresolved,
        query: usize,
    ) -> Result<(Field, Vec<Vector>)> {
        let (state, view) = (self.state, self.view.clone());
        let field = Field::named(state, &view, &stage.field)?;
        let ids: Vec<PointId> = examples.iter().filter_map(Example::id).cloned().collect();
        let mut read = if ids.is_empty() { Vec::new() } else { self.read(ids, stage).await? }.into_iter();
        let vector = |example: Example| -> Result<Vector> {
            let vector = Vector::given(example).or_else(|| read.next()).expect("one was read for each id");
            Ok(match vector {
                Vector::Sparse(_) => view.schema.sparse_field(&state.name, &stage.field).map(|_| vector)?,
                dense => dense.fitted(view.schema.field(&state.name, &stage.field)?, query)?,
            })
        };
        Ok((field, examples.into_iter().map(vector).collect::<Result<_>>()?))
    }

    async fn read(&mut self, ids: Vec<PointId>, stage: &Unresolved) -> Result<Vec<Vector>> {
        let (owner, (view, labels)) = match &stage.elsewhere {
            None => (self.state, (self.view.clone(), stage.own.clone())),
            Some(other) => {
                let (cost, ids) = (cost_of_ids(ids.len()), ids.clone());
                let look_up = move |_: &State, view, table: ScopedIds| {
                    Ok((view, ids.iter().map(|id| table.get(id)).collect()))
                };
                (&*other.0, other.with_ids(cost, look_up).await?)
            }
        };
        let field = Field::named(owner, &view, &stage.source_field)?;
        let found = |(id, label): (PointId, Option<Label>)| match (label, owner.name.clone()) {
            (Some(label), _) if field.present(&view).bit(label as usize) => Ok(label),
            (Some(_), collection) => {
                Err(RequestError::VectorNotFound { collection, field: stage.source_field.clone(), id })
            }
            (None, collection) => Err(RequestError::PointNotFound { collection, id }),
        };
        let labels: Vec<Label> = ids.into_iter().zip(labels).map(found).collect::<Result<_, _>>()?;
        let bytes: usize = labels.iter().map(|&label| field.bytes(&view, label)).sum();
        self.read_bytes += bytes;
        RequestError::check_size(
            "the vectors of the request's example ids",
            self.read_bytes,
            REPLY_BYTES_MAX,
        )?;
        // A recommendation keeps a copy of each at unit length.
        work::reserve(2 * bytes)?;
        stored_examples(&view, field, &labels, self.deadline).await
    }
}
