//! The modes of the data directory and of what is in it.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use truenear_store::{RealFs, Store};

use crate::support::*;

/// The mode of `path`, and of everything under it.
fn modes(path: &Path) -> BTreeMap<PathBuf, u32> {
    let mut found =
        BTreeMap::from([(path.to_owned(), path.metadata().unwrap().permissions().mode() & 0o7777)]);
    fs::read_dir(path).into_iter().flatten().for_each(|entry| found.extend(modes(&entry.unwrap().path())));
    found
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn open_real(dir: &Path) -> Store {
    Store::open(Arc::new(RealFs), dir, &tiny()).unwrap()
}

/// A directory as an older version left it on a volume with `fsGroup`.
fn shared_with_a_group() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    with_history(&open_real(dir.path()), "docs", 0);
    modes(dir.path()).keys().for_each(|path| set_mode(path, if path.is_dir() { 0o2775 } else { 0o664 }));
    dir
}

#[test]
fn other_users_have_no_access_to_a_new_directory() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("data");
    with_history(&open_real(&dir), "docs", 0);
    let modes = modes(&dir);
    assert!(modes.len() > 10 && modes.values().all(|mode| mode & 0o707 == mode & 0o700), "{modes:?}");
}

#[test]
fn an_existing_directory_is_closed_to_others_and_keeps_its_group_bits_and_setgid() {
    let dir = shared_with_a_group();
    let store = open_real(dir.path());
    for (path, mode) in modes(dir.path()) {
        assert_eq!(mode, if path.is_dir() { 0o2770 } else { 0o660 }, "{path:?}");
    }
    store.create("later", &schema(2)).unwrap();
    let later = dir.path().join("collections/00000002");
    assert_eq!(modes(&later)[&later] & 0o2007, if cfg!(target_os = "linux") { 0o2000 } else { 0 });
}

#[test]
fn a_root_whose_mode_cannot_change_has_its_own_files_closed_and_no_others() {
    let dir = shared_with_a_group();
    let foreign = dir.path().join("notes");
    fs::write(&foreign, "").unwrap();
    set_mode(&foreign, 0o644);
    set_mode(dir.path(), 0o1777);
    open_real(dir.path());
    let open_to_others: Vec<_> = modes(dir.path()).into_iter().filter(|(_, mode)| mode & 0o7 != 0).collect();
    assert_eq!(open_to_others, [(dir.path().to_owned(), 0o1777), (foreign, 0o644)]);
}
