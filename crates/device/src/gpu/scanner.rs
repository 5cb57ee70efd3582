//! The scan kernels: which one suits a batch, and the launch that each describes in `kernels/`.

use std::ffi::CStr;

use super::driver::Launch;
use super::params;
use crate::ScanKernel;
use crate::backend::TILE_ROWS;

/// Bytes of each code that a tensor-core kernel takes at a time.
const SLAB_WIDTH: u32 = 64;
const WGMMA_HEADER_BYTES: u32 = 8704;
const WGMMA_SHARED_BYTES_MAX: u32 = 227 << 10;

#[derive(Debug, Clone, Copy)]
pub(super) struct Scanner {
    pub name: &'static CStr,
    pub kind: ScanKernel,
    pub query_tile: u32,
    threads: u32,
    pub shared_bytes_max: u32,
}

const fn dp4a(name: &'static CStr, query_tile: u32) -> Scanner {
    Scanner { name, kind: ScanKernel::Dp4a, query_tile, threads: TILE_ROWS, shared_bytes_max: 0 }
}

const fn mma(name: &'static CStr, query_tile: u32, stages: u32) -> Scanner {
    let shared_bytes_max = stages * SLAB_WIDTH * (TILE_ROWS + query_tile) + 16 * TILE_ROWS;
    Scanner { name, kind: ScanKernel::Mma, query_tile, threads: 128, shared_bytes_max }
}

/// From narrow to wide, and the quicker of two equals first.
pub(super) const SCANNERS: [Scanner; 6] = [
    dp4a(c"scan_dp4a_1", 1),
    dp4a(c"scan_dp4a_4", 4),
    mma(c"scan_mma_16", 16, 4),
    mma(c"scan_mma_64", 64, 4),
    Scanner {
        name: c"scan_wgmma",
        kind: ScanKernel::Wgmma,
        query_tile: 128,
        threads: 384,
        shared_bytes_max: WGMMA_SHARED_BYTES_MAX,
    },
    mma(c"scan_mma_128", 128, 3),
];

/// AMD's matrix cores are reached through rocBLAS, so its own kernels go wider.
pub(super) const AMD_SCANNERS: [Scanner; 4] =
    [dp4a(c"scan_dp4a_1", 1), dp4a(c"scan_dp4a_4", 4), dp4a(c"scan_dp4a_16", 16), dp4a(c"scan_dp4a_32", 32)];

impl Scanner {
    /// The launch and the argument for a pass over `tiles` tiles.
    pub fn pass(
        &self,
        search: &params::Search,
        is_sample: bool,
        multiprocessors: u32,
    ) -> (Launch, params::Scan) {
        let tiles = if is_sample { search.sample_tiles } else { search.table.tiles };
        let query_tiles = search.queries.div_ceil(self.query_tile);
        let mut job = params::Scan { search: *search, is_sample: is_sample.into(), ..Default::default() };
        let mut blocks = tiles * query_tiles;
        if self.kind == ScanKernel::Wgmma {
            let slabs_free = (WGMMA_SHARED_BYTES_MAX - WGMMA_HEADER_BYTES) / (SLAB_WIDTH * TILE_ROWS);
            let beside_queries = slabs_free.saturating_sub(search.table.shape.code_bytes / SLAB_WIDTH) / 2;
            // Shorter rings cannot cover the latency of memory, so longer queries stream with the rows.
            let keeps_queries = beside_queries >= 4;
            job.keeps_queries = keeps_queries.into();
            job.stages = if keeps_queries { beside_queries.min(8) } else { slabs_free / 4 };
            blocks = (multiprocessors / query_tiles).clamp(1, tiles.div_ceil(2).max(1)) * query_tiles;
        }
        (Launch { blocks: [blocks, 1], threads: self.threads, shared_bytes: self.shared_bytes_max }, job)
    }
}
