//! Which collections and aliases there are: loading them, and the changes that add and remove them.

mod aliases;
mod change;
mod fields;
mod indexes;
mod settings;

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use truenear_core::{Code, Quoted, Schema, check_name};
use truenear_store::{CatalogueChange, DiskUsage, Store};

pub use self::aliases::AliasAction;
pub use self::fields::FieldChanged;
use crate::collection::{Shared, State};
use crate::write::recover;
use crate::{CollectionInfo, EngineError, Result, Sharding};

/// Collections that load at once. More would only contend for the disk and the device.
const LOADERS_MAX: usize = 8;
/// Progress is logged at least once for this many collections.
const PROGRESS_COLLECTIONS: usize = 500;
/// A collection of this many points is logged on its own.
const PROGRESS_POINTS: u64 = 10_000;

/// Its methods block.
pub struct Catalogue {
    pub shared: Arc<Shared>,
    /// Held through each change, so that the names in memory follow those on disk. Gone after shutdown.
    store: Mutex<Option<Store>>,
    /// The same store, for metrics, which must not wait for a change.
    watched: Mutex<Option<Store>>,
}

impl Catalogue {
    pub fn new(shared: Arc<Shared>, store: Store) -> Self {
        Self { shared, watched: Mutex::new(Some(store.clone())), store: Mutex::new(Some(store)) }
    }

    pub fn store(&self) -> Result<MappedMutexGuard<'_, Store>> {
        MutexGuard::try_map(self.store.lock(), Option::as_mut).map_err(|_| EngineError::ShuttingDown)
    }

    pub fn disk_usage(&self) -> Result<DiskUsage> {
        self.watched.lock().as_ref().map(Store::usage).ok_or(EngineError::ShuttingDown)
    }

    /// Loads every collection. One that fails keeps its name and its error, and harms no other.
    pub fn load(&self, in_parallel: bool) -> Result<()> {
        let (started, guard) = (Instant::now(), self.store()?);
        let store: &Store = &guard;
        let names = store.names();
        tracing::info!(collections = names.len(), "loading");
        let (next, finished) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let work = || {
            while let Some(name) = names.get(next.fetch_add(1, Ordering::Relaxed)) {
                let open = self.shared.check_running().and_then(|()| Ok(store.collection(name)?));
                let loaded = open.and_then(|log| recover(&self.shared, name, log));
                if !loaded.as_ref().is_err_and(|error| error.code() == Code::MemoryFull) {
                    report(name, &loaded, finished.fetch_add(1, Ordering::Relaxed) + 1, names.len());
                }
                self.shared.names.write().collections.insert(name.clone(), loaded);
            }
        };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let loaders = if in_parallel { cores.min(LOADERS_MAX).min(names.len()) } else { 1 };
        thread::scope(|scope| {
            for _ in 1..loaders {
                // Fewer threads only make the load slower.
                let _ = thread::Builder::new().name("loader".into()).spawn_scoped(scope, work);
            }
            work();
        });
        // Collections that loaded side by side may each have taken the room that the other needed.
        for name in &names {
            let entry = self.shared.names.read().resolve(name);
            if entry.is_err_and(|error| error.code() == Code::MemoryFull) {
                self.shared.load_alone(name, store.collection(name)?)?;
                report(name, &self.shared.names.read().resolve(name), names.len(), names.len());
            }
        }
        self.shared.check_running()?;
        self.shared.devices.health()?;
        self.shared.names.write().aliases = store.aliases();
        self.shared.resume_erasure(store)?;
        tracing::info!(collections = names.len(), seconds = started.elapsed().as_secs_f64(), "loaded");
        Ok(())
    }

    pub fn create(&self, name: &str, schema: &Schema, sharding: Sharding) -> Result<CollectionInfo> {
        check_name("collection", name)?;
        schema.check()?;
        let settings = self.with_shards("", sharding)?;
        let store = self.store()?;
        let existing = self.shared.names.read().resolve(name);
        match existing {
            Ok(collection)
                if collection.schema().has_same_fields(schema)
                    && sharding.agrees_with(collection.info().layout.as_ref()) =>
            {
                return collection.confirm_state().map(|()| collection.info());
            }
            Ok(collection) => return Err(EngineError::OtherDefinition(collection.name.clone())),
            Err(EngineError::CollectionNotFound(_)) => {}
            Err(damage) => return Err(damage),
        }
        self.add(&store, name, schema, &settings)
    }

    pub fn create_new(
        &self,
        name: &str,
        schema: &Schema,
        settings: &str,
        sharding: Sharding,
    ) -> Result<CollectionInfo> {
        check_name("collection", name)?;
        schema.check()?;
        let settings = &self.with_shards(settings, sharding)?;
        settings::check(settings)?;
        let store = self.store()?;
        if self.shared.names.read().is_taken(name) {
            return Err(EngineError::NameTaken(name.to_owned()));
        }
        self.add(&store, name, schema, settings)
    }

    /// A new collection's settings, with its shards placed if it has any.
    fn with_shards(&self, settings: &str, sharding: Sharding) -> Result<String> {
        let Some(layout) = sharding.layout()? else { return Ok(settings.to_owned()) };
        let network = self.shared.network("shards")?;
        let live = pollster::block_on(self.shared.survey(network));
        self.shared.load(network, live).place(layout).put_in(settings)
    }

    fn add(&self, store: &Store, name: &str, schema: &Schema, settings: &str) -> Result<CollectionInfo> {
        let (schema, settings) = (schema.clone(), settings.to_owned());
        self.change(store, CatalogueChange::Create { name: name.to_owned(), schema, settings })?;
        let created = self.shared.names.read().resolve(name)?;
        Ok(created.info())
    }

    pub fn drop_collection(&self, name: &str) -> Result<CollectionInfo> {
        let store = self.store()?;
        let info = {
            let names = self.shared.names.read();
            if let Some(collection) = names.aliases.get(name) {
                return Err(EngineError::DropByAlias {
                    alias: name.to_owned(),
                    collection: collection.clone(),
                });
            }
            let entry = names.collections.get(name);
            describe(name, entry.ok_or_else(|| EngineError::CollectionNotFound(name.to_owned()))?)
        };
        self.change(&store, CatalogueChange::Drop { name: name.to_owned() })?;
        Ok(info)
    }

    /// The collection appears only once the whole file has been checked and loaded.
    pub fn restore(&self, name: &str, input: impl Read) -> Result<CollectionInfo> {
        check_name("collection", name)?;
        if self.shared.names.read().is_taken(name) {
            return Err(EngineError::NameTaken(name.to_owned()));
        }
        self.change_by_restore(name, input, false)
    }

    /// Finishes the queued writes, and lets go of every collection and of the data directory.
    pub fn close(&self) {
        let store = [&self.store, &self.watched].map(|store| store.lock().take());
        let collections = self.shared.open_collections();
        collections.iter().for_each(|collection| collection.queue.close());
        self.shared.erasure.stop();
        self.shared.jobs.stop();
        self.shared.sealing.stop();
        self.shared.maintenance.stop();
        collections.iter().for_each(|collection| drop(collection.save_columns()));
        collections.iter().for_each(|collection| collection.close(EngineError::ShuttingDown));
        *self.shared.names.write() = Default::default();
        drop(store);
    }
}

pub fn describe(name: &str, entry: &Result<Arc<State>>) -> CollectionInfo {
    match entry {
        Ok(collection) => collection.info(),
        Err(error) => CollectionInfo::failed(name, Schema::default(), error.clone()),
    }
}

fn report(name: &str, loaded: &Result<Arc<State>>, done: usize, of: usize) {
    match loaded.as_ref().map(|collection| collection.info().count) {
        Ok(points) if points >= PROGRESS_POINTS || done.is_multiple_of(PROGRESS_COLLECTIONS) => {
            tracing::info!(collection = %Quoted(name), points, done, of, "loaded a collection");
        }
        Err(error) if error.code() != Code::ShuttingDown => {
            tracing::error!(collection = %Quoted(name), %error, "a collection cannot be served");
        }
        _ => {}
    }
}
