//! Turns the writes of one commit into mutations, each seeing those before it. Nothing changes here.

use hashbrown::{HashMap, HashSet};
use truenear_core::limits::{EDIT_BYTES_MAX, POINTS_MAX};
use truenear_core::{
    FieldVectors, Filter, Ids, Item, Label, Mutation, Payload, PayloadEdit, PointBatch, PointId, Predicate,
    RequestError, Selector, SparseVector, WriteCondition, WriteMode,
};
use truenear_payload::NamedLabels;
use truenear_store::PayloadRef;

use super::Write;
use super::draft::Draft;
use crate::collection::State;
use crate::ids::IdTable;
use crate::{Deadline, EngineError, Result};

/// Payloads read at once for an edit.
const EDIT_CHUNK: usize = 128;

/// Where a mutation's points are.
pub struct Placed {
    /// One for each id.
    pub labels: Vec<Label>,
    /// The positions of the ids that are new to the collection.
    pub added: Vec<u32>,
}

/// What one commit stores.
#[derive(Default)]
pub struct Group {
    pub mutations: Vec<Mutation>,
    /// One for each mutation.
    pub placed: Vec<Placed>,
    /// Every label below this is in use or taken by the group. Those that it frees wait for the next.
    pub next_label: Label,
    /// The bytes of the payloads that its edits made.
    pub edit_bytes: usize,
}

impl Group {
    /// Each matrix to be written, with the labels of its mutation.
    pub fn matrices(&self) -> impl Iterator<Item = (&FieldVectors, &[Label])> {
        let each = self.mutations.iter().zip(&self.placed);
        each.flat_map(|(mutation, placed)| vectors_of(mutation).iter().map(|v| (v, &placed.labels[..])))
    }

    /// Whether it does more than add new points.
    pub fn may_make_garbage(&self) -> bool {
        self.placed.iter().any(|placed| placed.added.len() < placed.labels.len())
    }

    pub fn sparse_vectors(&self) -> impl Iterator<Item = &SparseVector> {
        let fields = self.mutations.iter().flat_map(|mutation| match mutation {
            Mutation::Upsert(PointBatch { sparse, .. }) | Mutation::SetVectors { sparse, .. } => &sparse[..],
            Mutation::Delete { .. } | Mutation::SetPayloads { .. } | Mutation::DeleteVectors { .. } => &[],
        });
        fields.flat_map(|field| &field.vectors).map(|(_, vector)| vector)
    }
}

pub fn vectors_of(mutation: &Mutation) -> &[FieldVectors] {
    match mutation {
        Mutation::Upsert(PointBatch { vectors, .. }) | Mutation::SetVectors { vectors, .. } => vectors,
        Mutation::Delete { .. } | Mutation::SetPayloads { .. } | Mutation::DeleteVectors { .. } => &[],
    }
}

pub struct Resolver<'a> {
    collection: &'a State,
    ids: &'a IdTable,
    draft: &'a Draft,
    pub group: Group,
    /// What the first `noted` mutations did to ids and to payloads. The last write of a group, which is
    /// often its only one, never needs noting.
    labels: HashMap<PointId, Option<Label>>,
    payloads: HashMap<Label, Payload>,
    noted: usize,
}

impl<'a> Resolver<'a> {
    pub fn new(collection: &'a State, ids: &'a IdTable, draft: &'a Draft) -> Self {
        let group = Group { next_label: draft.first_free, ..Group::default() };
        Self { collection, ids, draft, group, labels: HashMap::new(), payloads: HashMap::new(), noted: 0 }
    }

    /// Adds a write to the group, or leaves the group as it was. Returns the number of points that it
    /// changes; with none, it adds no mutation.
    pub fn resolve(&mut self, write: &Write, deadline: Deadline) -> Result<usize> {
        self.note_earlier();
        let in_place = |labels| Placed { labels, added: Vec::new() };
        let (mutation, placed) = match write {
            Write::Upsert(batch, mode) => {
                let placed = self.place(&batch.ids, *mode)?;
                (Mutation::Upsert(batch.clone()), placed)
            }
            Write::UpsertIf(batch, condition) => {
                let batch = self.meeting(batch, condition, deadline)?;
                let placed = self.place(&batch.ids, WriteMode::Upsert)?;
                (Mutation::Upsert(batch), placed)
            }
            Write::UpdateVectors(batch, filter) => {
                // A missing id is kept, to be refused.
                let condition = WriteCondition { filter: filter.clone(), inserts: true, updates: true };
                let PointBatch { ids, vectors, sparse, .. } = self.meeting(batch, &condition, deadline)?;
                let labels = ids.iter().map(|id| self.existing(id)).collect::<Result<_>>()?;
                (Mutation::SetVectors { ids, vectors, sparse }, in_place(labels))
            }
            Write::DeleteVectors(selector, fields) => {
                let (ids, labels) = self.select(selector, deadline)?;
                (Mutation::DeleteVectors { ids, fields: fields.clone() }, in_place(labels))
            }
            Write::Delete(selector) => {
                let (ids, labels) = self.select(selector, deadline)?;
                (Mutation::Delete { ids }, in_place(labels))
            }
            Write::EditPayloads(selector, edit) => {
                let (ids, labels) = self.select(selector, deadline)?;
                let payloads = self.edit(edit, &ids, &labels)?;
                (Mutation::SetPayloads { ids, payloads }, in_place(labels))
            }
        };
        let count = placed.labels.len();
        if count > 0 {
            self.group.mutations.push(mutation);
            self.group.placed.push(placed);
        }
        Ok(count)
    }

    fn note_earlier(&mut self) {
        for (mutation, Placed { labels, added }) in
            self.group.mutations.iter().zip(&self.group.placed).skip(self.noted)
        {
            let mut note_payloads = |payloads: &[Payload]| {
                self.payloads.extend(labels.iter().copied().zip(payloads.iter().cloned()));
            };
            match mutation {
                Mutation::Upsert(batch) => {
                    let entry = |&at: &u32| (batch.ids[at as usize].clone(), Some(labels[at as usize]));
                    self.labels.extend(added.iter().map(entry));
                    note_payloads(&batch.payloads);
                }
                Mutation::Delete { ids } => self.labels.extend(ids.iter().map(|id| (id.clone(), None))),
                Mutation::SetPayloads { payloads, .. } => note_payloads(payloads),
                Mutation::SetVectors { .. } | Mutation::DeleteVectors { .. } => {}
            }
        }
        self.noted = self.group.mutations.len();
    }

    fn label(&self, id: &PointId) -> Option<Label> {
        self.labels.get(id).copied().unwrap_or_else(|| self.ids.get(id))
    }

    fn existing(&self, id: &PointId) -> Result<Label> {
        let missing =
            || RequestError::PointNotFound { collection: self.collection.name.clone(), id: id.clone() };
        Ok(self.label(id).ok_or_else(missing)?)
    }

    /// Finds each id's label, or takes a free one.
    fn place(&mut self, ids: &[PointId], mode: WriteMode) -> Result<Placed> {
        let mut placed = Placed { labels: Vec::with_capacity(ids.len()), added: Vec::new() };
        let mut next_label = self.group.next_label;
        for (id, at) in ids.iter().zip(0..) {
            match self.label(id) {
                Some(_) if mode == WriteMode::Insert => {
                    let collection = self.collection.name.clone();
                    return Err(RequestError::PointExists { collection, id: id.clone() }.into());
                }
                Some(label) => placed.labels.push(label),
                None => {
                    let label = self.draft.next_free(next_label);
                    if label >= POINTS_MAX {
                        return Err(EngineError::CollectionFull(self.collection.name.clone()));
                    }
                    next_label = label as Label + 1;
                    placed.labels.push(label as Label);
                    placed.added.push(at);
                }
            }
        }
        self.group.next_label = next_label;
        Ok(placed)
    }

    fn select(&self, selector: &Selector, deadline: Deadline) -> Result<(Vec<PointId>, Vec<Label>)> {
        let view = &self.draft.view;
        let predicate = match selector {
            Selector::Ids(ids) => return Ok(self.select_ids(ids)),
            Selector::Existing(ids) => {
                ids.iter().try_for_each(|id| self.existing(&id).map(drop))?;
                return Ok(self.select_ids(ids));
            }
            Selector::All => Predicate::Const(true),
            Selector::Filter(filter) => self.lower(filter, deadline)?,
        };
        assert!(self.group.mutations.is_empty(), "a write that scans the collection leads its group");
        let labels = view.labels_passing(&predicate);
        Ok((labels.iter().map(|&label| view.id(label)).collect(), labels))
    }

    /// It is true of the collection only while the group is empty.
    fn lower(&self, filter: &Filter, deadline: Deadline) -> Result<Predicate> {
        let named = NamedLabels::resolve([filter], |id| self.ids.get(id));
        Ok(self.collection.index.lower(&self.draft.view, &[filter], &named, deadline)?.remove(0))
    }

    /// The points of `batch` that the condition lets through.
    fn meeting(
        &self,
        batch: &PointBatch,
        condition: &WriteCondition,
        deadline: Deadline,
    ) -> Result<PointBatch> {
        let WriteCondition { filter, inserts, updates } = condition;
        assert!(filter.is_none() || self.group.mutations.is_empty(), "a write with a filter leads its group");
        let predicate =
            filter.as_ref().map_or(Ok(Predicate::Const(true)), |filter| self.lower(filter, deadline))?;
        let meets = |id| self.label(id).map_or(*inserts, |label| *updates && predicate.passes(label));
        let (kept, mut batch) = (batch.ids.iter().map(meets).collect::<Vec<_>>(), batch.clone());
        if kept.contains(&false) {
            batch.keep(&kept);
        }
        Ok(batch)
    }

    fn select_ids(&self, ids: &Ids) -> (Vec<PointId>, Vec<Label>) {
        let mut seen = HashSet::new();
        let found = ids.iter().filter_map(|id| self.label(&id).map(|label| (id, label)));
        found.filter(|&(_, label)| seen.insert(label)).unzip()
    }

    fn edit(&mut self, edit: &PayloadEdit, ids: &[PointId], labels: &[Label]) -> Result<Vec<Payload>> {
        let view = &self.draft.view;
        let stored = |label: &Label| match self.payloads.contains_key(label) {
            true => PayloadRef::EMPTY,
            false => view.slot(*label).payload,
        };
        let (mut edited, mut bytes) = (Vec::with_capacity(ids.len()), 0);
        for (ids, labels) in ids.chunks(EDIT_CHUNK).zip(labels.chunks(EDIT_CHUNK)) {
            let old = view.read_payloads(&labels.iter().map(stored).collect::<Vec<_>>())?;
            for ((id, label), old) in ids.iter().zip(labels).zip(&old) {
                let new = edit.apply(self.payloads.get(label).unwrap_or(old));
                let new = new.map_err(|fault| fault.of(Item::Point(id.clone())))?;
                bytes += new.stored().len();
                RequestError::check_size("the edited payloads", bytes, EDIT_BYTES_MAX)?;
                edited.push(new);
            }
        }
        self.group.edit_bytes += bytes;
        Ok(edited)
    }
}
