//! What the machine itself can do, and what a process takes of it.

use std::fs;
use std::hint::black_box;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use rayon::prelude::*;

/// Larger than any processor's caches.
const BANDWIDTH_PROBE_BYTES: usize = 512 << 20;
const BANDWIDTH_PASSES: usize = 3;

/// Bytes a second that all cores together read from memory. `None` in a debug build, which is too slow to tell.
pub fn memory_bandwidth() -> Option<f64> {
    if cfg!(debug_assertions) {
        return None;
    }
    let words: Vec<u64> = (0..BANDWIDTH_PROBE_BYTES / 8).into_par_iter().map(|word| word as u64).collect();
    let fold = |chunk: &[u64]| chunk.iter().fold(0, |all, word| all ^ word);
    let pass = || {
        let start = Instant::now();
        black_box(words.par_chunks(1 << 16).map(fold).max());
        start.elapsed()
    };
    let best = (0..BANDWIDTH_PASSES).map(|_| pass()).min()?;
    Some(BANDWIDTH_PROBE_BYTES as f64 / best.as_secs_f64())
}

/// How long it takes to append `bytes` to a new file in `folder`, syncing after each chunk.
pub fn synced_write_time(folder: &Path, bytes: &[u8], chunk_bytes: usize) -> io::Result<Duration> {
    let mut file = tempfile::tempfile_in(folder)?;
    let start = Instant::now();
    for chunk in bytes.chunks(chunk_bytes) {
        file.write_all(chunk)?;
        file.sync_data()?;
    }
    Ok(start.elapsed())
}

/// The length of all files under `folder`.
pub fn folder_bytes(folder: &Path) -> io::Result<u64> {
    let entry_bytes = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        if entry.file_type()?.is_dir() { folder_bytes(&entry.path()) } else { Ok(entry.metadata()?.len()) }
    };
    fs::read_dir(folder)?.map(entry_bytes).sum()
}

/// The time that all of a process's threads have run for. `None` where there is no Linux `/proc`.
pub fn processor_time(process: u32) -> Option<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    // Fields 14 and 15, user and system time. Field 2 is a name in brackets.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    times.map(|ticks| Some(TICK * ticks.parse::<u32>().ok()?)).sum()
}

#[derive(Debug, Clone, Copy)]
pub struct Footprint {
    /// Resident memory, less that which files back and the kernel can take away.
    pub resident_bytes: u64,
    pub threads: u64,
    pub open_files: u64,
}

impl Footprint {
    /// `None` where there is no Linux `/proc`.
    pub fn of(process: u32) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        let number = |name| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok())
        };
        Some(Self {
            resident_bytes: (number("VmRSS:")? - number("RssFile:").unwrap_or(0)) << 10,
            threads: number("Threads:")?,
            open_files: fs::read_dir(format!("/proc/{process}/fd")).ok()?.count() as u64,
        })
    }
}
