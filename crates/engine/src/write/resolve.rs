//! Turns requests into mutations: it tests their conditions, finds their points and merges their payloads.

use std::sync::Arc;

use hashbrown::HashSet;
use truenear_core::limits::{EDIT_BYTES_MAX, IDS_MAX};
use truenear_core::work::{self, Held};
use truenear_core::{
    Code, Filter, Ids, Item, Label, Mutation, Payload, PayloadEdit, PointBatch, PointId, Predicate,
    RequestError, Selector, WriteCondition, WriteMode,
};
use truenear_payload::NamedLabels;
use truenear_store::PayloadRef;

use super::pending::{Pending, PendingIndex};
use super::prepare::{Columns, GroupBuilder, Tenant};
use crate::access::Scope;
use crate::collection::State;
use crate::error::check_deadline;
use crate::queue::Write;
use crate::{Deadline, Result};

/// Payloads read at once for an edit.
const EDIT_CHUNK: usize = 128;
/// What a group holds for each point that a filter chooses: its id, its label and its place in the log.
const CHOSEN_BYTES: usize = 48;

/// Resolves the writes of one group, each of which sees those before it. It changes nothing.
pub struct Resolver<'a> {
    collection: &'a State,
    pub builder: GroupBuilder<'a>,
    /// The bytes of the payloads that the group's edits have made.
    pub edit_bytes: usize,
    /// For what the mutations hold beyond their requests.
    pub memory: Vec<Held>,
    /// Brought up to date only for a filter or an edit.
    pending: Pending<'a>,
    pending_index: PendingIndex<'a>,
}

/// What one write comes to.
pub struct Resolved {
    /// The points that it changes.
    pub count: u64,
    /// The group's mutations, up to and with its own.
    pub mutations: usize,
}

/// A filter, lowered for the points that the group has not changed, by label, and for the others, by place.
struct Lowered {
    unchanged: Predicate,
    changed: Predicate,
}

impl Lowered {
    const ALL: Self = Self { unchanged: Predicate::Const(true), changed: Predicate::Const(true) };
}

impl<'a> Resolver<'a> {
    pub fn new(collection: &'a State, builder: GroupBuilder<'a>) -> Self {
        let (pending, pending_index) = (Pending::new(&builder.draft.view), PendingIndex::default());
        Self { collection, builder, edit_bytes: 0, memory: Vec::new(), pending, pending_index }
    }

    /// Keeps the writes that follow to a tenant's points, or lets them reach all.
    pub fn act_for(&mut self, scope: Option<&Arc<Scope>>, deadline: Deadline) -> Result<()> {
        let (index, view) = (&self.collection.filter_index, &self.builder.draft.view);
        let tenant = |scope: &Arc<Scope>| -> Result<_> {
            let owned = index.lower(view, &[scope.writable()], &NamedLabels::default(), deadline)?.remove(0);
            Ok(Tenant { scope: scope.clone(), owned })
        };
        self.builder.tenant = scope.map(tenant).transpose()?;
        Ok(())
    }

    /// Adds a request's writes to the group, by the rules of [`Collection::write_all`](crate::Collection::write_all).
    pub fn resolve_all(&mut self, writes: &[Write], deadline: Deadline) -> Result<Vec<Resolved>> {
        let (len, next_label) = (self.builder.group.mutations.len(), self.builder.group.next_label);
        // The mutations are all in memory at once, and a short write may choose every point. A tenant's limit must
        // not tell it how many points the others have.
        let held = if self.builder.tenant.is_some() { 0 } else { self.builder.draft.view.count };
        let changed_max = 2 * (held + IDS_MAX);
        let (edited_before, mut changed) = (self.edit_bytes, 0);
        let resolve = |write| -> Result<_> {
            check_deadline(deadline)?;
            RequestError::check_limit("the number of points that the batch changes", changed, changed_max)?;
            RequestError::check_size("the edited payloads", self.edit_bytes - edited_before, EDIT_BYTES_MAX)?;
            let count = self.resolve(write, deadline)?;
            changed += count;
            Ok(Resolved { count: count as u64, mutations: self.builder.group.mutations.len() })
        };
        let resolved: Result<_> = writes.iter().map(resolve).collect();
        let is_refused = resolved.as_ref().is_err_and(|error| error.code() != Code::PointNotFound);
        if is_refused && self.builder.group.mutations.len() > len {
            self.builder.truncate(len, next_label);
            (self.pending, self.pending_index) =
                (Pending::new(&self.builder.draft.view), PendingIndex::default());
        }
        resolved
    }

    /// Adds a write to the group, or leaves the group as it was. Returns the number of points that it
    /// changes; with none, it adds no mutation.
    fn resolve(&mut self, write: &Write, deadline: Deadline) -> Result<usize> {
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
                Mutation::SetPayloads { payloads: self.edit(edit, &ids, &labels, deadline)?, ids }
            }
        };
        match Columns::of(&mutation).ids.len() {
            0 => Ok(0),
            count => self.builder.add(mutation).map(|()| count),
        }
    }

    fn select(&mut self, selector: &Selector, deadline: Deadline) -> Result<(Vec<PointId>, Vec<Label>)> {
        let Lowered { unchanged, changed } = match selector {
            Selector::Ids(ids) => return Ok(self.select_ids(ids)),
            Selector::Existing(ids) => {
                ids.iter().try_for_each(|id| self.builder.existing(&id).map(drop))?;
                return Ok(self.select_ids(ids));
            }
            Selector::All => self.lower(&Filter::default(), deadline)?,
            Selector::Filter(filter) => self.lower(filter, deadline)?,
        };
        let view = &self.builder.draft.view;
        let (labels, _memory) = view.labels_passing(&unchanged)?;
        self.memory.push(work::hold(labels.len() * CHOSEN_BYTES)?);
        let labels = labels
            .into_iter()
            .filter(|&label| self.pending.place(label).is_none() && self.builder.may_change(label));
        let pending = self.pending.passing(&changed).filter(|&(_, label)| self.builder.may_change(label));
        Ok(labels.map(|label| (view.id(label), label)).chain(pending).unzip())
    }

    fn lower(&mut self, filter: &Filter, deadline: Deadline) -> Result<Lowered> {
        let Self { collection, builder, pending, pending_index, .. } = self;
        pending.note(&builder.group);
        let named = NamedLabels::resolve([filter], |id| builder.ids.get(id));
        Ok(Lowered {
            unchanged: collection
                .filter_index
                .lower(&builder.draft.view, &[filter], &named, deadline)?
                .remove(0),
            changed: pending_index.lower(
                pending,
                filter,
                builder,
                &collection.shared.filter_budget,
                deadline,
            )?,
        })
    }

    /// The points of `batch` that the condition lets through.
    fn passing(
        &mut self,
        batch: &PointBatch,
        condition: &WriteCondition,
        deadline: Deadline,
    ) -> Result<PointBatch> {
        let WriteCondition { filter, inserts, updates } = condition;
        let Lowered { unchanged, changed } =
            filter.as_ref().map_or(Ok(Lowered::ALL), |filter| self.lower(filter, deadline))?;
        let passes = |label| match self.pending.place(label) {
            Some(place) => changed.passes(place),
            None => unchanged.passes(label),
        };
        let meets = |id| self.builder.label(id).map_or(*inserts, |label| *updates && passes(label));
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

    fn edit(
        &mut self,
        edit: &PayloadEdit,
        ids: &[PointId],
        labels: &[Label],
        deadline: Deadline,
    ) -> Result<Vec<Payload>> {
        self.pending.note(&self.builder.group);
        let view = &self.builder.draft.view;
        let stored = |label: &Label| match self.pending.payload(*label).is_some() {
            true => PayloadRef::EMPTY,
            false => view.slot(*label).payload,
        };
        let mut memory = work::hold(ids.len() * size_of::<Payload>())?;
        let (mut edited, mut bytes) = (Vec::with_capacity(ids.len()), 0);
        for (ids, labels) in ids.chunks(EDIT_CHUNK).zip(labels.chunks(EDIT_CHUNK)) {
            let refs: Vec<_> = labels.iter().map(stored).collect();
            let _read = work::hold(refs.iter().map(|payload| payload.bytes() as usize).sum())?;
            let old = view.read_payloads(&refs)?;
            for ((id, label), old) in ids.iter().zip(labels).zip(&old) {
                check_deadline(deadline)?;
                let new = edit.apply(self.pending.payload(*label).unwrap_or(old));
                let new = new.map_err(|fault| fault.of(Item::Point(id.clone())))?;
                bytes += new.stored().len();
                RequestError::check_size("the edited payloads", bytes, EDIT_BYTES_MAX)?;
                memory.grow(new.stored().len())?;
                edited.push(new);
            }
        }
        self.edit_bytes += bytes;
        self.memory.push(memory);
        Ok(edited)
    }
}
