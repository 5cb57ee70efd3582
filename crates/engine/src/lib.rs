//! Collections: applies writes, plans searches and assembles results.
//!
//! An [`Engine`] owns a data directory and its [`Collection`]s. Each point has a label, a small integer
//! that it keeps until it is deleted. A request pins an immutable view, which maps labels to ids, to
//! payloads on disk and to rows on the device. One writer at a time makes the next view.
//!
//! Async methods never block their thread for long: they hand long work to [`truenear_core::work`]. Methods that
//! block say so.

pub mod access;
mod catalogue;
mod collection;
mod config;
mod duplicates;
mod engine;
mod error;
pub mod explain;
mod ids;
mod ivf;
pub mod jobs;
mod journal;
mod maintenance;
mod map;
mod query;
mod queue;
mod quota;
mod read;
mod replica;
mod schedule;
mod shard_keys;
mod shards;
mod snapshots;
mod strict;
mod view;
mod write;

pub use catalogue::{AliasAction, FieldChanged};
pub use collection::{CellsInfo, Collection, CollectionInfo};
pub use config::EngineConfig;
pub use duplicates::DuplicatesRequest;
pub use engine::{Engine, EngineStats};
pub use error::{Deadline, EngineError, Result, ShardKeyError};
pub use journal::{Beginning, Decision, History, Journal, Receipt, StagedRestore, Staging, Upload};
pub use query::DistanceMatrix;
pub use queue::{Write, WriteOrder};
pub use quota::Quota;
pub use read::ValueColumn;
pub use replica::Replica;
pub use shards::{Layout, NodeStatus, Peers, ShardInfo, Sharding};
pub use snapshots::{SavedSnapshots, Sha256, SnapshotInfo};
pub use strict::Strict;
pub use truenear_payload::{IndexKind, PayloadIndex};
pub use truenear_store as store;
pub use truenear_table as table;
pub use truenear_text as text;
pub use view::declared::index_of_entry;
pub use view::rules::{SHARD_KEY_MEMBER, ShardKey, StrictMode};
