//! The operating system's files.

use std::fs::{self, DirBuilder, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use super::{DirEntry, File, FileSystem, Lock};

// Bits of a file's mode.
const OTHERS: u32 = 0o007;
const STICKY: u32 = 0o1000;
const SETGID: u32 = 0o2000;

#[derive(Debug, Clone, Copy, Default)]
pub struct RealFs;

struct RealFile(fs::File);

/// Unlocks explicitly: a child process that is being started shares the descriptor for a moment, and
/// would keep the lock past a mere close.
struct RealLock(fs::File);

impl Drop for RealLock {
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}

fn read_write() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o666 & !OTHERS);
    options
}

/// A change of mode silently clears the setgid bit, unless it is made by root or a member of the file's group.
fn keeps_setgid(group: u32) -> bool {
    let mut groups = vec![0; 1 << 16];
    // SAFETY: `groups` has room for as many ids as the call is told. The other calls take nothing.
    let (count, user, own_group) = unsafe {
        (libc::getgroups(groups.len() as _, groups.as_mut_ptr()), libc::geteuid(), libc::getegid())
    };
    user == 0 || own_group == group || groups[..count.max(0) as usize].contains(&group)
}

impl FileSystem for RealFs {
    fn lock(&self, path: &Path) -> io::Result<Lock> {
        let file = read_write().create(true).open(path)?;
        file.try_lock()?;
        Ok(Box::new(RealLock(file)))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(RealFile(read_write().create(true).truncate(true).open(path)?)))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(RealFile(read_write().open(path)?)))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().mode(0o777 & !OTHERS).create(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn make_private(&self, path: &Path) -> io::Result<()> {
        let metadata = fs::metadata(path)?;
        let mode = metadata.mode() & 0o7777;
        if mode & OTHERS == 0 {
            return Ok(());
        }
        if metadata.is_dir() && mode & STICKY != 0 {
            return Err(io::Error::other("it is a directory that all users share"));
        }
        if metadata.is_dir() && mode & SETGID != 0 && !keeps_setgid(metadata.gid()) {
            return Err(io::Error::other("it would lose its setgid bit, as this user is not in its group"));
        }
        fs::set_permissions(path, Permissions::from_mode(mode & !OTHERS))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let metadata = match fs::metadata(entry.path()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                other => other?,
            };
            let name = entry.file_name().to_string_lossy().into_owned();
            entries.push(DirEntry { name, bytes: (!metadata.is_dir()).then_some(metadata.len()) });
        }
        Ok(entries)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }
}

impl File for RealFile {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.0.read_at(&mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    #[cfg(target_os = "linux")]
    fn read_cached_at(&self, offset: u64, buffer: &mut [u8]) -> usize {
        use rustix::io::{ReadWriteFlags, preadv2};
        preadv2(&self.0, &mut [io::IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT).unwrap_or(0)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, offset)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn truncate(&self, bytes: u64) -> io::Result<()> {
        self.0.set_len(bytes)
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        {
            let length = bytes.try_into().map_err(|_| io::ErrorKind::FileTooLarge)?;
            // SAFETY: the call takes only integers, and `self` keeps the descriptor open.
            match unsafe { libc::posix_fallocate(std::os::fd::AsRawFd::as_raw_fd(&self.0), 0, length) } {
                0 => return Ok(()),
                libc::EOPNOTSUPP | libc::EINVAL | libc::EINTR => {}
                code => return Err(io::Error::from_raw_os_error(code)),
            }
        }
        let zeros = vec![0; 1 << 20];
        (self.size()?..bytes).step_by(zeros.len()).try_for_each(|offset| {
            self.write_at(offset, &zeros[..(bytes - offset).min(zeros.len() as u64) as usize])
        })
    }

    #[cfg(target_os = "linux")]
    fn start_sync(&self, offset: u64, bytes: u64) {
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(&self.0);
        // SAFETY: the call takes only integers, and `self` keeps the descriptor open. It does not wait,
        // so it leaves any write error for the sync to report.
        unsafe { libc::sync_file_range(descriptor, offset as _, bytes as _, libc::SYNC_FILE_RANGE_WRITE) };
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}
