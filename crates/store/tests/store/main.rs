//! The store's promises, checked through its public API.

mod access;
mod catalogue;
mod changes;
mod commits;
mod damage;
mod erasure;
mod fields;
mod fixtures;
mod model;
mod random;
mod shards;
mod simulation;
mod snapshots;
mod space;
mod support;
