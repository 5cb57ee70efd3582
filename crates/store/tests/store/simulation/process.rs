//! One life of a server: an open store, and what an engine would hold in memory beside it.

use std::collections::BTreeMap;

use truenear_core::{Mutation, PointId};
use truenear_store::sim::SimFs;
use truenear_store::{AliasChange, Compaction, Goal, PayloadReader, PayloadRef, Snapshot, Store, StoreError};

use super::history::{ALIAS, Op};
use crate::model::{Model, World};
use crate::support::{erase, open};

type References = BTreeMap<PointId, PayloadRef>;

pub struct Process {
    pub store: Store,
    /// By collection. They are never loaded twice, so they must outlast compaction.
    references: BTreeMap<String, References>,
    compactions: BTreeMap<String, Compaction>,
    pinned: Option<Pinned>,
}

struct Pinned {
    model: Model,
    snapshot: Snapshot,
    reader: PayloadReader,
    references: References,
}

impl Process {
    pub fn start(fs: &SimFs) -> Result<Self, StoreError> {
        let store = open(fs)?;
        let mut process =
            Self { store, references: BTreeMap::new(), compactions: BTreeMap::new(), pinned: None };
        process.store.names().iter().try_for_each(|name| process.load(name))?;
        Ok(process)
    }

    fn load(&mut self, name: &str) -> Result<(), StoreError> {
        let live = self.store.collection(name)?.load()?;
        self.references.insert(name.into(), live.points().map(|point| (point.id, point.payload)).collect());
        Ok(())
    }

    pub fn pinned(&self) -> Option<&Model> {
        self.pinned.as_ref().map(|pinned| &pinned.model)
    }

    pub fn run(&mut self, op: &Op, world: &World) -> Result<(), StoreError> {
        match op {
            Op::Create(name, schema) => self.store.create(name, schema).and_then(|_| self.load(name)),
            Op::Drop(name) => self.store.drop_collection(name).map(|()| drop(self.compactions.remove(name))),
            Op::Alias(target) => self.store.change_aliases(&[match target.clone() {
                Some(collection) => AliasChange::Set { alias: ALIAS.into(), collection },
                None => AliasChange::Remove { alias: ALIAS.into() },
            }]),
            Op::Commit(name, mutations) => self.commit(name, mutations, &world.collections[name]),
            Op::Settings(name, text) => self.store.collection(name)?.set_settings(text),
            Op::Field(name, (field, change)) => self.store.collection(name)?.change_field(field, *change),
            Op::Compaction(name, steps) => self.compaction(name, *steps),
            Op::Erase => self.erase(),
            Op::Pin(name) => {
                let (collection, model) = (self.store.collection(name)?, world.collections[name].clone());
                let (snapshot, reader) = (collection.snapshot(), collection.payloads());
                self.pinned =
                    Some(Pinned { model, snapshot, reader, references: self.references[name].clone() });
                Ok(())
            }
            Op::Restore(name, _) => {
                let mut bytes = Vec::new();
                self.pinned.as_ref().unwrap().snapshot.write_to(&mut bytes)?;
                self.store.restore(name, &bytes[..])?.publish().and_then(|_| self.load(name))
            }
        }
    }

    fn commit(&mut self, name: &str, mutations: &[Mutation], model: &Model) -> Result<(), StoreError> {
        let committed = self.store.collection(name)?.commit(mutations)?;
        let references = self.references.get_mut(name).unwrap();
        assert_eq!(committed.len(), mutations.len());
        for ((mutation, committed), sequence) in mutations.iter().zip(committed).zip(model.sequence + 1..) {
            assert_eq!(committed.sequence, sequence);
            match mutation {
                Mutation::Upsert(batch) => {
                    references.extend(batch.ids.iter().cloned().zip(committed.payloads))
                }
                Mutation::SetPayloads { ids, .. } => {
                    references.extend(ids.iter().cloned().zip(committed.payloads))
                }
                _ => assert_eq!(committed.payloads, []),
            }
        }
        Ok(())
    }

    fn compaction(&mut self, name: &str, steps: u32) -> Result<(), StoreError> {
        if !self.compactions.contains_key(name) {
            self.compactions.insert(name.into(), self.store.collection(name)?.compaction(Goal::Space)?);
        }
        for _ in 0..steps {
            if !self.compactions.get_mut(name).unwrap().step()? {
                self.compactions.remove(name);
                break;
            }
        }
        Ok(())
    }

    fn erase(&mut self) -> Result<(), StoreError> {
        self.compactions.clear();
        for name in self.store.names() {
            erase(&self.store.collection(&name)?)?;
        }
        if !self.store.remove_leftovers()? {
            // The pinned readers hold more files than may stay open.
            self.pinned = None;
            return self.erase();
        }
        Ok(())
    }

    /// Compares every value that can be read from the running store, or from what is pinned, with the model.
    pub fn check(&self, world: &World) -> Result<(), String> {
        let found = World::read(&self.store).map_err(|error| format!("reading failed: {error}"))?;
        if found != *world {
            return Err(format!("the running store holds\n{found:?}\nand not\n{world:?}"));
        }
        for (name, model) in &world.collections {
            check_payloads(&self.store.collection(name).unwrap().payloads(), &self.references[name], model)?;
        }
        self.pinned
            .iter()
            .try_for_each(|pinned| check_payloads(&pinned.reader, &pinned.references, &pinned.model))
    }
}

fn check_payloads(reader: &PayloadReader, references: &References, model: &Model) -> Result<(), String> {
    let references: Vec<PayloadRef> = model.points.keys().map(|id| references[id]).collect();
    let mut found = vec![Vec::new(); references.len()];
    reader
        .scan(&references, |index, json| found[index] = json.to_vec())
        .map_err(|error| error.to_string())?;
    match model.points.values().map(|(payload, _)| payload.json()).eq(&found) {
        true => Ok(()),
        false => Err("a payload reference has changed its meaning".into()),
    }
}
