//! Starting and shutting down the engine, and the requests that concern whole collections.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use truenear_core::{Class, Histogram, Schema, check_name, work};
use truenear_store::{DiskUsage, Store};
use truenear_table::{Device, Urgency};

use crate::access::{Caller, Permissions, Rights};
use crate::catalogue::{Catalogue, describe};
use crate::collection::Shared;
use crate::jobs::{Job, JobInfo, JobOutput, PairPage};
use crate::schedule::Snapshots;
use crate::{
    AliasAction, Collection, CollectionInfo, EngineConfig, EngineError, NodeStatus, Replica, Result, Sharding,
};

/// One caller's handle to the collections of a data directory. Dropping the last one shuts the engine down.
#[derive(Clone)]
pub struct Engine(Arc<Lifecycle>, ActsFor);

#[derive(Clone)]
enum ActsFor {
    Caller(Arc<Caller>),
    CurrentCaller,
}

#[derive(Default)]
struct Lifecycle {
    catalogue: OnceLock<Arc<Catalogue>>,
    stopping: Arc<AtomicBool>,
    /// Held while loading and while shutting down.
    changing: Mutex<()>,
}

/// Host memory and work that belong to no one collection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EngineStats {
    /// Writes that are waiting or running.
    pub write_queue_bytes: usize,
    /// Filter columns.
    pub filter_bytes: usize,
    /// Times that filter columns were built from the payloads.
    pub filter_builds: u64,
    /// Sparse vectors and their indexes, as their budget counts them.
    pub sparse_bytes: usize,
    /// Queries that gave `probes`.
    pub probing_queries: u64,
    /// Those that were searched exactly after their cells.
    pub repeated_queries: u64,
    /// Queries whose recall permitted an approximate answer.
    pub recall_queries: u64,
    /// The age of the oldest deleted or replaced data that may still be in the data directory.
    pub garbage_age: Duration,
    /// What that should stay under.
    pub erase_after: Duration,
}

impl Engine {
    /// An engine that answers every request with [`EngineError::Starting`] until it is loaded. This first handle
    /// may do everything.
    pub fn starting() -> Self {
        Self(Arc::default(), ActsFor::Caller(Caller::new("server", Permissions::Manage)))
    }

    pub fn acting_for(&self, caller: Arc<Caller>) -> Self {
        Self(self.0.clone(), ActsFor::Caller(caller))
    }

    /// The handle for a front end. It acts for the [current](Caller::current) caller, and for nobody outside a request.
    pub fn for_requests(&self) -> Self {
        Self(self.0.clone(), ActsFor::CurrentCaller)
    }

    /// A handle that goes on acting for the same caller on another task or thread.
    pub fn for_current_caller(&self) -> Result<Self> {
        Ok(self.acting_for(self.caller()?))
    }

    pub fn caller(&self) -> Result<Arc<Caller>> {
        match &self.1 {
            ActsFor::Caller(caller) => Ok(caller.clone()),
            ActsFor::CurrentCaller => {
                Caller::current().ok_or(EngineError::Internal("the request has no caller"))
            }
        }
    }

    /// Passes if the caller may read what concerns the whole server.
    pub fn check_server_read(&self) -> Result<()> {
        Ok(self.caller()?.permissions.check_server_read()?)
    }

    /// Passes if the caller may create, configure and drop the collection `name`.
    pub fn check_manage(&self, name: &str) -> Result<()> {
        let caller = self.caller()?;
        if check_name("collection", name).is_ok() {
            caller.note_collection(name);
        }
        Ok(caller.permissions.check_manage()?)
    }

    /// Starts and loads an engine. Blocks.
    pub fn open(config: EngineConfig) -> Result<Self> {
        let engine = Self::starting();
        engine.load(config).map(|()| engine)
    }

    /// Locks the data directory and loads its collections. Blocks.
    ///
    /// An error means that nothing can be served. A damaged collection is not one: it stays listed, and
    /// answers each request with its damage.
    pub fn load(&self, config: EngineConfig) -> Result<()> {
        let _changing = self.0.changing.lock();
        match self.catalogue() {
            Err(EngineError::Starting) => {}
            other => return other.and(Err(EngineError::Internal("the engine is loaded already"))),
        }
        let store = Store::open(config.fs.clone(), &config.data_dir, &config.store)?;
        if store.membership().is_some() && config.journal.is_none() {
            return Err(EngineError::InCluster);
        }
        let snapshots = Snapshots::load(&store, config.snapshot_dir.as_deref(), config.erase_after)?;
        let catalogue =
            Catalogue::new(Shared::new(&config, snapshots, self.0.stopping.clone()), store.clone());
        let mut loaded = catalogue.load(config.background_maintenance);
        if config.background_maintenance {
            loaded = loaded.and_then(|()| catalogue.shared.start_maintenance());
            loaded = loaded.and_then(|()| catalogue.shared.start_sealing());
            loaded = loaded.and_then(|()| catalogue.shared.start_erasure(store));
        }
        loaded.inspect_err(|_| catalogue.close())?;
        self.0.catalogue.get_or_init(|| Arc::new(catalogue));
        Ok(())
    }

    fn catalogue(&self) -> Result<&Arc<Catalogue>> {
        if self.0.stopping.load(Ordering::Acquire) {
            return Err(EngineError::ShuttingDown);
        }
        self.0.catalogue.get().ok_or(EngineError::Starting)
    }

    pub(crate) fn shared(&self) -> Result<&Arc<Shared>> {
        Ok(&self.catalogue()?.shared)
    }

    /// Fails while starting, while behind a cluster's log, once a device is lost, and after shutdown begins.
    pub fn ready(&self) -> Result<()> {
        let shared = self.shared()?;
        shared.devices.health()?;
        shared.journal.as_ref().map_or(Ok(()), |journal| journal.ready())
    }

    /// None while starting, and none for a caller that is kept to some collections. Each reports its own memory, time and search paths.
    pub fn devices(&self) -> Vec<Device> {
        let catalogue = self.0.catalogue.get().filter(|_| self.check_server_read().is_ok());
        catalogue.map(|catalogue| catalogue.shared.devices.to_vec()).unwrap_or_default()
    }

    pub fn stats(&self) -> Result<EngineStats> {
        self.check_server_read()?;
        let shared = self.shared()?;
        Ok(EngineStats {
            write_queue_bytes: shared.write_budget.used_bytes(),
            filter_bytes: shared.filter_budget.used_bytes(),
            filter_builds: shared.filter_budget.builds(),
            sparse_bytes: shared.sparse_budget.used_bytes(),
            probing_queries: shared.probe_counts.asked.load(Ordering::Relaxed),
            repeated_queries: shared.probe_counts.repeated.load(Ordering::Relaxed),
            recall_queries: shared.probe_counts.with_recall.load(Ordering::Relaxed),
            garbage_age: shared.garbage_since().and_then(|since| since.elapsed().ok()).unwrap_or_default(),
            erase_after: shared.erasure.after,
        })
    }

    /// The time that each group of writes took to become durable and visible.
    pub fn commit_times(&self) -> Result<&Histogram> {
        self.check_server_read()?;
        Ok(&self.shared()?.commit_times)
    }

    pub fn disk_usage(&self) -> Result<DiskUsage> {
        self.check_server_read()?;
        self.catalogue()?.disk_usage()
    }

    /// Compacts, moves rows between tiers, erases and seals, until nothing is due. Blocks.
    pub fn maintain(&self) -> Result<()> {
        let (shared, store) = (self.shared()?, self.catalogue()?.store()?.clone());
        let outcome = shared.maintain().and(shared.erase_what_is_due(&store));
        while shared.sealing_pass(Some(Urgency::Paused)) {}
        outcome
    }

    /// Whether it is a node of a cluster, and so can have sharded collections.
    pub fn has_peers(&self) -> Result<bool> {
        Ok(self.shared()?.network.is_some())
    }

    /// This node's address in its cluster.
    pub fn address(&self) -> Result<Option<&str>> {
        Ok(self.shared()?.network.as_ref().map(|network| network.peers.address()))
    }

    /// The status of each node of its cluster that answers. The collections' `shards` are then up to date.
    pub async fn survey(&self) -> Result<BTreeMap<String, NodeStatus>> {
        self.check_server_read()?;
        let shared = self.shared()?;
        let Some(network) = &shared.network else { return Ok(BTreeMap::new()) };
        Ok(shared.survey(network).await)
    }

    /// Has a node give its shards to the others until it restarts, or lets it take shards again.
    pub async fn drain(&self, node: &str, drain: bool) -> Result<()> {
        self.caller()?.permissions.check_manage()?;
        self.shared()?.drain(node, drain).await
    }

    /// The handle through which a cluster's log is applied.
    pub fn replica(&self) -> Result<Replica> {
        self.caller()?.permissions.check_manage()?;
        Ok(Replica(self.catalogue()?.clone()))
    }

    /// Interrupts a load, finishes the queued writes, stops jobs and compaction, and unlocks the directory. Blocks.
    pub fn shutdown(&self) {
        self.0.shutdown();
    }

    /// The collection with this name or alias. The handle stays with it if the alias is switched.
    pub fn collection(&self, name: &str) -> Result<Collection> {
        self.shared()?.collection(name, self.caller()?)
    }

    /// The same, even if its vectors did not fit in memory. It is only for saving it and for deleting points.
    pub fn collection_or_unloaded(&self, name: &str) -> Result<Collection> {
        self.shared()?.find(name, self.caller()?, true)
    }

    pub fn describe(&self, name: &str) -> Result<CollectionInfo> {
        Ok(self.collection(name)?.info())
    }

    /// Every collection that the caller reaches, in the order of their names, with those that cannot serve.
    pub fn collections(&self) -> Result<Vec<CollectionInfo>> {
        let (names, caller) = (self.shared()?.names.read(), self.caller()?);
        let reached = names.collections.iter().filter_map(|(name, entry)| {
            Some((name.clone(), entry.clone(), names.rights(&caller.permissions, name).ok()?))
        });
        let reached: Vec<_> = reached.collect();
        drop(names);
        let infos = reached.into_iter().map(|(name, entry, rights)| match entry {
            Ok(state) => Collection::new(state, caller.clone(), rights).info(),
            failed => describe(&name, &failed),
        });
        Ok(infos.collect())
    }

    /// Creating a collection again, with the same definition, changes nothing.
    pub async fn create_collection(&self, name: &str, schema: Schema) -> Result<CollectionInfo> {
        self.create_sharded_collection(name, schema, Sharding::default()).await
    }

    /// The same, with its dense vectors spread over the cluster if it has several shards.
    pub async fn create_sharded_collection(
        &self,
        name: &str,
        schema: Schema,
        sharding: Sharding,
    ) -> Result<CollectionInfo> {
        self.check_manage(name)?;
        let name = name.to_owned();
        self.change(move |catalogue| catalogue.create(&name, &schema, sharding)).await
    }

    /// Creates a collection with its settings, as one step. A name that is taken is refused.
    pub async fn create_new_collection(
        &self,
        name: &str,
        schema: Schema,
        settings: String,
        sharding: Sharding,
    ) -> Result<CollectionInfo> {
        self.check_manage(name)?;
        let name = name.to_owned();
        self.change(move |catalogue| catalogue.create_new(&name, &schema, &settings, sharding)).await
    }

    /// Drops a collection and its aliases, and returns what it was. An alias is refused.
    pub async fn drop_collection(&self, name: &str) -> Result<CollectionInfo> {
        check_name("collection", name)?;
        self.check_manage(name)?;
        let name = name.to_owned();
        self.change(move |catalogue| catalogue.drop_collection(&name)).await
    }

    /// Creates a collection from a snapshot file, or leaves nothing behind. Blocks.
    pub fn restore(&self, name: &str, input: impl Read) -> Result<CollectionInfo> {
        self.check_manage(name)?;
        self.catalogue()?.restore(name, input)
    }

    /// The same, in place of any collection of that name, whose aliases stay. That one is dropped only once the whole
    /// file has been checked and loaded. Blocks.
    pub fn restore_over(&self, name: &str, input: impl Read) -> Result<CollectionInfo> {
        self.check_manage(name)?;
        check_name("collection", name)?;
        self.catalogue()?.change_by_restore(name, input, true)
    }

    /// Each alias that the caller may use, with its collection.
    pub fn aliases(&self) -> Result<BTreeMap<String, String>> {
        let (names, caller) = (self.shared()?.names.read(), self.caller()?);
        let mut aliases = names.aliases.clone();
        aliases.retain(|alias, _| names.rights(&caller.permissions, alias).is_ok());
        Ok(aliases)
    }

    /// The collection that an alias names.
    pub fn alias(&self, alias: &str) -> Result<String> {
        let names = self.shared()?.names.read();
        names.rights(&self.caller()?.permissions, alias)?;
        names.aliases.get(alias).cloned().ok_or_else(|| EngineError::AliasNotFound(alias.to_owned()))
    }

    /// Creates an alias, or switches it in one step. Returns the collection that it names.
    pub async fn set_alias(&self, alias: &str, collection: &str) -> Result<String> {
        let action = AliasAction::Set { alias: alias.to_owned(), collection: collection.to_owned() };
        self.change(move |catalogue| catalogue.change_aliases(&[action])).await
    }

    /// Takes all the actions, in order, or none.
    pub async fn change_aliases(&self, actions: Vec<AliasAction>) -> Result<()> {
        self.change(move |catalogue| catalogue.change_aliases(&actions).map(drop)).await
    }

    /// Returns the collection that it named.
    pub async fn remove_alias(&self, alias: &str) -> Result<String> {
        let action = AliasAction::Remove { alias: alias.to_owned() };
        self.change(move |catalogue| catalogue.change_aliases(&[action])).await
    }

    /// The jobs that are running or remembered, oldest first.
    pub fn jobs(&self) -> Result<Vec<JobInfo>> {
        let (shared, caller) = (self.shared()?, self.caller()?);
        let seen = shared.jobs.list().into_iter().filter(|job| rights_over(job, shared, &caller).is_some());
        Ok(seen.map(|job| job.info()).collect())
    }

    /// A job, whose result is charged as a reply.
    pub fn job(&self, id: &str) -> Result<JobInfo> {
        let job = self.find_job(id)?.0.info();
        work::reserve_reply(2 * job.state.output().map_or(0, JobOutput::bytes))?;
        Ok(job)
    }

    /// The pairs that a duplicates job has found so far, from number `offset` on.
    pub fn job_pairs(&self, id: &str, offset: u64, limit: Option<u64>) -> Result<PairPage> {
        self.find_job(id)?.0.pairs(offset, limit)
    }

    /// Does not wait for its thread. A job that has ended, or is storing its work, stays as it is. A caller may
    /// cancel the kinds of job that it may start.
    pub fn cancel_job(&self, id: &str) -> Result<JobInfo> {
        let (job, rights) = self.find_job(id)?;
        if job.kind.writes() {
            rights.check_write_whole()?;
        }
        job.cancel(None);
        Ok(job.info())
    }

    fn find_job(&self, id: &str) -> Result<(Arc<Job>, Rights)> {
        let (shared, caller) = (self.shared()?, self.caller()?);
        let job = shared.jobs.find(id)?;
        let rights =
            rights_over(&job, shared, &caller).ok_or_else(|| EngineError::JobNotFound(id.to_owned()))?;
        Ok((job, rights))
    }

    async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Catalogue) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.caller()?.permissions.check_manage()?;
        let catalogue = self.catalogue()?.clone();
        work::block(move || {
            let outcome = change(&catalogue);
            // A deposed leader must not say what exists.
            if outcome
                .as_ref()
                .is_err_and(|error| matches!(error.code().class(), Class::Missing | Class::Conflict))
            {
                catalogue.shared.confirm_leadership()?;
            }
            outcome
        })
        .await
    }
}

/// The caller's rights in a job's collection, if it may see the job. A tenant sees only the jobs of its own scope.
fn rights_over(job: &Job, shared: &Shared, caller: &Caller) -> Option<Rights> {
    let rights = shared.names.read().rights(&caller.permissions, &job.collection_name).ok()?;
    (rights.scope.is_none() || rights.scope == job.scope).then_some(rights)
}

impl Lifecycle {
    fn shutdown(&self) {
        self.stopping.store(true, Ordering::Release);
        let _changing = self.changing.lock();
        if let Some(catalogue) = self.catalogue.get() {
            catalogue.close();
        }
    }
}

impl Drop for Lifecycle {
    fn drop(&mut self) {
        self.shutdown();
    }
}
