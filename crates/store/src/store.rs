//! A data directory: its collections and aliases.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use truenear_core::Schema;

use crate::catalogue::{AliasChange, Catalogue, Membership};
use crate::collection::Collection;
use crate::config::StoreConfig;
use crate::disk::directory::{self, COLLECTIONS, GARBAGE_SINCE, SNAPSHOTS};
use crate::disk::folder::Folder;
use crate::disk::reserve::Claim;
use crate::disk::{Disk, document};
use crate::divided::PartSink;
use crate::error::{During, Result, StoreError};
use crate::fs::FileSystem;
use crate::manifest::{CollectionDir, State};
use crate::record::Fields;
use crate::slices::Slices;
use crate::snapshot::folder::SnapshotFolder;
use crate::snapshot::restore::SnapshotReader;
use crate::write::recover::recover;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DiskUsage {
    /// The size of the data directory, the reserve included.
    pub used_bytes: u64,
    pub budget_bytes: Option<u64>,
    /// Whether writes are being refused for lack of space.
    pub short: bool,
}

/// A handle to a data directory, cheap to clone. Its methods block.
///
/// A change to the catalogue is durable when it returns. One that fails is undone, as a failed commit is.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    disk: Arc<Disk>,
    folders_path: PathBuf,
    garbage_since_path: PathBuf,
    catalogue: Arc<Catalogue>,
    catalogue_damage: Option<StoreError>,
    /// By folder. A slot is empty until its collection has been recovered, and is locked meanwhile.
    opened: Mutex<HashMap<u64, Slot>>,
}

type Slot = Arc<Mutex<Option<Collection>>>;

impl Store {
    /// Opens or creates the directory, and reads the catalogue but no collection.
    ///
    /// The directory stays locked until the store and its every [`Collection`] have been dropped.
    pub fn open(fs: Arc<dyn FileSystem>, dir: &Path, config: &StoreConfig) -> Result<Self> {
        let claimed = directory::claim(&*fs, dir)?;
        let disk = Arc::new(Disk::open(fs, dir, config)?);
        let (catalogue, catalogue_damage) = Catalogue::open(disk.clone(), dir, claimed.lock, claimed.is_new)?;
        let folders_path = dir.join(COLLECTIONS);
        if claimed.is_new {
            catalogue.undo_failures()?;
            disk.fs.create_dir(&folders_path).during("create", &folders_path)?;
            disk.sync_dir(dir)?;
        }
        let catalogue = Arc::new(catalogue);
        let garbage_since_path = dir.join(GARBAGE_SINCE);
        let store = Self(Arc::new(Inner {
            disk,
            folders_path,
            garbage_since_path,
            catalogue,
            catalogue_damage,
            opened: Mutex::default(),
        }));
        store.remove_unlisted_folders()?;
        Ok(store)
    }

    /// Such folders are what is left of a drop, or of a create or a restore that never finished.
    fn remove_unlisted_folders(&self) -> Result<()> {
        let Inner { disk, folders_path, catalogue, .. } = &*self.0;
        // Reads can be served even if this fails, as on a disk with no room at all.
        if let Err(error) = catalogue.undo_failures() {
            tracing::warn!(%error, "could not repair the catalogue");
        }
        let listed: BTreeSet<u64> = catalogue.contents().collections.values().copied().collect();
        for entry in disk.fs.list(folders_path).during("list", folders_path)? {
            if let Some(number) = entry.name.parse().ok().filter(|number| !listed.contains(number)) {
                catalogue.discard(self.folder(number));
            }
        }
        Ok(())
    }

    /// Damage to one copy of the catalogue that was found, logged and repaired at the start.
    pub fn catalogue_damage(&self) -> Option<&StoreError> {
        self.0.catalogue_damage.as_ref()
    }

    /// The collections' names, sorted.
    pub fn names(&self) -> Vec<String> {
        self.0.catalogue.contents().collections.keys().cloned().collect()
    }

    /// Each alias, with the name of its collection.
    pub fn aliases(&self) -> BTreeMap<String, String> {
        self.0.catalogue.contents().aliases.clone()
    }

    /// `None` unless the directory belongs to a cluster.
    pub fn membership(&self) -> Option<Arc<Membership>> {
        self.0.catalogue.contents().cluster.clone()
    }

    pub fn change_membership(&self, edit: impl FnOnce(&mut Option<Membership>)) -> Result<()> {
        self.0.catalogue.change_membership(edit)
    }

    /// Fails if the disk seems to have no room for a new collection with settings of this size.
    pub fn check_room(&self, settings_bytes: usize) -> Result<()> {
        const SMALL_FILES_BYTES: u64 = 16 << 10;
        self.0.disk.reserve.check_room(settings_bytes as u64 + SMALL_FILES_BYTES)
    }

    pub fn usage(&self) -> DiskUsage {
        let (meter, short) = (&self.0.disk.fs.meter, self.0.disk.reserve.is_short());
        DiskUsage { used_bytes: meter.used_bytes(), budget_bytes: meter.budget_bytes, short }
    }

    /// The first call for a collection recovers it. Damage concerns that collection alone, which stays
    /// listed with its files untouched until it is dropped.
    pub fn collection(&self, name: &str) -> Result<Collection> {
        let (number, slot) = {
            // Looked up under this lock, so that a drop cannot miss the slot.
            let mut opened = self.0.opened.lock();
            let number = self.0.catalogue.contents().folder_of(name)?;
            (number, opened.entry(number).or_default().clone())
        };
        let mut slot = slot.lock();
        if let Some(collection) = &*slot {
            return Ok(collection.clone());
        }
        if self.0.catalogue.contents().folder_of(name)? != number {
            return Err(StoreError::Dropped);
        }
        let (dir, state) = recover(self.folder(number))?;
        Ok(slot.insert(Collection::new(self.0.catalogue.clone(), dir, state)).clone())
    }

    /// Creates an empty collection. The caller has validated the name and the schema.
    pub fn create(&self, name: &str, schema: &Schema) -> Result<Collection> {
        self.create_with(name, schema, "")
    }

    /// Creates an empty collection and its settings, as one step.
    pub fn create_with(&self, name: &str, schema: &Schema, settings: &str) -> Result<Collection> {
        self.0.catalogue.contents().check_free(name)?;
        self.create_unlisted(name, schema, settings, Slices::ALL)?.publish()
    }

    pub(crate) fn create_unlisted(
        &self,
        name: &str,
        schema: &Schema,
        settings: &str,
        held: Slices,
    ) -> Result<Restored> {
        let fields = Fields::new(Arc::new(schema.clone()), BTreeMap::new(), Slices::ALL - held);
        self.build(name, |_| Ok(State { settings: settings.into(), fields, ..State::default() }))
    }

    /// Checks a snapshot and writes it to a collection that nothing lists yet.
    pub fn restore(&self, name: &str, input: impl Read) -> Result<Restored> {
        self.0.catalogue.contents().check_free(name)?;
        self.restore_from(name, SnapshotReader::start(input)?, None)
    }

    /// The same, whether or not the name is free. `divided` gets all of the snapshot, in parts for this many shards.
    pub fn restore_from(
        &self,
        name: &str,
        snapshot: SnapshotReader<impl Read>,
        divided: Option<(usize, PartSink)>,
    ) -> Result<Restored> {
        self.build(name, |dir| snapshot.copy_to(dir, divided))
    }

    fn build(&self, name: &str, fill: impl FnOnce(&CollectionDir) -> Result<State>) -> Result<Restored> {
        let Inner { disk, folders_path, catalogue, .. } = &*self.0;
        let dir = CollectionDir::new(self.folder(catalogue.next_folder()));
        dir.folder.remove_on_drop(true);
        let state = disk.reserve.grow(|| {
            disk.fs.create_dir(&dir.folder.path).during("create", &dir.folder.path)?;
            let state = fill(&dir)?;
            dir.write_manifest(&state)?;
            disk.sync_dir(folders_path)?;
            Ok(state)
        })?;
        state.chunks.iter().for_each(|chunk| chunk.remove_on_drop(false));
        let collection = Collection::new(catalogue.clone(), dir, state);
        Ok(Restored { store: self.clone(), name: name.to_owned(), collection })
    }

    /// Drops a collection and its aliases, even if it is damaged or the disk is full.
    ///
    /// Readers that are held go on working, and each file goes when its last one does.
    pub fn drop_collection(&self, name: &str) -> Result<()> {
        self.0.catalogue.remove(name).map(|number| self.retire(number))
    }

    /// Lets the files of a folder go that the catalogue no longer lists.
    fn retire(&self, number: u64) {
        let slot = self.0.opened.lock().remove(&number).unwrap_or_default();
        match &*slot.lock() {
            Some(collection) => collection.retire(),
            None => self.folder(number).remove_on_drop(true),
        }
    }

    /// Makes all the changes, in order, or none.
    pub fn change_aliases(&self, changes: &[AliasChange]) -> Result<()> {
        self.0.catalogue.change_aliases(changes)
    }

    /// The folder for saved snapshots that is in the data directory, or else the one at `outside`.
    pub fn snapshot_folder(&self, outside: Option<&Path>) -> SnapshotFolder {
        let path = outside.map_or_else(|| self.0.folders_path.with_file_name(SNAPSHOTS), Path::to_owned);
        SnapshotFolder::new(self.0.disk.clone(), path, outside.is_none())
    }

    /// Whether [`Store::remove_leftovers`] has anything to do.
    pub fn has_leftovers(&self) -> bool {
        self.0.catalogue.has_leftovers()
    }

    /// Durably removes damaged copies of the catalogue, dropped collections, and chunks that were replaced.
    ///
    /// Readers that hold such files go on through open handles. If there are too many of those, this gives
    /// false, and must be called again once readers have finished.
    pub fn remove_leftovers(&self) -> Result<bool> {
        self.0.catalogue.remove_leftovers()
    }

    /// The time that [`Store::set_garbage_since`] last stored, unless it has been lost.
    pub fn garbage_since(&self) -> Option<SystemTime> {
        document::read(&self.0.disk.fs, &self.0.garbage_since_path).ok()
    }

    /// Stores when the oldest garbage was made, so that a restart does not put its erasure off. A failure or
    /// a crash may lose the time.
    pub fn set_garbage_since(&self, time: Option<SystemTime>) -> Result<()> {
        let Inner { disk, garbage_since_path: path, .. } = &*self.0;
        let Some(time) = time else { return disk.remove_file(path) };
        let bytes = document::encode(&time.max(SystemTime::UNIX_EPOCH));
        disk.reserve.with_room(Claim::Delete, || {
            let file = disk.fs.create(path).during("create", path)?;
            file.write_at(0, &bytes).and_then(|()| file.sync()).during("write", path)
        })?;
        disk.sync_dir(path.parent().expect("the file is in the data directory"))
    }

    fn folder(&self, number: u64) -> Arc<Folder> {
        Folder::new(self.0.disk.clone(), &self.0.folders_path, number)
    }
}

/// A whole collection on disk that the catalogue does not list yet. If it is dropped, nothing is left.
pub struct Restored {
    store: Store,
    name: String,
    collection: Collection,
}

impl Restored {
    pub fn collection(&self) -> &Collection {
        &self.collection
    }

    /// Lists the collection, unless its name has been taken meanwhile.
    pub fn publish(self) -> Result<Collection> {
        self.list(|catalogue, name, folder| catalogue.add(name, folder))
    }

    /// Lists it and, in the same step, drops any collection of that name. That one's aliases stay.
    pub fn overwrite(self) -> Result<Collection> {
        let (store, mut old) = (self.store.clone(), None);
        let new =
            self.list(|catalogue, name, folder| catalogue.overwrite(name, folder).map(|it| old = it))?;
        old.into_iter().for_each(|number| store.retire(number));
        Ok(new)
    }

    /// Lists it in the place of `old`, which must hold the same points, and lets that one's files go. It fails if that
    /// has been dropped. It is no change to a cluster's catalogue.
    pub fn replace(self, old: &Collection) -> Result<Collection> {
        let (store, number) = (self.store.clone(), old.dir().folder.number);
        let new = self.list(|catalogue, name, folder| catalogue.replace(name, number, folder))?;
        store.0.opened.lock().remove(&number);
        old.retire();
        Ok(new)
    }

    fn list(self, change: impl FnOnce(&Catalogue, &str, &Arc<Folder>) -> Result<()>) -> Result<Collection> {
        let Inner { catalogue, opened, .. } = &*self.store.0;
        let folder = &self.collection.dir().folder;
        opened.lock().insert(folder.number, Arc::new(Mutex::new(Some(self.collection.clone()))));
        change(catalogue, &self.name, folder).inspect_err(|_| drop(opened.lock().remove(&folder.number)))?;
        Ok(self.collection)
    }
}
