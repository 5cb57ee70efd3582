//! The store's promises, checked through its public API.

mod catalog;
mod commits;
mod damage;
mod fixtures;
mod model;
mod random;
mod simulation;
mod snapshots;
mod space;
mod support;
