//! The scan kernels: which one suits a batch, and the launch that each describes in `kernels/`.

use std::ffi::CStr;

use truenear_device::{ScanKernel, TILE_ROWS};

use super::params;
use crate::driver::Launch;

/// Bytes of each code that a tensor-core kernel takes at a time.
const MMA_PANEL_WIDTH: u32 = 64;
const WGMMA_PANEL_WIDTH: u32 = 128;
const WGMMA_HEADER_BYTES: u32 = 31_488;
const WGMMA_STAGES_MAX: u32 = 12;
/// A shorter ring cannot cover the latency of memory.
const WGMMA_STAGES_MIN: u32 = 3;
const WGMMA_SHARED_BYTES_MAX: u32 = 227 << 10;

/// A second scan seldom has work, and a block for each tile would take long to find that out. So it has only this many for
/// each multiprocessor.
const AGAIN_BLOCKS: u32 = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ScanKind {
    Sample,
    Whole,
    /// Of the full codes, for the queries that overflowed.
    Again,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Scanner {
    pub name: &'static CStr,
    pub kind: ScanKernel,
    pub query_tile: u32,
    pub code_bytes_max: u32,
    threads: u32,
    pub shared_bytes_max: u32,
}

const fn dp4a(name: &'static CStr, query_tile: u32) -> Scanner {
    Scanner {
        name,
        kind: ScanKernel::Dp4a,
        query_tile,
        code_bytes_max: u32::MAX,
        threads: TILE_ROWS,
        shared_bytes_max: 0,
    }
}

const fn mma(name: &'static CStr, query_tile: u32, stages: u32) -> Scanner {
    let shared_bytes_max = stages * MMA_PANEL_WIDTH * (TILE_ROWS + query_tile) + 16 * TILE_ROWS;
    Scanner {
        name,
        kind: ScanKernel::Mma,
        query_tile,
        code_bytes_max: u32::MAX,
        threads: 128,
        shared_bytes_max,
    }
}

const fn wgmma(name: &'static CStr, query_tile: u32) -> Scanner {
    Scanner {
        name,
        kind: ScanKernel::Wgmma,
        query_tile,
        code_bytes_max: u32::MAX,
        threads: 384,
        shared_bytes_max: WGMMA_SHARED_BYTES_MAX,
    }
}

/// From narrow to wide, and the quicker of two equals first.
pub(crate) const SCANNERS: [Scanner; 7] = [
    dp4a(c"scan_dp4a_1", 1),
    dp4a(c"scan_dp4a_4", 4),
    mma(c"scan_mma_16", 16, 4),
    // With longer rows memory is the limit, and the closer bounds of `scan_mma_64` leave less to rescore.
    Scanner { code_bytes_max: 256, ..wgmma(c"scan_wgmma_64", 64) },
    mma(c"scan_mma_64", 64, 4),
    wgmma(c"scan_wgmma_128", 128),
    mma(c"scan_mma_128", 128, 3),
];

/// AMD's matrix cores are reached through rocBLAS, so its own kernels go wider.
pub(crate) const AMD_SCANNERS: [Scanner; 4] =
    [dp4a(c"scan_dp4a_1", 1), dp4a(c"scan_dp4a_4", 4), dp4a(c"scan_dp4a_16", 16), dp4a(c"scan_dp4a_32", 32)];

impl Scanner {
    /// The launch and the argument for one scan.
    pub fn pass(
        &self,
        search: &params::Search,
        kind: ScanKind,
        multiprocessors: u32,
    ) -> (Launch, params::Scan) {
        let is_sample = kind == ScanKind::Sample;
        let tiles = if is_sample { search.sample_tiles } else { search.table.tiles - search.first_tile };
        let query_tiles = search.queries.div_ceil(self.query_tile);
        let mut job = params::Scan { search: *search, is_sample: is_sample.into(), ..Default::default() };
        job.blocks = tiles * query_tiles;
        let mut blocks =
            job.blocks.min(if kind == ScanKind::Again { AGAIN_BLOCKS * multiprocessors } else { u32::MAX });
        if self.kind == ScanKernel::Wgmma {
            self.share_out_memory(&mut job, query_tiles);
            let teams = query_tiles.div_ceil(1 << job.shares_rows);
            blocks = (multiprocessors / teams).clamp(1, tiles.max(1)) * teams;
        }
        (Launch { blocks: [blocks, 1], threads: self.threads, shared_bytes: self.shared_bytes_max }, job)
    }

    /// Keeps as many queries in shared memory as leave room for a ring. Queries that are not kept stream with the rows.
    fn share_out_memory(&self, job: &mut params::Scan, query_tiles: u32) {
        let (free_bytes, code_bytes) =
            (WGMMA_SHARED_BYTES_MAX - WGMMA_HEADER_BYTES, job.search.table.shape.code_bytes);
        let stages_beside = |tiles: u32| {
            free_bytes.saturating_sub(tiles * self.query_tile * code_bytes) / (WGMMA_PANEL_WIDTH * TILE_ROWS)
        };
        // One warpgroup multiplies a whole tile before the other starts on it, so shared rows must all fit in the ring.
        let shares_rows = query_tiles.is_multiple_of(2)
            && stages_beside(2) >= WGMMA_STAGES_MIN.max(code_bytes.div_ceil(WGMMA_PANEL_WIDTH));
        let stages = stages_beside(1 + u32::from(shares_rows));
        let keeps_queries = stages >= WGMMA_STAGES_MIN;
        // Queries that stream are read from L2 for every tile, so sharing rows pays even with an odd tile of them.
        let shares_rows = if keeps_queries { shares_rows } else { query_tiles > 1 };
        let streamed_rows = TILE_ROWS + (self.query_tile << u32::from(shares_rows));
        let stages = if keeps_queries { stages } else { free_bytes / (WGMMA_PANEL_WIDTH * streamed_rows) };
        (job.stages, job.keeps_queries, job.shares_rows) =
            (stages.min(WGMMA_STAGES_MAX), keeps_queries.into(), shares_rows.into());
    }
}
