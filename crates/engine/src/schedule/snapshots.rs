//! The list of saved snapshots, and when each must leave the data directory.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use truenear_core::RequestError;
use truenear_store::{SavedSnapshot, SnapshotFile, SnapshotFolder, Store};

use crate::{EngineError, Result};

/// For each collection, and for the whole server.
const KEPT_MAX: usize = 100;

/// Its methods block, but for [`Self::list`] and [`Self::condemn`].
pub struct Snapshots {
    inside: SnapshotFolder,
    /// Where new ones go instead, if it is set. Erasure does not reach it.
    outside: Option<SnapshotFolder>,
    /// How long one stays in the data directory. What it holds was deleted after it was made, if at all.
    lifetime: Duration,
    /// Held while files get their names or lose them.
    changing: Mutex<()>,
    entries: Mutex<BTreeMap<String, Entry>>,
}

#[derive(Clone)]
struct Entry {
    about: SavedSnapshot,
    is_inside: bool,
    is_finished: bool,
    is_condemned: bool,
}

impl Snapshots {
    pub fn load(store: &Store, outside: Option<&Path>, erase_after: Duration) -> Result<Self> {
        let (inside, outside) =
            (store.snapshot_folder(None), outside.map(|path| store.snapshot_folder(Some(path))));
        let mut entries = BTreeMap::new();
        for (folder, is_inside) in outside.iter().map(|folder| (folder, false)).chain([(&inside, true)]) {
            for about in folder.recover()? {
                entries.insert(
                    about.name.clone(),
                    Entry { about, is_inside, is_finished: true, is_condemned: false },
                );
            }
        }
        // The rest of the time is for noticing that one is due, and removing it.
        let lifetime = erase_after - (erase_after / 4).min(Duration::from_secs(60));
        Ok(Self { inside, outside, lifetime, changing: Mutex::default(), entries: entries.into() })
    }

    fn folder(&self, is_inside: bool) -> &SnapshotFolder {
        self.outside.as_ref().filter(|_| !is_inside).unwrap_or(&self.inside)
    }

    /// Oldest first, each with the time at which it will be removed, if it will.
    pub fn list(&self, wanted: impl Fn(&SavedSnapshot) -> bool) -> Vec<(SavedSnapshot, Option<SystemTime>)> {
        let entries = self.entries.lock();
        let listed = entries.values().filter(|it| it.is_finished && !it.is_condemned && wanted(&it.about));
        let expiry = |it: &Entry| it.about.created.checked_add(self.lifetime).filter(|_| it.is_inside);
        let mut listed: Vec<_> = listed.map(|it| (it.about.clone(), expiry(it))).collect();
        listed.sort_by_key(|(about, _)| about.created);
        listed
    }

    /// Starts a snapshot. Whatever it is to hold must be pinned after this, so that no erasure misses it.
    pub fn begin(&self, about: &SavedSnapshot) -> Result<SnapshotFile> {
        let (_changing, is_inside) = (self.changing.lock(), self.outside.is_none());
        let name_of = |about: &SavedSnapshot| about.collection.clone().map(|(name, _)| name);
        let kept = self.entries.lock().values().filter(|it| name_of(&it.about) == name_of(about)).count();
        RequestError::check_limit("the number of saved snapshots", kept + 1, KEPT_MAX)?;
        let file = self.folder(is_inside).create(&about.name)?;
        let entry = Entry { about: about.clone(), is_inside, is_finished: false, is_condemned: false };
        self.entries.lock().insert(about.name.clone(), entry);
        Ok(file)
    }

    pub fn finish(&self, about: &SavedSnapshot) -> Result<()> {
        let _changing = self.changing.lock();
        let entry = self.entries.lock().get(&about.name).cloned().filter(|entry| !entry.is_condemned);
        self.folder(entry.ok_or(EngineError::SnapshotErased)?.is_inside).finish(about)?;
        if let Some(entry) = self.entries.lock().get_mut(&about.name) {
            (entry.about, entry.is_finished) = (about.clone(), true);
        }
        Ok(())
    }

    pub fn open(&self, name: &str) -> Result<SnapshotFile> {
        let _changing = self.changing.lock();
        let is_inside = self.entries.lock().get(name).map(|entry| entry.is_inside);
        Ok(self
            .folder(is_inside.ok_or_else(|| EngineError::SnapshotNotFound(name.to_owned()))?)
            .open(name)?)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let _changing = self.changing.lock();
        let Some(is_inside) = self.entries.lock().get(name).map(|entry| entry.is_inside) else {
            return Ok(());
        };
        self.folder(is_inside).remove(name)?;
        self.entries.lock().remove(name);
        Ok(())
    }

    /// Makes those due that are in the data directory, and may hold some of this collection.
    pub fn condemn(&self, collection: &str) {
        for entry in self.entries.lock().values_mut().filter(|entry| entry.is_inside) {
            entry.is_condemned |= entry.about.collection.as_ref().is_none_or(|(name, _)| name == collection);
        }
    }

    pub fn remove_what_is_due(&self) -> Result<()> {
        // A time in the future means that the clock was set back, so the age is unknown.
        let is_old = |it: &Entry| it.about.created.elapsed().unwrap_or(Duration::MAX) >= self.lifetime;
        let is_due = |it: &&Entry| it.is_inside && (it.is_condemned || is_old(it));
        let due: Vec<_> =
            self.entries.lock().values().filter(is_due).map(|it| it.about.name.clone()).collect();
        due.iter().try_for_each(|name| {
            tracing::warn!(snapshot = name, "erasing a snapshot; give --snapshot-dir to keep snapshots");
            self.remove(name)
        })
    }
}
