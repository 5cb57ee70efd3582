//! Turns requests into mutations: it tests their conditions, finds their points and merges their payloads.

use hashbrown::{HashMap, HashSet};
use truenear_core::limits::EDIT_BYTES_MAX;
use truenear_core::{
    Filter, Ids, Item, Label, Mutation, Payload, PayloadEdit, PointBatch, PointId, Predicate, RequestError,
    Selector, WriteCondition, WriteMode,
};
use truenear_payload::NamedLabels;
use truenear_store::PayloadRef;

use super::prepare::{Columns, GroupBuilder};
use crate::collection::State;
use crate::queue::Write;
use crate::{Deadline, Result};

/// Payloads read at once for an edit.
const EDIT_CHUNK: usize = 128;

/// Resolves the writes of one group, each of which sees those before it. It changes nothing.
pub struct Resolver<'a> {
    collection: &'a State,
    pub builder: GroupBuilder<'a>,
    /// The bytes of the payloads that the group's edits have made.
    pub edit_bytes: usize,
    /// The payloads that the first `noted` mutations set. Only an edit needs them.
    payloads: HashMap<Label, Payload>,
    noted: usize,
}

impl<'a> Resolver<'a> {
    pub fn new(collection: &'a State, builder: GroupBuilder<'a>) -> Self {
        Self { collection, builder, edit_bytes: 0, payloads: HashMap::new(), noted: 0 }
    }

    /// Adds a write to the group, or leaves the group as it was. Returns the number of points that it
    /// changes; with none, it adds no mutation.
    pub fn resolve(&mut self, write: &Write, deadline: Deadline) -> Result<usize> {
        self.builder.note_ids();
        let mutation = match write {
            Write::Upsert(batch, mode) => {
                if *mode == WriteMode::Insert
                    && let Some(id) = batch.ids.iter().find(|id| self.builder.label(id).is_some())
                {
                    let collection = self.collection.name.clone();
                    return Err(RequestError::PointExists { collection, id: id.clone() }.into());
                }
                Mutation::Upsert(batch.clone())
            }
            Write::UpsertIf(batch, condition) => Mutation::Upsert(self.passing(batch, condition, deadline)?),
            Write::UpdateVectors(batch, filter) => {
                // A missing id is kept, so that the builder refuses it.
                let condition = WriteCondition { filter: filter.clone(), inserts: true, updates: true };
                let PointBatch { ids, vectors, sparse, .. } = self.passing(batch, &condition, deadline)?;
                Mutation::SetVectors { ids, vectors, sparse }
            }
            Write::DeleteVectors(selector, fields) => {
                Mutation::DeleteVectors { ids: self.select(selector, deadline)?.0, fields: fields.clone() }
            }
            Write::Delete(selector) => Mutation::Delete { ids: self.select(selector, deadline)?.0 },
            Write::EditPayloads(selector, edit) => {
                let (ids, labels) = self.select(selector, deadline)?;
                Mutation::SetPayloads { payloads: self.edit(edit, &ids, &labels)?, ids }
            }
        };
        match Columns::of(&mutation).ids.len() {
            0 => Ok(0),
            count => self.builder.add(mutation).map(|()| count),
        }
    }

    fn select(&self, selector: &Selector, deadline: Deadline) -> Result<(Vec<PointId>, Vec<Label>)> {
        let view = &self.builder.draft.view;
        let predicate = match selector {
            Selector::Ids(ids) => return Ok(self.select_ids(ids)),
            Selector::Existing(ids) => {
                ids.iter().try_for_each(|id| self.builder.existing(&id).map(drop))?;
                return Ok(self.select_ids(ids));
            }
            Selector::All => Predicate::Const(true),
            Selector::Filter(filter) => self.lower(filter, deadline)?,
        };
        assert!(self.builder.group.mutations.is_empty(), "a write that scans the collection leads its group");
        let labels = view.labels_passing(&predicate);
        Ok((labels.iter().map(|&label| view.id(label)).collect(), labels))
    }

    /// The predicate describes the published view, so it holds only while the group is empty.
    fn lower(&self, filter: &Filter, deadline: Deadline) -> Result<Predicate> {
        let named = NamedLabels::resolve([filter], |id| self.builder.ids.get(id));
        Ok(self
            .collection
            .filter_index
            .lower(&self.builder.draft.view, &[filter], &named, deadline)?
            .remove(0))
    }

    /// The points of `batch` that the condition lets through.
    fn passing(
        &self,
        batch: &PointBatch,
        condition: &WriteCondition,
        deadline: Deadline,
    ) -> Result<PointBatch> {
        let WriteCondition { filter, inserts, updates } = condition;
        assert!(
            filter.is_none() || self.builder.group.mutations.is_empty(),
            "a write with a filter leads its group"
        );
        let predicate =
            filter.as_ref().map_or(Ok(Predicate::Const(true)), |filter| self.lower(filter, deadline))?;
        let meets = |id| self.builder.label(id).map_or(*inserts, |label| *updates && predicate.passes(label));
        let (kept, mut batch) = (batch.ids.iter().map(meets).collect::<Vec<_>>(), batch.clone());
        if kept.contains(&false) {
            batch.keep(&kept);
        }
        Ok(batch)
    }

    fn select_ids(&self, ids: &Ids) -> (Vec<PointId>, Vec<Label>) {
        let mut seen = HashSet::new();
        let found = ids.iter().filter_map(|id| self.builder.label(&id).map(|label| (id, label)));
        found.filter(|&(_, label)| seen.insert(label)).unzip()
    }

    fn edit(&mut self, edit: &PayloadEdit, ids: &[PointId], labels: &[Label]) -> Result<Vec<Payload>> {
        for (mutation, points) in self.builder.group.iter().skip(self.noted) {
            self.payloads
                .extend(points.labels.iter().copied().zip(Columns::of(mutation).payloads.iter().cloned()));
        }
        self.noted = self.builder.group.mutations.len();
        let view = &self.builder.draft.view;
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
        self.edit_bytes += bytes;
        Ok(edited)
    }
}
