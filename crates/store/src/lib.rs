//! What Truenear keeps on disk. `docs/storage.md` gives the guarantees, and `docs/internals/format.md` the format.
//!
//! A [`Store`] is a data directory. Each [`Collection`] in it is a list of chunks, and each chunk is a log
//! of checksummed records beside a file of vectors. Commits append to the last chunk, a [`Compaction`] rewrites
//! the others, and [`Live`] reads back what is left. All file access goes through [`FileSystem`].
//!
//! Each module uses only those after it: `change`, `store`, `collection`, `catalogue` and `snapshot`, `write` and `read`,
//! `manifest`, `chunk`, `disk`, `divided` and `record`, `fs` and `slices`.

mod catalogue;
mod change;
mod chunk;
mod collection;
mod config;
mod disk;
mod divided;
mod error;
mod fs;
mod manifest;
mod read;
mod record;
#[cfg(feature = "sim")]
pub mod sim;
mod slices;
mod snapshot;
mod store;
mod write;

pub use catalogue::{AliasChange, CollectionId, Membership};
pub use change::{CatalogueChange, Change, CollectionChange, Replay, divide_mutations, encode_mutations};
pub use chunk::payloads::PayloadReader;
pub use collection::{Collection, Compaction, Goal, LiveTotals, StoredIndex, TrainingSet};
pub use config::StoreConfig;
pub use divided::{Part, PartSink};
pub use error::{Flaw, StoreError};
pub use fs::{DirEntry, File, FileSystem, Lock, RealFs};
pub use read::{Live, LivePoint};
pub use record::{ABSENT_BYTES, PayloadRef, SPARSE_HEADER_BYTES};
pub use slices::{SLICES, Slices, hash_of, slice_of};
pub use snapshot::folder::{SavedSnapshot, SnapshotFile, SnapshotFolder};
pub use snapshot::restore::SnapshotReader;
pub use snapshot::{Snapshot, backup, stream_error};
pub use store::{DiskUsage, Restored, Store};
pub use write::Committed;

/// The version of the data directory and of snapshots that this build writes.
pub const FORMAT: u32 = 1;
