//! Which rows deserve a slot: those read most of late, for as long as admitting them pays in hits.
//!
//! A row's heat is its number of reads, halved at the end of each epoch.

use truenear_device::{CacheMark, CacheState};

/// Reads over which the hit rate is judged.
const WINDOW_READS: u32 = 1 << 14;
/// Heat halves after this many reads for each cached row, so that the coldest of those still has some.
const EPOCH_READS_A_ROW: u64 = 32;
const EPOCH_READS_MIN: u64 = 1 << 16;
/// A row that is read once is never copied.
const ADMISSION_HEAT_MIN: u8 = 2;
const ADMISSION_HEAT_MAX: u8 = 32;
/// An eviction costs about as much as this many hits save.
const HITS_AN_EVICTION: u32 = 8;
/// With fewer misses than one in this many reads, the cache is left as it is.
const READS_A_MISS_ENOUGH: u32 = 100;

#[derive(Default)]
pub(super) struct Policy {
    /// The heat that a row needs to be admitted, beyond the least.
    extra_heat: u8,
    /// Whether hits are so frequent that no row is admitted.
    is_frozen: bool,
    window: u64,
    reads: u32,
    hits: u32,
    evictions: u32,
    epoch: u16,
    epoch_reads: u64,
    /// The window in which the last batch of copies started.
    batch_window: u64,
}

impl Policy {
    pub fn window(&self) -> u64 {
        self.window
    }

    pub fn heat(&self, mark: CacheMark) -> u8 {
        mark.heat.checked_shr(self.epoch.wrapping_sub(mark.epoch).into()).unwrap_or(0)
    }

    /// Counts a read of a row, and returns its new mark.
    pub fn read(&mut self, mark: CacheMark) -> CacheMark {
        self.reads += 1;
        self.hits += u32::from(mark.state == CacheState::Cached);
        CacheMark { heat: self.heat(mark).saturating_add(1), epoch: self.epoch, ..mark }
    }

    pub fn wants(&self, mark: CacheMark) -> bool {
        mark.state == CacheState::Absent
            && !self.is_frozen
            && self.heat(mark) >= ADMISSION_HEAT_MIN + self.extra_heat
    }

    /// The margin keeps two rows of like heat from trading a slot for ever.
    pub fn displaces(&mut self, newcomer: CacheMark, cached: CacheMark) -> bool {
        let displaces = self.heat(newcomer) > self.heat(cached).saturating_add(1);
        self.evictions += u32::from(displaces);
        displaces
    }

    /// Under a load that never lets the backlog empty, a batch that is not full starts once in each window.
    pub fn is_batch_due(&self) -> bool {
        self.batch_window < self.window
    }

    pub fn start_batch(&mut self) {
        self.batch_window = self.window;
    }

    /// Closes the window if it is full: the heat needed for admission rises while evictions cost more than hits save,
    /// and otherwise falls.
    pub fn ends_window(&mut self, cached_rows: u64) -> bool {
        if self.reads < WINDOW_READS {
            return false;
        }
        let pays = self.evictions * HITS_AN_EVICTION <= self.hits;
        let extra_heat = if pays { self.extra_heat.saturating_sub(1) } else { self.extra_heat + 1 };
        self.extra_heat = extra_heat.min(ADMISSION_HEAT_MAX - ADMISSION_HEAT_MIN);
        self.is_frozen = (self.reads - self.hits) * READS_A_MISS_ENOUGH < self.reads;
        self.epoch_reads += u64::from(self.reads);
        if self.epoch_reads >= EPOCH_READS_MIN.max(EPOCH_READS_A_ROW * cached_rows) {
            (self.epoch, self.epoch_reads) = (self.epoch.wrapping_add(1), 0);
        }
        (self.window, self.reads, self.hits, self.evictions) = (self.window + 1, 0, 0, 0);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_heat(policy: &Policy, heat: u8) -> CacheMark {
        CacheMark { heat, epoch: policy.epoch, ..CacheMark::default() }
    }

    fn pass_window(policy: &mut Policy, hits: u32, evictions: u32) {
        for at in 0..WINDOW_READS {
            let state = if at < hits { CacheState::Cached } else { CacheState::Absent };
            policy.read(CacheMark { state, ..CacheMark::default() });
        }
        (0..evictions).for_each(|_| assert!(policy.displaces(with_heat(policy, 2), CacheMark::default())));
        assert!(policy.ends_window(0));
    }

    #[test]
    fn admission_follows_the_hit_rate() {
        let mut policy = Policy::default();
        let admitted = |policy: &Policy| [1, 2, 3, 200].map(|heat| policy.wants(with_heat(policy, heat)));
        assert_eq!(admitted(&policy), [false, true, true, true]);
        pass_window(&mut policy, 1000, 500);
        assert_eq!(admitted(&policy), [false, false, true, true]);
        pass_window(&mut policy, WINDOW_READS - 10, 0);
        assert_eq!(admitted(&policy), [false; 4]);
        pass_window(&mut policy, 8000, 500);
        assert_eq!(admitted(&policy), [false, true, true, true]);
    }

    #[test]
    fn heat_fades() {
        let mut policy = Policy::default();
        let mark = with_heat(&policy, 200);
        let heats = [0; 9].map(|_| {
            (0..EPOCH_READS_MIN / u64::from(WINDOW_READS)).for_each(|_| pass_window(&mut policy, 0, 0));
            policy.heat(mark)
        });
        assert_eq!(heats, [100, 50, 25, 12, 6, 3, 1, 0, 0]);
    }
}
