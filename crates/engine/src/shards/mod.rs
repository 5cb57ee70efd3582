//! Shards: which node holds the dense vectors of which points, and how the others are asked for theirs.
//!
//! Only dense vectors are divided, and only in memory. Every node has every id and payload, and the whole collection
//! on its disk. So writes, filters and all that needs no dense vector run as they do for any collection.

mod filter;
mod layout;
mod network;
mod slices;
pub(crate) mod wire;

use std::sync::Arc;

use truenear_core::{Label, Predicate, Words};
use truenear_store::CollectionId;

pub(crate) use self::layout::Load;
pub use self::layout::{Layout, Sharding};
pub(crate) use self::network::Network;
pub use self::network::Peers;
pub(crate) use self::slices::{Slices, hash_of, slice_of};

/// What a view of a sharded collection knows of its shards.
#[derive(Clone)]
pub(crate) struct Shards {
    pub network: Arc<Network>,
    pub collection: Arc<str>,
    /// It tells the collection from others that have had its name.
    pub id: Option<CollectionId>,
    pub layout: Arc<Layout>,
    /// The slices whose rows are in this view's tables. While shards move, that is not what the layout says.
    pub held: Slices,
    /// Each label's slice.
    pub slices: Words,
    /// A hash of the declared indexes, which decide what a text condition means.
    pub declared: u64,
}

impl Shards {
    /// Those of a collection that has no points yet. A lone server has none, whatever the settings say.
    pub fn new(network: Option<&Arc<Network>>, collection: &str, settings: &str) -> Option<Self> {
        let (network, layout) = (network?.clone(), Arc::new(Layout::of_settings(settings)?));
        let held = layout.slices_on(network.peers.address());
        let (collection, slices) = (collection.into(), Words::default());
        Some(Self { network, collection, id: None, layout, held, slices, declared: 0 })
    }

    pub fn slice(&self, label: Label) -> u32 {
        self.slices.word(label as usize)
    }

    /// Passes the points of these slices.
    pub fn predicate(&self, slices: Slices) -> Predicate {
        Predicate::OneOf { column: self.slices.clone(), values: slices.iter().collect() }
    }
}
