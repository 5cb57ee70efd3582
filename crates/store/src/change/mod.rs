//! Every change that a data directory can undergo, in the form in which a cluster's log carries it to replicas.
//!
//! A change is a small JSON label, which tells a replica whether it needs the change, and a body of its bulk.

mod divided;
mod mutations;

use std::io::Read;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use truenear_core::{FieldChange, Mutation, Schema, Sequence};

pub use self::divided::divide as divide_mutations;
pub use self::mutations::encode as encode_mutations;
use crate::catalogue::{AliasChange, CollectionId};
use crate::collection::{Collection, StoredIndex};
use crate::divided::is_divided;
use crate::error::{Flaw, Result, StoreError};
use crate::slices::Slices;
use crate::snapshot::Snapshot;
use crate::snapshot::restore::SnapshotReader;
use crate::store::{Restored, Store};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Change {
    /// `version` is the catalogue's once it has changed.
    Catalogue {
        version: u64,
        change: CatalogueChange,
    },
    Collection {
        id: CollectionId,
        change: CollectionChange,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum CatalogueChange {
    Create {
        name: String,
        schema: Schema,
        settings: String,
    },
    /// Its body is a snapshot, which is streamed rather than held here.
    ///
    /// It takes the place of any collection of that name.
    Restore {
        name: String,
        /// They replace the snapshot's, and tell a node which of its parts to download.
        settings: String,
    },
    Drop {
        name: String,
    },
    Aliases(Vec<AliasChange>),
}

/// Making any of these again, after later ones, does no harm as long as those are then made again too. Only
/// those that [take a sequence](Self::sequence) must be passed over.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum CollectionChange {
    Points {
        /// The collection's sequence after the last of the mutations.
        sequence: Sequence,
        #[serde(skip)]
        mutations: Vec<Mutation>,
        /// The slices whose dense vectors were not downloaded, and are zeros in the mutations.
        #[serde(skip)]
        unread: Slices,
    },
    Field {
        /// The collection's sequence after it.
        sequence: Sequence,
        field: String,
        change: FieldChange,
    },
    Settings(String),
    SetIndex {
        field: String,
        #[serde(skip)]
        index: StoredIndex,
    },
    RemoveIndex {
        field: String,
    },
    /// Asks each replica to erase what has been deleted or replaced. It stores nothing.
    Erase,
}

impl Change {
    pub fn label(&self) -> Bytes {
        serde_json::to_vec(self).expect("a change has only string keys").into()
    }

    pub fn body(&self) -> Bytes {
        match self {
            Self::Collection { change: CollectionChange::Points { mutations, .. }, .. } => {
                encode_mutations(mutations)
            }
            Self::Collection { change: CollectionChange::SetIndex { field, index }, .. } => {
                index.encode((0, field)).into()
            }
            _ => Bytes::new(),
        }
    }

    /// A change to a collection is whole only after [`CollectionChange::read_body`].
    pub fn from_label(label: &[u8]) -> Result<Self, Flaw> {
        serde_json::from_slice(label)
            .map_err(|error| Flaw::Unknown(format!("a change ({:.200?})", error.to_string())))
    }
}

impl CollectionChange {
    /// The collection's sequence after it, if it changes what a snapshot holds of the points.
    pub fn sequence(&self) -> Option<Sequence> {
        match self {
            Self::Points { sequence, .. } | Self::Field { sequence, .. } => Some(*sequence),
            _ => None,
        }
    }

    /// Whether it concerns the index of a field that has been removed since, or replaced by one that it does not fit.
    /// A replica meets such a change when it makes old ones again, and passes over it.
    pub fn is_obsolete(&self, schema: &Schema) -> bool {
        let dimension =
            |field| schema.dense.get(field).filter(|it| !it.multi).map(|it| it.dimension as usize);
        match self {
            Self::SetIndex { field, index } => {
                !dimension(field).is_some_and(|it| index.centroids.len().is_multiple_of(it))
            }
            Self::RemoveIndex { field } => dimension(field).is_none(),
            _ => false,
        }
    }

    /// A body of mutations may come in pieces, each from [`encode_mutations`], or else the parts from
    /// [`divide_mutations`] that `slices` need.
    pub fn read_body(&mut self, body: Bytes, slices: Slices) -> Result<(), Flaw> {
        match self {
            Self::Points { mutations, unread, .. } if is_divided(&body) => {
                mutations.extend(divided::join(&body, slices)?);
                *unread |= Slices::ALL - slices;
            }
            Self::Points { mutations, .. } => mutations.extend(mutations::decode(&body)?),
            Self::SetIndex { field, index } => *index = StoredIndex::decode(&body, (0, field), 1)?,
            Self::Field { .. } | Self::Settings(_) | Self::RemoveIndex { .. } | Self::Erase => {}
        }
        Ok(())
    }

    /// Fails if the disk seems to have no room for it. A cluster's leader asks before the commit point.
    pub fn check_room(&self, collection: &Collection) -> Result<()> {
        let bytes = match self {
            Self::Points { mutations, .. } => return collection.check_room(mutations),
            Self::Settings(settings) => settings.len(),
            Self::SetIndex { index, .. } => size_of_val(&index.centroids[..]),
            Self::Field { change: FieldChange::Remove, .. } | Self::RemoveIndex { .. } | Self::Erase => {
                return Ok(());
            }
            Self::Field { field, .. } => field.len(),
        };
        collection.dir().disk().reserve.check_room(bytes as u64)
    }

    /// Makes it durable. Mutations take the next sequences.
    pub fn store(&self, collection: &Collection) -> Result<()> {
        match self {
            Self::Points { mutations, unread, .. } => {
                collection.check_read(*unread).and_then(|()| collection.commit(mutations)).map(drop)
            }
            Self::Field { field, change, .. } => collection.change_field(field, *change),
            Self::Settings(settings) => collection.set_settings(settings),
            Self::SetIndex { field, index } => collection.set_index(field, index),
            Self::RemoveIndex { field } => collection.remove_index(field),
            Self::Erase => Ok(()),
        }
    }
}

impl Collection {
    /// Fails if it holds some slice whose vectors were not downloaded, as when it gained that meanwhile.
    pub fn check_read(&self, unread: Slices) -> Result<()> {
        let is_read = (self.held() & unread).is_empty();
        is_read.then_some(()).ok_or(StoreError::Misuse("a write was read without the vectors of a shard"))
    }
}

impl Store {
    /// The collection that a creation or a restore adds, with the dense vectors of `held`. Nothing lists it yet.
    pub fn stage(&self, change: &CatalogueChange, snapshot: impl Read, held: Slices) -> Result<Restored> {
        match change {
            CatalogueChange::Create { name, schema, settings } => {
                self.create_unlisted(name, schema, settings, held)
            }
            CatalogueChange::Restore { name, settings } => {
                self.restore_from(name, SnapshotReader::start_from_log(snapshot, settings, held)?, None)
            }
            CatalogueChange::Drop { .. } | CatalogueChange::Aliases(_) => {
                Err(StoreError::Misuse("a change that adds no collection was staged"))
            }
        }
    }
}

/// Takes changes that were decided elsewhere: a bare [`Store`], or an engine over one. Its methods block.
pub trait Replay: Send + Sync + 'static {
    type Error: From<StoreError> + std::error::Error + Send;

    /// The catalogue does not change while `read` runs.
    fn with_store<T>(&self, read: impl FnOnce(&Store) -> Result<T>) -> Result<T, Self::Error>;

    /// That of the last mutation which reads see. It fails if the collection cannot be served.
    fn sequence(&self, name: &str) -> Result<Sequence, Self::Error>;

    /// The slices that it would hold of a new collection with these settings.
    fn slices_for(&self, _settings: &str) -> Slices {
        Slices::ALL
    }

    /// A snapshot of one of its collections that can get the vectors which other nodes hold.
    fn snapshot(&self, _name: &str, collection: &Collection) -> Snapshot {
        collection.snapshot()
    }

    /// Only a restore reads `snapshot`.
    fn change_catalogue(&self, change: CatalogueChange, snapshot: impl Read) -> Result<(), Self::Error>;

    fn change_collection(&self, name: &str, change: CollectionChange) -> Result<(), Self::Error>;
}

impl Replay for Store {
    type Error = StoreError;

    fn with_store<T>(&self, read: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        read(self)
    }

    fn sequence(&self, name: &str) -> Result<Sequence> {
        Ok(self.collection(name)?.sequence())
    }

    fn change_catalogue(&self, change: CatalogueChange, snapshot: impl Read) -> Result<()> {
        match change {
            CatalogueChange::Create { .. } => self.stage(&change, snapshot, Slices::ALL)?.publish().map(drop),
            CatalogueChange::Restore { .. } => {
                self.stage(&change, snapshot, Slices::ALL)?.overwrite().map(drop)
            }
            CatalogueChange::Drop { name } => self.drop_collection(&name),
            CatalogueChange::Aliases(changes) => self.change_aliases(&changes),
        }
    }

    fn change_collection(&self, name: &str, change: CollectionChange) -> Result<()> {
        let collection = self.collection(name)?;
        if change.is_obsolete(&collection.schema()) { Ok(()) } else { change.store(&collection) }
    }
}
