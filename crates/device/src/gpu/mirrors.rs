//! Copies on the device of the host's bitmaps and columns, updated in place, a page at a time.

use hashbrown::HashMap;
use truenear_core::{Lineage, PAGE_LEN, Words};

use super::buffer::{DeviceBuffer, Heap};
use super::driver::Stream;
use crate::error::{DeviceError, Result};
use crate::memory::Purpose;

const PAGE_BYTES: usize = 4 * PAGE_LEN;
/// Each copy costs as much as some pages do, so changed pages this close are sent as one run.
const GAP_PAGES_MAX: usize = 4;
const RUN_PAGES_MAX: usize = 512;

struct Mirror {
    buffer: DeviceBuffer,
    /// The version that the buffer holds once queued copies have run.
    held: Words,
    lineage: Lineage,
    used_in: u64,
}

/// A cache: under memory pressure it drops the mirrors that have gone longest unused.
#[derive(Default)]
pub(super) struct Mirrors {
    by_lineage: HashMap<usize, Mirror>,
    job: u64,
    pub copied_bytes: u64,
}

impl Mirrors {
    /// Lets the mirrors that earlier jobs reserved be dropped.
    pub fn begin_job(&mut self) {
        self.job += 1;
    }

    /// Makes room for this version. Addresses hold once every version that the job uses is reserved.
    pub fn reserve(&mut self, heap: &Heap, words: &Words) -> Result<()> {
        let (lineage, bytes) = (words.lineage(), words.page_count() * PAGE_BYTES);
        match self.by_lineage.get_mut(&lineage.key()) {
            Some(mirror) if mirror.buffer.len() >= bytes => mirror.used_in = self.job,
            None if bytes == 0 => {}
            _ => {
                self.by_lineage.remove(&lineage.key());
                let roomy = (words.page_count() + words.page_count() / 4) * PAGE_BYTES;
                let buffer = self.evicting(|| heap.device(roomy, Purpose::Search))?;
                let mirror = Mirror { buffer, held: Words::default(), lineage, used_in: self.job };
                self.by_lineage.insert(mirror.lineage.key(), mirror);
            }
        }
        Ok(())
    }

    /// Zero for words that are empty and have no mirror.
    pub fn address(&self, words: &Words) -> u64 {
        self.by_lineage.get(&words.lineage().key()).map_or(0, |mirror| mirror.buffer.address())
    }

    /// Queues copies of the pages that differ from the version held, be it older or newer.
    pub fn sync(&mut self, words: &Words, stream: &Stream) -> Result<()> {
        let Some(mirror) = self.by_lineage.get_mut(&words.lineage().key()) else { return Ok(()) };
        if words.same_version(&mirror.held) {
            return Ok(());
        }
        let changed = words.pages_changed_from(&mirror.held);
        let runs = changed.chunk_by(|a, b| b - a <= GAP_PAGES_MAX && a / RUN_PAGES_MAX == b / RUN_PAGES_MAX);
        let mut run_words = Vec::<u32>::new();
        for run in runs {
            run_words.clear();
            (run[0]..=run[run.len() - 1])
                .filter_map(|at| words.page(at))
                .for_each(|page| run_words.extend(page));
            mirror.buffer.write(run[0] * PAGE_BYTES, bytemuck::cast_slice(&run_words), stream)?;
            self.copied_bytes += 4 * run_words.len() as u64;
        }
        mirror.held = words.detached();
        Ok(())
    }

    /// Retries an allocation for as long as there is a mirror to drop that the current job does not use.
    pub fn evicting<T>(&mut self, mut allocate: impl FnMut() -> Result<T>) -> Result<T> {
        loop {
            let result = allocate();
            if !self.evicts_for(&result) {
                return result;
            }
        }
    }

    /// Drops an idle mirror if `result` is a lack of memory, and returns whether it did.
    pub fn evicts_for<T>(&mut self, result: &Result<T>) -> bool {
        let idle = self.by_lineage.iter().filter(|(_, mirror)| mirror.used_in < self.job);
        let oldest = || idle.min_by_key(|(_, mirror)| mirror.used_in).map(|(&key, _)| key);
        let evicted = matches!(result, Err(DeviceError::MemoryFull { .. })).then(oldest).flatten();
        evicted.is_some_and(|key| self.by_lineage.remove(&key).is_some())
    }

    pub fn trim(&mut self) {
        self.by_lineage.retain(|_, mirror| mirror.lineage.is_alive());
    }
}
