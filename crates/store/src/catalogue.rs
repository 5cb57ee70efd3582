//! Which collections and aliases exist. It is kept twice, since every collection depends on it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::disk::Disk;
use crate::disk::directory::COLLECTIONS;
use crate::disk::document::{self, Staged};
use crate::disk::folder::Folder;
use crate::disk::reserve::Claim;
use crate::error::{Flaw, Result, StoreError};
use crate::fs::{FileSystem, Lock};

const COPIES: [&str; 2] = ["catalog", "catalog.copy"];

/// Names a collection throughout a cluster, and is never used again. It is the catalogue's version that listed it.
pub type CollectionId = u64;

/// What a data directory knows of the cluster whose log it caches.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Membership {
    pub cluster: String,
    /// The number and the checksum of a slot up to which every change is stored. Later ones may be too.
    /// It is `None` until a checkpoint has been loaded, and `version` then stands still.
    pub applied: Option<(u64, u32)>,
    /// The count of the catalogue's changes. It is stored with each, so that none is made twice.
    pub version: u64,
    pub ids: BTreeMap<String, CollectionId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum AliasChange {
    /// Creates the alias, or points it elsewhere.
    Set {
        alias: String,
        collection: String,
    },
    Remove {
        alias: String,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Contents {
    /// Of two intact copies that differ, the one with the higher generation is used.
    generation: u64,
    /// The highest folder number so far. No number is used twice.
    last_folder: u64,
    pub collections: BTreeMap<String, u64>,
    pub aliases: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Arc<Membership>>,
}

impl Contents {
    /// In a cluster, counts a change, and gives its id to the collection that it adds.
    fn count_change(&mut self, added: Option<&str>) {
        let Some(membership) = self.cluster.as_mut().map(Arc::make_mut) else { return };
        membership.ids.retain(|name, _| self.collections.contains_key(name));
        if membership.applied.is_some() {
            membership.version += 1;
            membership.ids.extend(added.map(|name| (name.to_owned(), membership.version)));
        }
    }

    pub fn folder_of(&self, name: &str) -> Result<u64> {
        self.collections
            .get(name)
            .copied()
            .ok_or_else(|| StoreError::CollectionNotFound { name: name.into() })
    }

    pub fn check_free(&self, name: &str) -> Result<()> {
        if self.collections.contains_key(name) || self.aliases.contains_key(name) {
            return Err(StoreError::NameTaken { name: name.into() });
        }
        Ok(())
    }

    fn list(&mut self, name: &str, folder: &Folder) -> Result<()> {
        self.check_free(name)?;
        self.collections.insert(name.to_owned(), folder.number);
        self.count_change(Some(name));
        Ok(())
    }

    fn change_alias(&mut self, change: &AliasChange) -> Result<()> {
        match change {
            AliasChange::Set { alias, collection } => {
                self.folder_of(collection)?;
                self.aliases.remove(alias);
                self.check_free(alias)?;
                self.aliases.insert(alias.clone(), collection.clone());
            }
            AliasChange::Remove { alias } => {
                self.aliases
                    .remove(alias)
                    .ok_or_else(|| StoreError::AliasNotFound { alias: alias.clone() })?;
            }
        }
        Ok(())
    }
}

pub(crate) struct Catalogue {
    disk: Arc<Disk>,
    dir: PathBuf,
    current: Mutex<Arc<Contents>>,
    writer: Mutex<Writer>,
    /// A change failed part way, so the files may differ from `current`.
    in_doubt: AtomicBool,
    /// The directory's lock. Whatever can write holds the catalogue, so the lock outlives every writer.
    _lock: Lock,
}

struct Writer {
    generation: u64,
    last_folder: u64,
    /// Folders that are kept only because the catalogue on disk may still list them.
    maybe_listed: Vec<Arc<Folder>>,
}

impl Catalogue {
    /// Also gives the damage that it found in one copy. [`Catalogue::undo_failures`] then makes the copies agree.
    pub fn open(disk: Arc<Disk>, dir: &Path, lock: Lock, is_new: bool) -> Result<(Self, Option<StoreError>)> {
        let copies = COPIES.map(|name| document::read::<Contents>(&disk.fs, &dir.join(name)));
        let agree = matches!(&copies, [Ok(first), Ok(second)] if first == second);
        let (contents, damage) = choose(copies, is_new)?;
        if let Some(error @ StoreError::Damaged { file, .. }) = &damage {
            tracing::error!(%error, "using the catalogue's other copy, and keeping this one as *.damaged");
            disk.fs.rename(file, &file.with_added_extension("damaged")).ok();
        }
        let writer = Writer {
            generation: contents.generation,
            last_folder: contents.last_folder,
            maybe_listed: Vec::new(),
        };
        let catalogue = Self {
            disk,
            dir: dir.to_owned(),
            current: Mutex::new(Arc::new(contents)),
            writer: Mutex::new(writer),
            in_doubt: AtomicBool::new(is_new || !agree),
            _lock: lock,
        };
        Ok((catalogue, damage))
    }

    pub fn contents(&self) -> Arc<Contents> {
        self.current.lock().clone()
    }

    /// Removes a folder that is not listed, once no catalogue on disk can list it either.
    pub fn discard(&self, folder: Arc<Folder>) {
        let writer = &mut *self.writer.lock();
        writer.last_folder = writer.last_folder.max(folder.number);
        if self.in_doubt.load(SeqCst) {
            writer.maybe_listed.push(folder)
        } else {
            folder.remove_on_drop(true)
        }
    }

    pub fn has_leftovers(&self) -> bool {
        self.in_doubt.load(SeqCst)
            || !self.disk.trash.is_empty()
            || !self.disk.find(&self.dir, is_leftover).is_ok_and(|found| found.is_empty())
    }

    /// Durably removes old copies of the catalogue, and empties the trash as far as readers allow.
    pub fn remove_leftovers(&self) -> Result<bool> {
        {
            let writer = &mut *self.writer.lock();
            self.undo_with(writer)?;
            self.disk
                .find(&self.dir, is_leftover)?
                .iter()
                .try_for_each(|file| self.disk.remove_file(file))?;
        }
        let is_done = self.disk.empty_trash()?;
        self.disk.sync_dir(&self.dir)?;
        self.disk.sync_dir(&self.dir.join(COLLECTIONS)).map(|()| is_done)
    }

    pub fn next_folder(&self) -> u64 {
        let mut writer = self.writer.lock();
        writer.last_folder += 1;
        writer.last_folder
    }

    /// Lists a new folder, so that it is no longer removed when it is dropped.
    pub fn add(&self, name: &str, folder: &Arc<Folder>) -> Result<()> {
        self.change(Claim::Growth, Some(folder), |contents| contents.list(name, folder))
    }

    /// The same, in the place of any collection of that name, whose aliases stay. Gives that one's folder's number.
    pub fn overwrite(&self, name: &str, folder: &Arc<Folder>) -> Result<Option<u64>> {
        self.change(Claim::Growth, Some(folder), |contents| {
            let old = contents.collections.remove(name);
            contents.list(name, folder).map(|()| old)
        })
    }

    /// Gives a collection a new folder in the place of `old`.
    pub fn replace(&self, name: &str, old: u64, folder: &Arc<Folder>) -> Result<()> {
        self.change(Claim::Reclaim, Some(folder), |contents| {
            let listed = contents.collections.get_mut(name).filter(|listed| **listed == old);
            listed.map(|listed| *listed = folder.number).ok_or(StoreError::Dropped)
        })
    }

    /// Unlists a collection with its aliases, and gives its folder's number.
    pub fn remove(&self, name: &str) -> Result<u64> {
        self.change(Claim::Reclaim, None, |contents| {
            let number = contents.folder_of(name)?;
            contents.collections.remove(name);
            contents.aliases.retain(|_, collection| collection != name);
            contents.count_change(None);
            Ok(number)
        })
    }

    /// Even a full disk lets an alias move, since that is often the step before a drop.
    pub fn change_aliases(&self, changes: &[AliasChange]) -> Result<()> {
        self.change(Claim::Delete, None, |contents| {
            contents.count_change(None);
            changes.iter().try_for_each(|change| contents.change_alias(change))
        })
    }

    pub fn change_membership(&self, edit: impl FnOnce(&mut Option<Membership>)) -> Result<()> {
        self.change(Claim::Delete, None, |contents| {
            let mut membership = contents.cluster.take().map(Arc::unwrap_or_clone);
            edit(&mut membership);
            contents.cluster = membership.map(Arc::new);
            Ok(())
        })
    }

    /// Undoes on disk a change that failed. No write may be acknowledged until this has succeeded: a
    /// failed drop could otherwise take that write with it at the next start.
    pub fn undo_failures(&self) -> Result<()> {
        if !self.in_doubt.load(SeqCst) {
            return Ok(());
        }
        self.undo_with(&mut self.writer.lock())
    }

    fn undo_with(&self, writer: &mut Writer) -> Result<()> {
        if self.in_doubt.load(SeqCst) {
            self.write(writer, Claim::Reclaim, Contents::clone(&self.contents()))?;
            writer.maybe_listed.drain(..).for_each(|folder| folder.remove_on_drop(true));
        }
        Ok(())
    }

    fn change<T>(
        &self,
        claim: Claim,
        new_folder: Option<&Arc<Folder>>,
        edit: impl FnOnce(&mut Contents) -> Result<T>,
    ) -> Result<T> {
        let writer = &mut *self.writer.lock();
        self.undo_with(writer)?;
        let mut contents = Contents::clone(&self.contents());
        let outcome = edit(&mut contents)?;
        let written = self.write(writer, claim, contents);
        let in_doubt = self.in_doubt.load(SeqCst);
        if let Some(folder) = new_folder {
            folder.remove_on_drop(written.is_err() && !in_doubt);
            writer.maybe_listed.extend(in_doubt.then(|| folder.clone()));
        }
        self.undo_with(writer).ok();
        written.map(|()| outcome)
    }

    fn write(&self, writer: &mut Writer, claim: Claim, mut contents: Contents) -> Result<()> {
        writer.generation += 1;
        (contents.generation, contents.last_folder) = (writer.generation, writer.last_folder);
        let bytes = document::encode(&contents);
        let [first, second] = COPIES.map(|name| self.dir.join(name));
        self.disk.reserve.with_room(claim, || {
            let fs = &self.disk.fs;
            let staged = [Staged::write(fs, &first, &bytes)?, Staged::write(fs, &second, &bytes)?];
            let replaced = staged.into_iter().try_for_each(Staged::replace);
            let synced = replaced.and_then(|()| self.disk.sync_dir(&self.dir));
            self.in_doubt.store(synced.is_err(), SeqCst);
            synced
        })?;
        *self.current.lock() = Arc::new(contents);
        Ok(())
    }
}

fn is_leftover(name: &str) -> bool {
    name.rsplit_once('.')
        .is_some_and(|(stem, end)| COPIES.contains(&stem) && matches!(end, "new" | "damaged"))
}

/// The contents to use, and the damage to the other copy if there is any.
fn choose(copies: [Result<Contents>; 2], is_new: bool) -> Result<(Contents, Option<StoreError>)> {
    let copies = copies.map(|copy| match copy {
        Err(StoreError::Damaged { flaw: Flaw::Missing, .. }) if is_new => Ok(Contents::default()),
        other => other,
    });
    match copies {
        [Ok(first), Ok(second)] => Ok((std::cmp::max_by_key(first, second, |copy| copy.generation), None)),
        [Ok(contents), Err(error)] | [Err(error), Ok(contents)] => match error {
            StoreError::Damaged { flaw: Flaw::Unknown(_), .. } | StoreError::Io { .. } => Err(error),
            _ => Ok((contents, Some(error))),
        },
        [Err(error), Err(_)] => Err(error),
    }
}
