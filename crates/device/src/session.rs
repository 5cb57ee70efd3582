//! Device input: the buffer and two events that a device shares with another process, and the layout of that buffer.

use std::ops::Range;

use truenear_core::Words;

/// The driver packs smaller allocations into blocks of this size, and a handle opens its whole block.
const BLOCK_BYTES: u64 = 2 << 20;
const ALIGNMENT_BYTES: u64 = 256;

pub type SessionId = u64;
/// What the driver gives for another process to open.
pub type IpcHandle = [u8; 64];

#[derive(Debug, Clone)]
pub struct Exported {
    pub memory: IpcHandle,
    /// The client records it once the queries and the bitmap are written.
    pub ready: IpcHandle,
    /// The device records it once the results are.
    pub done: IpcHandle,
    pub layout: SessionLayout,
}

/// Each label's integer id.
#[derive(Debug, Clone)]
pub enum IdMap {
    /// What every id exceeds its label by.
    Offset(u64),
    Wide(Words),
}

/// The part of a session's search that one batch runs.
pub struct SessionBatch<'a> {
    pub id: SessionId,
    /// Its queries, out of the search's `count`.
    pub part: Range<usize>,
    pub count: usize,
    /// The page of each query's hits that is delivered.
    pub offset: u32,
    pub k: u32,
    /// Whether the buffer has a bitmap of ids to exclude. The batch then has one mask.
    pub has_bitmap: bool,
    pub ids: &'a IdMap,
}

/// What a session has room for. The caller holds each within the limits of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SessionShape {
    pub dimension: u32,
    pub queries_max: u32,
    /// The most that `offset + k` may be.
    pub k_max: u32,
    /// The exclusion bitmap covers the ids below this. With zero there is none.
    pub exclusion_ids: u64,
}

/// Ranges of bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SessionLayout {
    /// Rows of f32.
    pub queries: Range<u64>,
    /// For a search of `n` queries: `n × k` u64 ids, as many f32 scores, `n` u32 counts and `n` u32 statuses,
    /// with no gaps, so that one copy takes them all.
    pub results: Range<u64>,
    /// One bit for each id, the lowest bit of a byte first.
    pub exclusion: Range<u64>,
    pub total_bytes: u64,
}

impl SessionShape {
    pub fn layout(&self) -> SessionLayout {
        let mut end = 0u64;
        let mut take = |bytes: u64| {
            let start = end.next_multiple_of(ALIGNMENT_BYTES);
            end = start + bytes;
            start..end
        };
        let (queries, k) = (u64::from(self.queries_max), u64::from(self.k_max));
        SessionLayout {
            queries: take(4 * queries * u64::from(self.dimension)),
            results: take(queries * (12 * k + 8)),
            exclusion: take(4 * self.exclusion_ids.div_ceil(32)),
            total_bytes: end.next_multiple_of(BLOCK_BYTES),
        }
    }
}

impl SessionLayout {
    /// Where the ids, scores, count and status of query `first` go, in a search of `queries`.
    pub fn results_of(&self, first: usize, queries: usize, k: u32) -> [u64; 4] {
        let mut start = self.results.start;
        [8 * u64::from(k), 4 * u64::from(k), 4, 4].map(|bytes| {
            let place = start + first as u64 * bytes;
            start += queries as u64 * bytes;
            place
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_do_not_overlap_and_fill_whole_blocks() {
        let layout = SessionShape { dimension: 3, queries_max: 5, k_max: 7, exclusion_ids: 33 }.layout();
        let expected =
            SessionLayout { queries: 0..60, results: 256..716, exclusion: 768..776, total_bytes: 2 << 20 };
        assert_eq!(layout, expected);
        assert_eq!(layout.results_of(0, 5, 7), [256, 536, 676, 696]);
        assert_eq!(layout.results_of(5, 5, 7), [536, 676, 696, 716]);
    }

    #[test]
    fn the_widest_bitmap_overflows_nothing() {
        let shape = SessionShape { dimension: 1, queries_max: 1, k_max: 1, exclusion_ids: u64::MAX };
        assert_eq!(shape.layout().total_bytes, (1 << 61) + BLOCK_BYTES);
    }
}
