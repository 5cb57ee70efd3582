//! The points that a group has changed so far, as they will be once it is applied.
//!
//! No view holds them yet, so a filter is tested on them through a small index of their own. There each has a
//! place, counted from 0, instead of its label.

use hashbrown::HashMap;
use truenear_core::{Filter, Label, Mutation, Paged, Payload, PointId, Predicate, Sequence, Words};
use truenear_payload::{ColumnBudget, Declared, FilterIndex, NamedLabels, PayloadSource};
use truenear_store::PayloadRef;

use super::prepare::{Columns, Group, GroupBuilder};
use crate::view::View;
use crate::{Deadline, EngineError, Result};

#[derive(Clone, Default)]
pub struct Slot {
    /// The number of the mutation that set the payload, counting from 1.
    version: u64,
    /// If none has, the payload is still the stored one.
    payload: Option<Payload>,
    stored: PayloadRef,
}

pub struct Pending<'a> {
    view: &'a View,
    /// The number of the group's mutations that it holds.
    noted: usize,
    places: HashMap<Label, Label>,
    /// By place. A deleted point has no id.
    points: Vec<(Option<PointId>, Label)>,
    /// The places of the points that are not deleted.
    live: Words,
    slots: Paged<Slot>,
    /// For each field, in the order of the schema's names, the places that have a vector in it.
    with_vector: Vec<Words>,
}

impl<'a> Pending<'a> {
    pub fn new(view: &'a View) -> Self {
        let with_vector = vec![Words::default(); view.schema.names().count()];
        let (places, points, live, slots) = Default::default();
        Self { view, noted: 0, places, points, live, slots, with_vector }
    }

    /// Takes in the mutations that the group has gained since the last call.
    pub fn note(&mut self, group: &Group) {
        for (mutation, points) in group.iter().skip(self.noted) {
            self.noted += 1;
            let Columns { ids, payloads, vectors, sparse } = Columns::of(mutation);
            let places: Vec<usize> =
                ids.iter().zip(&points.labels).map(|(id, &label)| self.add(id, label)).collect();
            for (&place, payload) in places.iter().zip(payloads) {
                let (version, payload) = (self.noted as u64, Some(payload.clone()));
                self.slots.set(place, Slot { version, payload, stored: PayloadRef::EMPTY });
            }
            for (name, present) in self.view.schema.names().zip(&mut self.with_vector) {
                let is_dropped = match mutation {
                    Mutation::DeleteVectors { fields, .. } => fields.iter().any(|field| field == name),
                    other => matches!(other, Mutation::Upsert(_)),
                };
                places.iter().filter(|_| is_dropped).for_each(|&place| present.set_bit(place, false));
                let dense = vectors.iter().filter(|it| it.field == name).flat_map(|it| &it.points);
                let sparse = sparse.iter().filter(|it| it.field == name).flat_map(|it| &it.vectors);
                for &at in dense.chain(sparse.map(|(at, _)| at)) {
                    present.set_bit(places[at as usize], true);
                }
            }
            if let Mutation::Delete { .. } = mutation {
                places.iter().for_each(|&place| self.points[place].0 = None);
                places.iter().for_each(|&place| self.live.set_bit(place, false));
            }
        }
    }

    /// The point's place. A point that has none yet gets one, and starts as the view has it.
    fn add(&mut self, id: &PointId, label: Label) -> usize {
        let place = *self.places.entry(label).or_insert(self.points.len() as Label) as usize;
        if place == self.points.len() {
            self.points.push((Some(id.clone()), label));
            self.live.set_bit(place, true);
            self.slots.set(place, Slot { stored: self.view.slot(label).payload, ..Slot::default() });
            for (name, present) in self.view.schema.names().zip(&mut self.with_vector) {
                present.set_bit(place, self.view.with_vector(name).is_some_and(|it| it.bit(label as usize)));
            }
        }
        place
    }

    pub fn place(&self, label: Label) -> Option<Label> {
        self.places.get(&label).copied()
    }

    /// The payload that the group has given a point, if any.
    pub fn payload(&self, label: Label) -> Option<&Payload> {
        self.slots.get(self.place(label)? as usize)?.payload.as_ref()
    }

    /// Those of its points that still exist, and whose places pass.
    pub fn passing(&self, predicate: &Predicate) -> impl Iterator<Item = (PointId, Label)> {
        let passing = self.points.iter().zip(0..).filter(move |&(_, place)| predicate.passes(place));
        passing.filter_map(|((id, label), _)| Some((id.clone()?, *label)))
    }
}

/// The columns of a [`Pending`], which last as long as it does.
#[derive(Default)]
pub struct PendingIndex<'a>(Option<FilterIndex<Pending<'a>>>);

impl<'a> PendingIndex<'a> {
    /// A predicate on places.
    pub fn lower(
        &mut self,
        pending: &Pending<'a>,
        filter: &Filter,
        builder: &GroupBuilder,
        budget: &ColumnBudget,
        deadline: Deadline,
    ) -> Result<Predicate> {
        if pending.points.is_empty() {
            return Ok(Predicate::Const(false));
        }
        let index = self.0.get_or_insert_with(|| FilterIndex::new(budget));
        let named = NamedLabels::resolve([filter], |id| pending.place(builder.label(id)?));
        Ok(index.lower(pending, &[filter], &named, deadline)?.remove(0))
    }
}

impl PayloadSource for Pending<'_> {
    type Slot = Slot;
    type Error = EngineError;

    fn sequence(&self) -> Sequence {
        self.noted as Sequence
    }

    fn declared(&self) -> &Declared {
        &self.view.declared
    }

    fn live(&self) -> &Words {
        &self.live
    }

    fn id(&self, place: Label) -> PointId {
        self.points[place as usize].0.clone().unwrap_or(PointId::Int(0))
    }

    fn slots(&self) -> &Paged<Slot> {
        &self.slots
    }

    fn payload_key(slot: &Slot) -> Option<u64> {
        (Self::payload_bytes(slot) > 0).then_some(slot.version)
    }

    fn payload_bytes(slot: &Slot) -> usize {
        slot.payload.as_ref().map_or(slot.stored.bytes() as usize, |payload| payload.stored().len())
    }

    fn payloads(&self, places: &[Label]) -> Result<Vec<Payload>> {
        let slots = places.iter().filter_map(|&place| self.slots.get(place as usize));
        let stored = self.view.read_payloads(&slots.clone().map(|slot| slot.stored).collect::<Vec<_>>())?;
        Ok(slots.zip(stored).map(|(slot, stored)| slot.payload.clone().unwrap_or(stored)).collect())
    }

    fn with_vector(&self, field: &str) -> Option<&Words> {
        self.with_vector.get(self.view.schema.names().position(|name| name == field)?)
    }
}
