//! Shards: which node holds the dense vectors of which points, and how the others are asked for theirs.
//!
//! Only dense vectors are divided. Every node has every id and payload, so writes, filters and all that needs no dense
//! vector run as they do for any collection.

mod fan_out;
mod filter;
mod layout;
mod network;
mod placement;
pub(crate) mod wire;

use std::sync::Arc;

use truenear_core::{Label, Predicate, Words};
use truenear_store::{self as store, CollectionId};
pub(crate) use truenear_store::{SLICES, Slices, hash_of, slice_of};

pub use self::layout::{Layout, Sharding};
pub(crate) use self::network::Network;
pub use self::network::{NodeStatus, Peers};
pub(crate) use self::placement::Load;

/// What a view of a sharded collection knows of its shards.
#[derive(Clone)]
pub(crate) struct Shards {
    pub network: Arc<Network>,
    pub collection: Arc<str>,
    /// It tells the collection from others that have had its name.
    pub id: Option<CollectionId>,
    pub layout: Arc<Layout>,
    /// The slices whose rows are in this view's tables, and on this node's disk. While shards move, that is not what the layout says.
    pub held: Slices,
    /// Each label's slice.
    pub slices: Words,
    /// A hash of the declared indexes, which decide what a text condition means.
    pub declared: u64,
    /// The points in each slice.
    pub counts: Box<[u32; SLICES]>,
}

/// One shard of a collection, as far as this node knows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShardInfo {
    pub points: u64,
    /// The nodes that it is placed on.
    pub nodes: Vec<String>,
    /// Those that answer and hold it. While it moves, they are others.
    pub loaded: Vec<String>,
}

impl Shards {
    /// Those of a collection that has no points yet. A lone server has none, whatever the settings say.
    pub fn new(network: Option<&Arc<Network>>, collection: &str, log: &store::Collection) -> Option<Self> {
        let (network, layout) = (network?.clone(), Arc::new(Layout::of_settings(&log.settings())?));
        let held = log.held();
        let (collection, slices) = (collection.into(), Words::default());
        let counts = Box::new([0; SLICES]);
        Some(Self { network, collection, id: None, layout, held, slices, declared: 0, counts })
    }

    /// By the nodes' latest statuses.
    pub fn describe(&self) -> Vec<ShardInfo> {
        let mut holders = self.id.map(|id| self.network.holders(id)).unwrap_or_default();
        holders.insert(self.network.peers.address().to_owned(), self.held);
        let describe = |(slices, nodes): (Slices, &[String])| {
            let loaded = holders.iter().filter(|&(_, &held)| held.covers(slices));
            ShardInfo {
                points: slices.iter().map(|slice| u64::from(self.counts[slice as usize])).sum(),
                nodes: nodes.to_vec(),
                loaded: loaded.map(|(node, _)| node.clone()).collect(),
            }
        };
        self.layout.shards().map(describe).collect()
    }

    pub fn slice(&self, label: Label) -> u32 {
        self.slices.word(label as usize)
    }

    /// Passes the points of these slices.
    pub fn predicate(&self, slices: Slices) -> Predicate {
        Predicate::OneOf { column: self.slices.clone(), values: slices.iter().collect() }
    }
}
