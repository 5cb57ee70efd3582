//! What all the collections of an engine have in common.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::RwLock;
use truenear_core::{ByteBudget, Histogram, Sequence, check_name};
use truenear_map::MapResources;
use truenear_payload::ColumnBudget;
use truenear_table::Devices;

use super::{Collection, State};
use crate::access::{AccessError, Caller, Permissions, Rights};
use crate::jobs::{ClientActivity, Jobs};
use crate::schedule::{Erasure, Maintenance, Sealing, Snapshots};
use crate::shards::Network;
use crate::{EngineConfig, EngineError, Journal, Quota, Result};

pub struct Shared {
    pub devices: Devices,
    pub journal: Option<Arc<dyn Journal>>,
    pub(crate) network: Option<Arc<Network>>,
    /// For the writes that are waiting or running.
    pub write_budget: Arc<ByteBudget>,
    pub filter_budget: ColumnBudget,
    pub sparse_budget: Arc<ByteBudget>,
    pub quota: Quota,
    pub maintenance: Maintenance,
    pub erasure: Erasure,
    pub sealing: Sealing,
    pub snapshots: Snapshots,
    pub jobs: Arc<Jobs>,
    pub clients: ClientActivity,
    pub maps: MapResources,
    pub commit_times: Histogram,
    pub probe_counts: ProbeCounts,
    /// Collections point back here, so shutdown empties this to free them.
    pub names: RwLock<Names>,
    stopping: Arc<AtomicBool>,
}

/// Totals since the engine started.
#[derive(Default)]
pub struct ProbeCounts {
    /// Queries that gave `probes`.
    pub asked: AtomicU64,
    /// Those that were searched exactly after their cells.
    pub repeated: AtomicU64,
    /// Queries whose recall permitted an approximate answer.
    pub with_recall: AtomicU64,
}

#[derive(Default)]
pub struct Names {
    /// One that did not load stays, with the reason, until it is dropped.
    pub collections: BTreeMap<String, Result<Arc<State>>>,
    /// Those among them that did not load for lack of memory.
    pub unloaded: BTreeMap<String, Unloaded>,
    pub aliases: BTreeMap<String, String>,
}

/// A collection that is open without its vectors.
#[derive(Clone)]
pub struct Unloaded {
    pub state: Arc<State>,
    /// Its sequence, and the memory of all vectors, when it last failed to load.
    pub tried: (Sequence, u64),
    pub rests_until: Instant,
}

impl Names {
    /// The collection with this name or alias.
    pub fn resolve(&self, name: &str) -> Result<Arc<State>> {
        self.collections
            .get(self.own_name(name))
            .ok_or_else(|| EngineError::CollectionNotFound(name.to_owned()))?
            .clone()
    }

    /// The collection that `name` stands for, if it is an alias, and else `name`.
    fn own_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.aliases.get(name).map_or(name, String::as_str)
    }

    /// The rights that `permissions` give under this name or alias, whether or not it exists.
    pub fn rights(&self, permissions: &Permissions, name: &str) -> Result<Rights, AccessError> {
        permissions.rights(name, |name| self.own_name(name))
    }

    pub fn is_taken(&self, name: &str) -> bool {
        self.collections.contains_key(name) || self.aliases.contains_key(name)
    }
}

impl Shared {
    pub fn new(config: &EngineConfig, snapshots: Snapshots, stopping: Arc<AtomicBool>) -> Arc<Self> {
        Arc::new(Self {
            devices: config.devices.clone(),
            journal: config.journal.clone(),
            network: config.peers.clone().map(Network::new),
            write_budget: ByteBudget::new(config.write_queue_bytes_max),
            filter_budget: ColumnBudget::new(config.filter_bytes_max),
            sparse_budget: ByteBudget::new(config.sparse_bytes_max),
            quota: config.quota,
            maintenance: Maintenance::default(),
            erasure: Erasure::new(config.erase_after),
            sealing: Sealing::default(),
            snapshots,
            jobs: Jobs::new(config.journal.as_ref().map(|journal| journal.job_prefix()).unwrap_or_default()),
            clients: ClientActivity::default(),
            maps: MapResources::default(),
            commit_times: Histogram::of_times(),
            probe_counts: ProbeCounts::default(),
            names: RwLock::default(),
            stopping,
        })
    }

    /// The collection with this name or alias, as far as `caller` reaches it.
    pub fn collection(&self, name: &str, caller: Arc<Caller>) -> Result<Collection> {
        self.find(name, caller, false)
    }

    pub fn find(&self, name: &str, caller: Arc<Caller>, may_be_unloaded: bool) -> Result<Collection> {
        check_name("collection", name)?;
        caller.note_collection(name);
        let names = self.names.read();
        let rights = names.rights(&caller.permissions, name)?;
        let unloaded = may_be_unloaded.then(|| names.unloaded.get(names.own_name(name))).flatten();
        let state = unloaded.map_or_else(|| names.resolve(name), |unloaded| Ok(unloaded.state.clone()))?;
        Ok(Collection::new(state, caller, rights))
    }

    /// With those that are unloaded, which are compacted and erased like the rest.
    pub fn open_collections(&self) -> Vec<Arc<State>> {
        let names = self.names.read();
        names
            .collections
            .values()
            .flatten()
            .chain(names.unloaded.values().map(|it| &it.state))
            .cloned()
            .collect()
    }

    /// In a cluster, fails unless this node still leads. Blocks.
    pub fn confirm_leadership(&self) -> Result<()> {
        self.journal.as_ref().map_or(Ok(()), |journal| truenear_core::work::idle(|| journal.confirm()))
    }

    /// Long work calls this between steps.
    pub fn check_running(&self) -> Result<()> {
        if self.stopping.load(Ordering::Acquire) { Err(EngineError::ShuttingDown) } else { Ok(()) }
    }
}
