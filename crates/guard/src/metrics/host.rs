//! The process, under the names that Prometheus's own clients use. What needs `/proc` is left out without it.

use std::fs;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use super::scrape::Scrape;

pub fn write(scrape: &mut Scrape, started: SystemTime) {
    let version = [("version", env!("CARGO_PKG_VERSION"))];
    scrape.labelled(&version).gauge("truenear_build_info", "Always 1; its label has the version.", 1.0);
    let mut it = scrape.labelled(&[]);
    let started = started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    it.gauge("process_start_time_seconds", "When the process started, in Unix time.", started as f64);
    if let Some((ticks, pages)) = usage() {
        let seconds = ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
        it.counter("process_cpu_seconds_total", "Processor time, user and system.", seconds);
        let bytes = pages * rustix::param::page_size() as u64;
        it.gauge("process_resident_memory_bytes", "Resident host memory.", bytes as f64);
    }
}

/// Processor ticks and resident pages.
fn usage() -> Option<(u64, u64)> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // The second field is the program's name in brackets, which may hold spaces.
    let rest = stat.rsplit_once(')')?.1;
    let field = |number: usize| rest.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
    Some((field(14)? + field(15)?, field(24)?))
}

pub fn free_bytes(folder: &Path) -> Option<u64> {
    rustix::fs::statvfs(folder).ok().map(|space| space.f_bavail * space.f_frsize)
}
