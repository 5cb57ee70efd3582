//! The state of an open collection, which all its handles share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard, RwLock};
use truenear_core::{Filter, Predicate, Schema, cost_of_ids, offload, work};
use truenear_payload::{FilterIndex, NamedLabels};
use truenear_store as store;

use super::columns::SavedColumn;
use super::recent::Recent;
use super::{CollectionInfo, Shared, Writer};
use crate::ids::IdTable;
use crate::queue::WriteQueue;
use crate::schedule::MaintenanceState;
use crate::shards::Slices;
use crate::view::View;
use crate::view::field::FieldHandle;
use crate::{Deadline, EngineError, Quota, Result};

/// The cost of lowering one filter whose columns are built.
pub(crate) const FILTER_COST: usize = cost_of_ids(32);

#[derive(Clone)]
struct Published {
    view: Arc<View>,
    log: store::Collection,
}

/// How a node's attempts to load more shards have gone.
#[derive(Default)]
pub struct Gaining {
    pub rests_until: Option<Instant>,
    /// The slices that it last dropped all its others for. It does that once for each such set.
    pub made_way_for: Slices,
}

/// Locks are taken in the order `writer`, `ids`, `recent`, `published`.
pub(crate) struct State {
    pub name: String,
    /// The latest. It outlasts the views, for the handles of a collection that is closing.
    pub(super) schema: RwLock<Arc<Schema>>,
    pub shared: Arc<Shared>,
    pub queue: WriteQueue,
    /// Why it has none of its vectors, if it is unloaded. It then takes no write but a delete.
    pub unloaded: Option<EngineError>,
    /// Like `published`, it holds the reason once the collection is closed.
    writer: Mutex<Result<Writer>>,
    /// Always agrees with the published view, which changes along with it under this lock.
    pub ids: RwLock<IdTable>,
    /// Held only to clone or swap a pointer, so that no search waits for a writer here.
    published: RwLock<Result<Published>>,
    pub filter_index: FilterIndex<View>,
    /// The store's list of the columns in use, if that is known.
    pub(super) saved_columns: Mutex<Option<Vec<SavedColumn>>>,
    /// By field, the id of the latest job that builds or removes its IVF index.
    pub index_jobs: Mutex<BTreeMap<FieldHandle, String>>,
    pub maintenance: MaintenanceState,
    /// These two are for a sharded collection.
    pub recent: Mutex<Recent>,
    pub gaining: Mutex<Gaining>,
}

impl State {
    pub fn new(shared: Arc<Shared>, name: &str, writer: Writer, unloaded: Option<EngineError>) -> Arc<Self> {
        let published = Published { view: Arc::new(writer.draft.view.clone()), log: writer.log.clone() };
        Arc::new(Self {
            name: name.to_owned(),
            schema: RwLock::new(writer.draft.view.schema.clone()),
            filter_index: FilterIndex::new(&shared.filter_budget),
            saved_columns: Mutex::default(),
            shared,
            queue: WriteQueue::default(),
            unloaded,
            writer: Mutex::new(Ok(writer)),
            ids: RwLock::default(),
            published: RwLock::new(Ok(published)),
            index_jobs: Mutex::default(),
            maintenance: MaintenanceState::default(),
            recent: Mutex::default(),
            gaining: Mutex::default(),
        })
    }

    /// A request that has pinned a view reads that view's instead.
    pub fn schema(&self) -> Arc<Schema> {
        self.schema.read().clone()
    }

    /// None once it is closed.
    pub fn dense_fields(&self) -> Vec<FieldHandle> {
        self.view().map_or(Vec::new(), |view| view.fields.iter().map(|field| field.handle).collect())
    }

    fn published(&self) -> Result<Published> {
        self.published.read().clone()
    }

    pub fn log(&self) -> Result<store::Collection> {
        Ok(self.published()?.log)
    }

    /// The whole collection. A request pins its view through its [`Collection`](super::Collection) instead.
    pub fn view(&self) -> Result<Arc<View>> {
        self.published.read().as_ref().map(|published| published.view.clone()).map_err(Clone::clone)
    }

    /// Returns the view that it replaces. Only the holder of the writer calls this.
    pub fn replace_view(&self, view: Arc<View>) -> Option<Arc<View>> {
        // Another node may yet ask for the old view, unless the new one can give the same answers.
        let contents = |view: &View| view.shards.as_ref().map(|own| (view.sequence, own.held, own.declared));
        let new = contents(&view);
        let recent = new.is_some().then(|| self.recent.lock());
        let old = std::mem::replace(&mut self.published.write().as_mut().ok()?.view, view);
        if let Some(mut recent) = recent.filter(|_| contents(&old) != new) {
            recent.keep(old.clone());
        }
        Some(old)
    }

    /// Only the holder of the writer calls this, once that has other files.
    pub fn replace_log(&self, log: store::Collection) {
        self.published.write().iter_mut().for_each(|published| published.log = log.clone());
        (*self.saved_columns.lock(), *self.schema.write()) = (None, log.schema());
    }

    /// Refuses `what`, such as "a map", if the collection is sharded.
    pub fn check_unsharded(&self, what: &'static str) -> Result<()> {
        match self.view()?.shards {
            Some(_) => Err(EngineError::Sharded { collection: self.name.clone(), what }),
            None => Ok(()),
        }
    }

    /// Blocks while another thread is changing the collection.
    pub fn writer(&self) -> Result<MappedMutexGuard<'_, Writer>> {
        MutexGuard::try_map_or_err(self.writer.lock(), |writer| match writer {
            Ok(writer) if writer.is_mid_write => Err(EngineError::WriterStopped(self.name.clone())),
            Ok(writer) => Ok(writer),
            Err(reason) => Err(reason.clone()),
        })
        .map_err(|(_, error)| error)
    }

    /// Finishes undoing any change that failed, which a restart could otherwise find, and in a cluster makes sure
    /// that this node still leads. An answer that rests on the state in memory, and stores nothing, needs this
    /// first. Blocks.
    #[expect(clippy::disallowed_methods, reason = "an empty commit stores nothing")]
    pub fn confirm_state(&self) -> Result<()> {
        self.published()?.log.commit(&[])?;
        self.shared.confirm_leadership()
    }

    pub fn request_maintenance(&self) {
        self.maintenance.is_due.store(true, Ordering::Release);
        self.shared.maintenance.wake();
    }

    /// Gives back its memory and files, whatever handles remain. Later requests get `reason`.
    pub fn close(&self, reason: EngineError) {
        let mut writer = self.writer.lock();
        let mut ids = self.ids.write();
        let published = std::mem::replace(&mut *self.published.write(), Err(reason.clone()));
        (*writer, *ids) = (Err(reason), IdTable::default());
        drop(published);
        *self.recent.lock() = Recent::default();
    }

    /// Its own limits, or else the server's.
    pub fn quota(&self) -> Quota {
        self.log().map(|log| Quota::of_settings(&log.settings())).unwrap_or_default().or(self.shared.quota)
    }

    /// Closes it if `work` succeeds, with no write between the two.
    pub fn close_after<T>(&self, reason: EngineError, work: impl FnOnce(&Writer) -> Result<T>) -> Result<T> {
        let mut writer = self.writer.lock();
        let done = work(writer.as_ref().map_err(Clone::clone)?)?;
        *writer = Err(reason.clone());
        drop(writer);
        self.close(reason);
        Ok(done)
    }

    pub fn info(&self) -> CollectionInfo {
        match self.published() {
            Ok(Published { view, log }) => CollectionInfo {
                name: self.name.clone(),
                schema: Schema::clone(&view.schema),
                count: view.count as u64,
                sequence: view.sequence,
                disk_bytes: log.disk_bytes(),
                host_bytes: view.host_bytes() as u64,
                placement: view.placement(),
                indexes: view.indexes(),
                cells: self.cells(&view),
                recall: view.recall,
                quota: self.quota(),
                layout: view.shards.as_ref().map(|shards| (*shards.layout).clone()),
                shards: view.shards.as_ref().map(|shards| shards.describe()).unwrap_or_default(),
                error: None,
            },
            Err(error) => CollectionInfo::failed(&self.name, Schema::clone(&self.schema()), error),
        }
    }

    /// One predicate for each filter, within the view's scope. Only a filter that needs a new column waits for a thread.
    pub async fn lower(
        self: &Arc<Self>,
        view: &Arc<View>,
        filters: Vec<Arc<Filter>>,
        named: NamedLabels,
        deadline: Deadline,
    ) -> Result<Vec<Predicate>> {
        let lower_now = || self.filter_index.lower_now(view, &borrowed(&filters), &named);
        if let Some(predicates) = offload(filters.len() * FILTER_COST, lower_now) {
            return Ok(each_in_scope(view, predicates));
        }
        let (state, view) = (self.clone(), view.clone());
        work::run(move || {
            Ok(each_in_scope(&view, state.filter_index.lower(&view, &borrowed(&filters), &named, deadline)?))
        })
        .await
    }
}

fn each_in_scope(view: &View, predicates: Vec<Predicate>) -> Vec<Predicate> {
    predicates.into_iter().map(|predicate| view.in_scope(predicate)).collect()
}

fn borrowed(filters: &[Arc<Filter>]) -> Vec<&Filter> {
    filters.iter().map(|filter| &**filter).collect()
}
