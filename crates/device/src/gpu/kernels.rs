//! The embedded kernels.

use std::ffi::{CStr, CString};
use std::rc::Rc;

use super::driver::{Context, Function, Module};
use crate::ScanKernel;
use crate::backend::TILE_ROWS;
use crate::error::{DeviceError, Result};

/// Compute capabilities, and PTX that the driver compiles for any card at least that new.
const IMAGES: [(u32, &str); 2] = [
    (80, include_str!("../../../../kernels/ptx/compute_80.ptx")),
    (75, include_str!("../../../../kernels/ptx/compute_75.ptx")),
];

/// A scan kernel, and what `kernels/scan.cuh` fixes about it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Scanner {
    name: &'static CStr,
    kind: ScanKernel,
    pub query_tile: u32,
    pub threads: u32,
    pub shared_bytes: u32,
}

const fn dp4a(name: &'static CStr, query_tile: u32) -> Scanner {
    Scanner { name, kind: ScanKernel::Dp4a, query_tile, threads: TILE_ROWS, shared_bytes: 0 }
}

const fn tensor(name: &'static CStr, query_tile: u32, threads: u32, stages: u32) -> Scanner {
    let shared_bytes = stages * 64 * (TILE_ROWS + query_tile) + 16 * TILE_ROWS + 36 * query_tile;
    Scanner { name, kind: ScanKernel::TensorCores, query_tile, threads, shared_bytes }
}

pub(super) const SCANNERS: [Scanner; 5] = [
    dp4a(c"scan_dp4a_1", 1),
    dp4a(c"scan_dp4a_4", 4),
    tensor(c"scan_tensor_16", 16, 128, 4),
    tensor(c"scan_tensor_64", 64, 128, 4),
    tensor(c"scan_tensor_128", 128, 128, 3),
];

/// The index of the narrowest scanner that takes all the queries at once, or else of the widest.
pub(super) fn scanner_for(queries: usize, forced: Option<ScanKernel>) -> usize {
    let allowed = (0..SCANNERS.len()).filter(|&at| forced.is_none_or(|kind| kind == SCANNERS[at].kind));
    let enough = allowed.clone().find(|&at| SCANNERS[at].query_tile as usize >= queries);
    enough.or(allowed.max()).expect("each kind has a scanner")
}

/// Shared memory for the stacks of filter programs, within the 64 KiB of the oldest card.
pub(super) const STACK_BYTES_MAX: u32 = 56 << 10;

pub(super) struct Kernels {
    /// The capability that the PTX was built for.
    pub capability: u32,
    pub encode: Function,
    pub repack: Function,
    pub pool: Function,
    pub open_rows: Function,
    pub exclude_rows: Function,
    pub prepare: Function,
    pub scans: Vec<Function>,
    pub guess_cut: Function,
    pub rescore_widely: Function,
    pub prove: Function,
    pub fall_back: Function,
    pub choose: Function,
    pub sort_runs: Function,
    pub merge_runs: Function,
    pub write_hits: Function,
    _module: Module,
}

impl Kernels {
    pub fn load(context: &Rc<Context>, card_capability: u32, oldest: bool) -> Result<Self> {
        let mut usable = IMAGES.iter().filter(|&&(capability, _)| capability <= card_capability);
        let &(capability, ptx) =
            if oldest { usable.next_back() } else { usable.next() }.ok_or_else(|| {
                let (major, minor) = (card_capability / 10, card_capability % 10);
                let reason =
                    format!("its compute capability is {major}.{minor}, and 7.5 (Turing) is the least");
                DeviceError::Unusable { device: context.id, reason }
            })?;
        let module = Module::load(context, &CString::new(ptx).expect("PTX is text"))?;
        let plain = |name| module.function(name, 0);
        Ok(Self {
            capability,
            encode: plain(c"encode")?,
            repack: plain(c"repack")?,
            pool: plain(c"pool")?,
            open_rows: module.function(c"open_rows", STACK_BYTES_MAX)?,
            exclude_rows: plain(c"exclude_rows")?,
            prepare: plain(c"prepare")?,
            scans: SCANNERS
                .iter()
                .map(|scan| module.function(scan.name, scan.shared_bytes))
                .collect::<Result<_>>()?,
            guess_cut: plain(c"guess_cut")?,
            rescore_widely: plain(c"rescore_widely")?,
            prove: plain(c"prove")?,
            fall_back: plain(c"fall_back")?,
            choose: plain(c"choose")?,
            sort_runs: plain(c"sort_runs")?,
            merge_runs: plain(c"merge_runs")?,
            write_hits: plain(c"write_hits")?,
            _module: module,
        })
    }
}
