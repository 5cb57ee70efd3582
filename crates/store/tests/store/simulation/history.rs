//! The operations of a random history, and what each does to the model.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use truenear_core::{FieldChange, Mutation, Schema};

use crate::model::{Model, World};
use crate::random;

#[derive(Debug, Clone)]
pub enum Op {
    Create(String, Schema),
    Drop(String),
    /// Points the one alias at a collection, or removes it.
    Alias(Option<String>),
    Commit(String, Vec<Mutation>),
    Settings(String, String),
    Field(String, (String, FieldChange)),
    /// Starts a compaction if none is running, and takes up to this many steps.
    Compaction(String, u32),
    /// Erases the garbage of every collection, and all leftovers.
    Erase,
    /// Takes a snapshot and a payload reader, to be used after more has happened.
    Pin(String),
    /// Saves the pinned snapshot, which should hold this, and restores it under the name.
    Restore(String, Model),
}

pub const ALIAS: &str = "current";

impl Op {
    pub fn random(rng: &mut StdRng, world: &World, pinned: Option<&Model>) -> Self {
        let name = ["a", "b", "a", "c"].choose(rng).unwrap().to_string();
        let Some(model) = world.collections.get(&name) else {
            return match pinned {
                Some(model) if rng.random_bool(0.8) => Self::Restore(name, model.clone()),
                _ => Self::Create(name, random::schema(rng)),
            };
        };
        match rng.random_range(0..32) {
            0 | 1 => Self::Drop(name),
            2 => Self::Alias((world.aliases.is_empty() || rng.random()).then_some(name)),
            3..=5 => Self::Pin(name),
            6..=10 => Self::Compaction(name, *[0, 1, 1, 100].choose(rng).unwrap()),
            11 | 12 => Self::Settings(name, format!("\"{}\"\n", rng.random::<u32>())),
            26 | 27 => Self::Erase,
            28..32 => Self::Field(name, random::field_change(rng, &model.schema)),
            _ => Self::Commit(name, group(rng, model.clone())),
        }
    }

    pub fn apply(&self, world: &mut World) {
        match self {
            Self::Create(name, schema) => {
                drop(world.collections.insert(name.clone(), Model::new(schema.clone())))
            }
            Self::Restore(name, model) => drop(world.collections.insert(name.clone(), model.clone())),
            Self::Drop(name) => {
                world.collections.remove(name);
                world.aliases.retain(|_, collection| collection != name);
            }
            Self::Alias(target) => {
                world.aliases = target.iter().map(|name| (ALIAS.into(), name.clone())).collect()
            }
            Self::Commit(name, mutations) => {
                if let Some(model) = world.collections.get_mut(name) {
                    mutations.iter().for_each(|mutation| model.apply(mutation));
                }
            }
            Self::Settings(name, text) => {
                world.collections.get_mut(name).into_iter().for_each(|model| model.settings = text.clone())
            }
            Self::Field(name, (field, change)) => world
                .collections
                .get_mut(name)
                .into_iter()
                .for_each(|model| model.change_field(field, *change)),
            Self::Compaction(..) | Self::Erase | Self::Pin(_) => {}
        }
    }

    /// Whether a full disk must still admit it.
    pub fn frees_space(&self) -> bool {
        let deletes =
            |one: &Mutation| matches!(one, Mutation::Delete { .. } | Mutation::DeleteVectors { .. });
        match self {
            Self::Commit(_, mutations) => mutations.iter().all(deletes),
            Self::Field(_, (_, FieldChange::Remove)) | Self::Drop(_) | Self::Compaction(..) | Self::Erase => {
                true
            }
            _ => false,
        }
    }

    /// The collection that it commits to, or the empty name for the catalogue. `None` if it changes no value.
    pub fn target(&self) -> Option<&str> {
        match self {
            Self::Commit(name, _) | Self::Settings(name, _) | Self::Field(name, _) => Some(name),
            Self::Compaction(..) | Self::Erase | Self::Pin(_) => None,
            _ => Some(""),
        }
    }
}

fn group(rng: &mut StdRng, mut model: Model) -> Vec<Mutation> {
    let count = rng.random_range(1..4);
    let next = |_| {
        let mutation = random::mutation(rng, &model);
        model.apply(&mutation);
        mutation
    };
    (0..count).map(next).collect()
}
