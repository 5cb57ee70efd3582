//! Small files that are replaced whole: the catalogue and the manifests.
//!
//! Each is two lines: the CRC-32 of the second in eight hex digits, then JSON.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{During, Flaw, Result, StoreError};
use crate::fs::FileSystem;

const FILE_BYTES_MAX: u64 = 256 << 20;
const CHECKSUM_LINE_BYTES: usize = 9;

fn checksum_line(json: &[u8]) -> String {
    format!("{:08x}\n", crc32fast::hash(json))
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut json = serde_json::to_vec(value).expect("documents have only string keys");
    json.push(b'\n');
    [checksum_line(&json).as_bytes(), &json].concat()
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Flaw> {
    let (checksum, json) = bytes.split_at_checked(CHECKSUM_LINE_BYTES).ok_or(Flaw::Truncated)?;
    if checksum != checksum_line(json).as_bytes() {
        return Err(Flaw::Checksum);
    }
    serde_json::from_slice(json)
        .map_err(|error| Flaw::Unknown(format!("a setting ({:.200?})", error.to_string())))
}

pub(crate) fn read_bytes(fs: &dyn FileSystem, path: &Path) -> Result<Vec<u8>> {
    let file = fs.open(path).required(path)?;
    let size = file.size().during("read", path)?;
    if size > FILE_BYTES_MAX {
        return Err(StoreError::damaged(path, FILE_BYTES_MAX, Flaw::Malformed("it is far too long")));
    }
    let mut bytes = vec![0; size as usize];
    let count = file.read_at(0, &mut bytes).during("read", path)?;
    bytes.truncate(count);
    Ok(bytes)
}

pub(crate) fn read<T: DeserializeOwned>(fs: &dyn FileSystem, path: &Path) -> Result<T> {
    decode(&read_bytes(fs, path)?).map_err(|flaw| StoreError::damaged(path, 0, flaw))
}

/// A file's next contents, synced under a temporary name.
pub(crate) struct Staged<'a> {
    fs: &'a dyn FileSystem,
    path: &'a Path,
    temporary: Option<PathBuf>,
}

impl<'a> Staged<'a> {
    pub fn write(fs: &'a dyn FileSystem, path: &'a Path, bytes: &[u8]) -> Result<Self> {
        let temporary = path.with_added_extension("new");
        let file = fs.create(&temporary).during("create", &temporary)?;
        let staged = Self { fs, path, temporary: Some(temporary) };
        file.write_at(0, bytes).during("write", path)?;
        file.sync().during("sync", path)?;
        Ok(staged)
    }

    /// The replacement is durable once the directory has been synced.
    pub fn replace(mut self) -> Result<()> {
        if let Some(temporary) = &self.temporary {
            self.fs.rename(temporary, self.path).during("replace", self.path)?;
        }
        self.temporary = None;
        Ok(())
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            self.fs.remove_file(temporary).ok();
        }
    }
}
