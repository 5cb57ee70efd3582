//! Settings, and the sizes that follow from them.

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoreConfig {
    /// The most that the data directory may hold, the reserve included.
    pub disk_bytes_max: Option<u64>,
    /// The size at which a chunk is closed: from 1 KiB to 1 GiB, and at most an eighth of the budget.
    pub chunk_bytes: u64,
    /// How many data files stay open between uses. As many again may stay open for readers after an erasure.
    pub open_files_max: usize,
}

impl Default for StoreConfig {
    fn default() -> Self {
        Self { disk_bytes_max: None, chunk_bytes: 64 << 20, open_files_max: 256 }
    }
}

/// The size at which a record is closed, whatever the size of a chunk.
pub(crate) const RECORD_TARGET_BYTES: u64 = 2 << 20;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Sizes {
    pub chunk_bytes: u64,
    pub record_bytes: u64,
    /// The part of the reserve that only compaction and drops may use: one rewritten chunk and a manifest.
    pub reserve_floor_bytes: u64,
    pub reserve_bytes: u64,
    /// Less garbage than this is worth a compaction only when space is short.
    pub garbage_bytes_min: u64,
}

impl Sizes {
    pub fn of(config: &StoreConfig) -> Self {
        const SMALL_FILES_BYTES: u64 = 16 << 10;
        let budget_share = config.disk_bytes_max.map_or(u64::MAX, |bytes| bytes / 8);
        let chunk_bytes = config.chunk_bytes.min(budget_share).clamp(1 << 10, 1 << 30);
        let reserve_floor_bytes = chunk_bytes + chunk_bytes / 8 + SMALL_FILES_BYTES;
        Self {
            chunk_bytes,
            record_bytes: (chunk_bytes / 16).min(RECORD_TARGET_BYTES),
            reserve_floor_bytes,
            reserve_bytes: reserve_floor_bytes + chunk_bytes / 2 + SMALL_FILES_BYTES,
            garbage_bytes_min: chunk_bytes / 256,
        }
    }
}
