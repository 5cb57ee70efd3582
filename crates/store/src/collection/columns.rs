//! The file that names the payload columns in use, so that the next start can build them before it takes requests.
//!
//! It is a hint. Nothing is lost with it, and it is in no snapshot.

use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Collection;
use crate::disk::document::{self, Staged};
use crate::error::{Flaw, Result, StoreError};

impl Collection {
    fn columns_path(&self) -> PathBuf {
        self.dir().folder.path.join("columns")
    }

    /// What was last given to [`Collection::set_columns`].
    pub fn columns<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        match document::read(&self.dir().disk().fs, &self.columns_path()) {
            Err(StoreError::Damaged { flaw: Flaw::Missing, .. }) => Ok(Vec::new()),
            read => read,
        }
    }

    /// Once this succeeds, the old list is durably gone. If the new one cannot be written, as on a full disk, there is
    /// none.
    pub fn set_columns<T: Serialize>(&self, columns: &[T]) -> Result<()> {
        let (dir, path) = (self.dir(), self.columns_path());
        // An erasure must not take the staged file for a leftover.
        let _writer = self.lock_writer()?;
        let write = || Staged::write(&dir.disk().fs, &path, &document::encode(&columns))?.replace();
        if columns.is_empty() || write().is_err() {
            dir.disk().remove_file(&path)?;
        }
        dir.folder.sync()
    }
}
