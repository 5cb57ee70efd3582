//! Copies on a device of the host's bitmaps and columns, updated in place, a page at a time.

use hashbrown::HashMap;
use truenear_core::{Lineage, PAGE_LEN, Words};

use crate::error::{DeviceError, Result};

pub const PAGE_BYTES: usize = 4 * PAGE_LEN;
/// Each copy costs as much as some pages do, so changed pages this close are sent as one run.
const GAP_PAGES_MAX: usize = 4;
const RUN_PAGES_MAX: usize = 512;

struct Mirror<M> {
    memory: M,
    pages: usize,
    /// The version that the memory holds once queued copies have run.
    held: Words,
    lineage: Lineage,
    used_in: u64,
}

/// A cache of device memory `M`: under memory pressure it drops the mirrors that have gone longest unused.
pub struct Mirrors<M> {
    by_lineage: HashMap<usize, Mirror<M>>,
    job: u64,
    pub copied_bytes: u64,
}

impl<M> Default for Mirrors<M> {
    fn default() -> Self {
        Self { by_lineage: HashMap::new(), job: 0, copied_bytes: 0 }
    }
}

impl<M> Mirrors<M> {
    /// Lets the mirrors that earlier jobs reserved be dropped.
    pub fn begin_job(&mut self) {
        self.job += 1;
    }

    /// Makes room for this version. Memory stays put once every version that the job uses is reserved.
    pub fn make_room(&mut self, words: &Words, allocate: impl Fn(usize) -> Result<M>) -> Result<()> {
        let (lineage, pages) = (words.lineage(), words.page_count());
        match self.by_lineage.get_mut(&lineage.key()) {
            Some(mirror) if mirror.pages >= pages => mirror.used_in = self.job,
            None if pages == 0 => {}
            _ => {
                self.by_lineage.remove(&lineage.key());
                let pages = pages + pages / 4;
                let memory = self.evicting(|| allocate(pages * PAGE_BYTES))?;
                let mirror = Mirror { memory, pages, held: Words::default(), lineage, used_in: self.job };
                self.by_lineage.insert(mirror.lineage.key(), mirror);
            }
        }
        Ok(())
    }

    /// Empty words may have no mirror.
    pub fn memory(&self, words: &Words) -> Option<&M> {
        self.by_lineage.get(&words.lineage().key()).map(|mirror| &mirror.memory)
    }

    /// Has `write` copy, to a word of the memory and on, each run of pages that differs from the version held,
    /// be that older or newer.
    pub fn update(
        &mut self,
        words: &Words,
        mut write: impl FnMut(&M, usize, &[u32]) -> Result<()>,
    ) -> Result<()> {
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
            write(&mirror.memory, run[0] * PAGE_LEN, &run_words)?;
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

    /// Drops the mirrors of the current job, whose copies will not be run after all.
    pub fn abandon_job(&mut self) {
        self.by_lineage.retain(|_, mirror| mirror.used_in < self.job);
    }
}
