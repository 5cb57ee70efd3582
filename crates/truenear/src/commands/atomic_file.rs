//! A file that takes its name only once it is whole.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tempfile::NamedTempFile;

/// Dropping it removes what was written, and leaves any older file of that name as it was.
pub struct AtomicFile {
    file: NamedTempFile,
    path: PathBuf,
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

impl AtomicFile {
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        Self::without_access(path, 0)
    }

    /// Users outside its owner and group get no access, even if they had some to an older file of that name.
    pub fn create_private(path: &Path) -> anyhow::Result<Self> {
        Self::without_access(path, 0o007)
    }

    fn without_access(path: &Path, denied_bits: u32) -> anyhow::Result<Self> {
        // Renaming over a link, a device or a pipe would replace it rather than write to it.
        let is_replaceable = path.symlink_metadata().ok().is_none_or(|found| found.is_file());
        ensure!(is_replaceable, "{}: it is not a regular file", cannot_write(path));
        let mut builder = tempfile::Builder::new();
        let file = builder
            .prefix(".truenear-")
            .permissions(Permissions::from_mode(0o666 & !denied_bits))
            .tempfile_in(folder_of(path));
        let file = file.with_context(|| cannot_write(path))?;
        if let Ok(old) = path.metadata() {
            let kept = Permissions::from_mode(old.permissions().mode() & !denied_bits);
            file.as_file().set_permissions(kept).with_context(|| cannot_write(path))?;
        }
        Ok(Self { file, path: path.to_owned() })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// Syncs the file and gives it its name. Returns its size.
    pub fn commit(self) -> anyhow::Result<u64> {
        let Self { file, path } = self;
        let commit = || {
            file.as_file().sync_all()?;
            let bytes = file.persist(&path)?.metadata()?.len();
            File::open(folder_of(&path))?.sync_all()?;
            io::Result::Ok(bytes)
        };
        commit().with_context(|| cannot_write(&path))
    }
}
