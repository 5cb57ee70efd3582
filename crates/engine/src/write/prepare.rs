//! Gives the points of a group's mutations their labels, and reserves the memory that they will take.

use std::sync::Arc;

use hashbrown::HashMap;
use truenear_core::limits::POINTS_MAX;
use truenear_core::{
    FieldVectors, Label, Mutation, Payload, PointBatch, PointId, Predicate, RequestError, SparseVectors,
};
use truenear_payload::reserve_sparse;

use super::shards::vectors_of;
use crate::access::{AccessError, Scope};
use crate::collection::draft::Draft;
use crate::collection::{State, Writer};
use crate::ids::IdTable;
use crate::{EngineError, Result};

/// The columns of any kind of mutation. Those that it lacks are empty.
#[derive(Default)]
pub struct Columns<'a> {
    pub ids: &'a [PointId],
    pub payloads: &'a [Payload],
    pub vectors: &'a [FieldVectors],
    pub sparse: &'a [SparseVectors],
}

impl<'a> Columns<'a> {
    pub fn of(mutation: &'a Mutation) -> Self {
        match mutation {
            Mutation::Upsert(PointBatch { ids, payloads, vectors, sparse }) => {
                Self { ids, payloads, vectors, sparse }
            }
            Mutation::SetPayloads { ids, payloads } => Self { ids, payloads, ..Self::default() },
            Mutation::SetVectors { ids, vectors, sparse } => Self { ids, vectors, sparse, payloads: &[] },
            Mutation::Delete { ids } | Mutation::DeleteVectors { ids, .. } => Self { ids, ..Self::default() },
        }
    }
}

/// The labels of one mutation's points.
pub struct Labelled {
    /// One for each id.
    pub labels: Vec<Label>,
    /// The positions of the ids that are new to the collection.
    pub added: Vec<u32>,
    /// In a sharded collection, the part of each of the mutation's matrices that this node holds.
    pub held: Option<Vec<FieldVectors>>,
}

/// The mutations of one commit.
#[derive(Default)]
pub struct Group {
    pub mutations: Vec<Mutation>,
    /// One for each mutation.
    pub points: Vec<Labelled>,
    /// Every label below this is in use or taken by the group. Those that it frees wait for the next group.
    pub next_label: Label,
}

impl Group {
    pub fn iter(&self) -> impl Iterator<Item = (&Mutation, &Labelled)> {
        self.mutations.iter().zip(&self.points)
    }

    /// Each matrix for this node's tables, with the labels of its mutation.
    pub fn matrices(&self) -> impl Iterator<Item = (&FieldVectors, &[Label])> {
        self.iter().flat_map(|(mutation, Labelled { labels, held, .. })| {
            let matrices = held.as_deref().unwrap_or(Columns::of(mutation).vectors);
            matrices.iter().map(|vectors| (vectors, &labels[..]))
        })
    }
}

/// The tenant whose write is being added to a group.
pub struct Tenant {
    pub scope: Arc<Scope>,
    /// The points that were its alone before the group.
    pub owned: Predicate,
}

/// Builds a group in which each mutation sees those before it. It changes nothing.
pub struct GroupBuilder<'a> {
    collection: &'a str,
    pub ids: &'a IdTable,
    pub draft: &'a Draft,
    pub group: Group,
    /// The ids that the first `noted` mutations add and remove. A mutation is noted only when another
    /// follows it, so a group of one does none of this work.
    changed_ids: HashMap<PointId, Option<Label>>,
    noted: usize,
    /// The payloads that the first `payloads_noted` mutations set. They say whose those points are by now.
    payloads: HashMap<Label, Payload>,
    payloads_noted: usize,
    /// While this is set, no mutation can be added that changes another's point or gives one away.
    pub tenant: Option<Tenant>,
}

impl<'a> GroupBuilder<'a> {
    pub fn new(collection: &'a str, ids: &'a IdTable, draft: &'a Draft) -> Self {
        let group = Group { next_label: draft.first_free, ..Group::default() };
        let (changed_ids, payloads) = Default::default();
        Self {
            collection,
            ids,
            draft,
            group,
            changed_ids,
            noted: 0,
            payloads,
            payloads_noted: 0,
            tenant: None,
        }
    }

    /// Makes [`Self::label`] see every mutation that has been added.
    pub fn note_ids(&mut self) {
        for (mutation, Labelled { labels, added, .. }) in self.group.iter().skip(self.noted) {
            let ids = Columns::of(mutation).ids;
            self.changed_ids
                .extend(added.iter().map(|&at| (ids[at as usize].clone(), Some(labels[at as usize]))));
            if let Mutation::Delete { ids } = mutation {
                self.changed_ids.extend(ids.iter().map(|id| (id.clone(), None)));
            }
        }
        self.noted = self.group.mutations.len();
        if self.tenant.is_some() {
            self.note_payloads();
        }
    }

    /// Takes back all but the first `len` mutations. `next_label` is what the group's was then.
    pub fn truncate(&mut self, len: usize, next_label: Label) {
        self.group.mutations.truncate(len);
        self.group.points.truncate(len);
        (self.group.next_label, self.noted) = (next_label, 0);
        self.changed_ids.clear();
        (self.payloads, self.payloads_noted) = Default::default();
    }

    fn note_payloads(&mut self) {
        for (mutation, points) in self.group.iter().skip(self.payloads_noted) {
            self.payloads
                .extend(points.labels.iter().copied().zip(Columns::of(mutation).payloads.iter().cloned()));
        }
        self.payloads_noted = self.group.mutations.len();
    }

    /// The label of a point that exists, and that the writer may change.
    pub fn label(&self, id: &PointId) -> Option<Label> {
        self.anyones_label(id).filter(|&label| self.may_change(label))
    }

    fn anyones_label(&self, id: &PointId) -> Option<Label> {
        self.changed_ids.get(id).copied().unwrap_or_else(|| self.ids.get(id))
    }

    pub fn may_change(&self, label: Label) -> bool {
        self.tenant.as_ref().is_none_or(|Tenant { scope, owned }| {
            self.payloads.get(&label).map_or_else(|| owned.passes(label), |payload| scope.owns(payload))
        })
    }

    /// Refuses a tenant's mutation that gives a point away, or that would create one under an id that is taken.
    fn check_scope(&self, mutation: &Mutation) -> Result<()> {
        let Some(Tenant { scope, .. }) = &self.tenant else { return Ok(()) };
        let Columns { ids, payloads, .. } = Columns::of(mutation);
        if let Some((id, _)) = ids.iter().zip(payloads).find(|(_, payload)| !scope.owns(payload)) {
            return Err(AccessError::OutOfScope { id: id.clone(), scope: scope.clone() }.into());
        }
        let is_taken = |id: &&PointId| self.anyones_label(id).is_some_and(|label| !self.may_change(label));
        if matches!(mutation, Mutation::Upsert(_))
            && let Some(id) = ids.iter().find(is_taken)
        {
            return Err(
                RequestError::PointExists { collection: self.collection.to_owned(), id: id.clone() }.into()
            );
        }
        Ok(())
    }

    pub fn existing(&self, id: &PointId) -> Result<Label> {
        let missing =
            || RequestError::PointNotFound { collection: self.collection.to_owned(), id: id.clone() };
        Ok(self.label(id).ok_or_else(missing)?)
    }

    /// Adds a mutation, or leaves the group as it was. An upsert's new points take free labels, and the points
    /// of any other mutation must exist.
    pub fn add(&mut self, mutation: Mutation) -> Result<()> {
        self.note_ids();
        self.check_scope(&mutation)?;
        let (ids, mut next_label) = (Columns::of(&mutation).ids, self.group.next_label);
        let held = self.draft.view.shards.as_ref().map(|shards| {
            let is_held = |at| shards.held.has_id(&ids[at as usize]);
            Columns::of(&mutation).vectors.iter().map(|vectors| vectors_of(vectors, is_held)).collect()
        });
        let mut points = Labelled { labels: Vec::with_capacity(ids.len()), added: Vec::new(), held };
        for (id, at) in ids.iter().zip(0..) {
            points.labels.push(match self.label(id) {
                Some(label) => label,
                None if matches!(mutation, Mutation::Upsert(_)) => {
                    let label = self.draft.next_free(next_label);
                    if label >= POINTS_MAX {
                        return Err(EngineError::CollectionFull(self.collection.to_owned()));
                    }
                    next_label = label as Label + 1;
                    points.added.push(at);
                    label as Label
                }
                None => self.existing(id)?,
            });
        }
        self.group.next_label = next_label;
        self.group.mutations.push(mutation);
        self.group.points.push(points);
        Ok(())
    }
}

/// A group whose memory is reserved. The writer must commit it or [roll it back](Writer::roll_back).
pub struct Prepared(pub Group);

impl Writer {
    /// Reserves host and device memory, so that a full budget refuses the group before any of it is stored.
    pub fn reserve(&mut self, collection: &State, group: Group) -> Result<Prepared> {
        self.is_mid_write = true;
        self.reserve_memory(&group).inspect_err(|_| self.roll_back(collection, &[]))?;
        Ok(Prepared(group))
    }

    fn reserve_memory(&mut self, group: &Group) -> Result<()> {
        let sparse =
            group.mutations.iter().flat_map(|one| Columns::of(one).sparse).flat_map(|field| &field.vectors);
        let (vectors, terms) = sparse.fold((0, 0), |(count, terms), (_, one)| (count + 1, terms + one.len()));
        reserve_sparse(&mut self.sparse_charge, vectors, terms)?;
        let mut rows = vec![0; self.draft.tables.len()];
        let mut lengths = vec![Vec::new(); rows.len()];
        for (vectors, _) in group.matrices() {
            let field = self.draft.dense_place(&vectors.field);
            match self.draft.view.fields[field].lengths {
                Some(_) => lengths[field].extend(vectors.runs().map(|(_, rows)| rows.len() as u32)),
                None => rows[field] += vectors.points.len(),
            }
        }
        for (table, lengths) in self.draft.tables.iter_mut().zip(lengths).filter(|(_, it)| !it.is_empty()) {
            table.reserve_points(&lengths, false)?;
        }
        let mut wanted = self.draft.tables.iter_mut().zip(rows).filter(|&(_, rows)| rows > 0);
        Ok(wanted.try_for_each(|(table, rows)| table.reserve(rows))?)
    }
}
