//! What Truenear keeps on disk. `docs/storage.md` gives the format and the guarantees.
//!
//! A [`Store`] is a data directory. Each [`Collection`] in it is a list of chunks, and each chunk is a log
//! of checksummed records beside a file of vectors. Commits append to the last chunk, a [`Sweep`] rewrites
//! the others, and [`Live`] reads back what is left. All file access goes through [`FileSystem`].

mod append;
mod catalog;
mod chunk;
mod collection;
mod config;
mod directory;
mod disk;
mod document;
mod entries;
mod error;
mod folder;
mod fs;
mod handles;
mod home;
mod ivf;
mod load;
mod mark;
mod payloads;
mod record;
mod recover;
mod replay;
mod reserve;
mod restore;
#[cfg(feature = "sim")]
pub mod sim;
mod snapshot;
mod store;
mod survey;
mod sweep;
mod trash;
mod writer;

pub use catalog::AliasChange;
pub use collection::{Collection, LiveTotals};
pub use config::StoreConfig;
pub use error::{Flaw, StoreError};
pub use fs::{DirEntry, File, FileSystem, Lock, RealFs};
pub use ivf::{StoredIndex, TrainingSet};
pub use load::{Live, LivePoint};
pub use payloads::{PayloadReader, PayloadRef};
pub use record::SPARSE_HEADER_BYTES;
pub use snapshot::Snapshot;
pub use store::{DiskUsage, Restored, Store};
pub use sweep::{Goal, Sweep};
pub use writer::Committed;

/// The version of the data directory and of snapshots that this build writes.
pub const FORMAT: u32 = 1;
