//! The scan through rocBLAS, a slab of rows at a time. `kernels/scan_slab.cuh` has its kernels.

use std::cell::Cell;

use truenear_device::{BatchSize, Result, ScanKernel, TILE_ROWS, code_bytes};

use super::card::{Model, architecture};
use super::driver::{Function, Launch};
use super::hip::{Product, Rocblas};
use super::scratch::Scratch;
use super::{Gpu, params};

/// A slab's bytes move three times, and its products twice, which only so many queries repay. This is an estimate
/// from AMD's published rates.
const QUERIES_MIN: usize = 128;
/// Small enough to stay in the last cache of most cards between the three steps.
const SLAB_BYTES_MAX: usize = 64 << 20;
const UNTILE_CHUNKS: u32 = 4;
const SIFT_QUERIES: u32 = 16;

pub(super) struct SlabScanner {
    rocblas: Rocblas,
    untile: Function,
    sift: Function,
    has_failed: Cell<bool>,
}

impl SlabScanner {
    pub fn has_failed(&self) -> bool {
        self.has_failed.get()
    }
}

/// Room for one slab, in the part of the workspace that a batch leaves free.
pub(super) struct Slab<'a> {
    scanner: &'a SlabScanner,
    address: u64,
    tiles: u32,
}

impl Gpu {
    /// A card without a working rocBLAS still serves, unless the tuning asks for it.
    pub(super) fn start_rocblas(&mut self, model: &Model) -> Result<()> {
        let (Model::Amd { rocm, target, .. }, None | Some(ScanKernel::Rocblas)) = (model, self.tuning.scan)
        else {
            return Ok(());
        };
        let (untile, sift) = (self.kernels.find(c"untile_slab")?, self.kernels.find(c"sift_slab")?);
        match Rocblas::open(rocm, architecture(target), &self.heap, &self.compute, &self.workspace) {
            Ok(rocblas) => {
                self.slabs = Some(SlabScanner { rocblas, untile, sift, has_failed: false.into() });
                self.info.features.push("rocblas".into());
            }
            Err(why) if self.tuning.scan.is_some() => {
                return Err(self.heap.context.unusable(format!("rocBLAS does not work: {why}")));
            }
            Err(why) => {
                tracing::warn!(device = %self.info.id, why, "not using rocBLAS, so large batches are slower")
            }
        }
        Ok(())
    }

    /// The part of the workspace that batches must leave free.
    pub(super) fn slab_reserve_bytes(&self) -> usize {
        if self.slabs.is_some() { self.workspace_bytes / 4 } else { 0 }
    }

    /// `None` if our own kernels should scan this batch.
    pub(super) fn slab_for(&self, size: &BatchSize, scratch: &Scratch) -> Option<Slab<'_>> {
        let is_worthwhile = size.queries >= QUERIES_MIN || self.tuning.scan == Some(ScanKernel::Rocblas);
        let scanner = self.slabs.as_ref().filter(|_| is_worthwhile)?;
        let row_bytes = code_bytes(&size.field) + 4 * size.queries.next_multiple_of(SIFT_QUERIES as usize);
        let free_bytes = (self.workspace.len() - scratch.total_bytes).min(SLAB_BYTES_MAX);
        let tiles = (free_bytes / row_bytes) as u32 / TILE_ROWS;
        let tiles = tiles.min(self.tuning.slab_tiles_max.unwrap_or(tiles));
        (tiles > 0).then(|| Slab {
            scanner,
            address: self.workspace.address() + scratch.total_bytes as u64,
            tiles,
        })
    }

    /// Queues a pass over the sample or over every tile. `search` must have a query tile of one.
    pub(super) fn scan_slabs(&self, slab: &Slab, search: &params::Search, is_sample: bool) -> Result<()> {
        let SlabScanner { rocblas, untile, sift, has_failed } = slab.scanner;
        let turns = if is_sample { search.sample_tiles } else { search.table.tiles };
        let (code_bytes, groups) = (search.table.shape.code_bytes, search.queries.div_ceil(SIFT_QUERIES));
        let (codes, products) = (slab.address, slab.address + u64::from(slab.tiles * TILE_ROWS * code_bytes));
        for first_turn in (0..turns).step_by(slab.tiles as usize) {
            let (turns, is_sample) = (slab.tiles.min(turns - first_turn), is_sample.into());
            let job = params::SlabScan {
                search: *search,
                codes,
                products,
                first_turn,
                turns,
                is_sample,
                unused: 0,
            };
            let product = Product {
                rows: turns * TILE_ROWS,
                queries: groups * SIFT_QUERIES,
                code_bytes,
                row_codes: codes,
                query_codes: search.codes,
                products,
            };
            let untiling = Launch::new([turns, code_bytes / 16 / UNTILE_CHUNKS], UNTILE_CHUNKS * TILE_ROWS);
            // SAFETY: `slab_for` left room for this many rows and their products, the scratch space has codes for
            // whole groups of queries, and each grid is the one that its kernel describes.
            unsafe {
                self.compute.launch(*untile, untiling, &job)?;
                rocblas.multiply(&product).map_err(|why| {
                    has_failed.set(true);
                    self.heap.context.unusable(format!("rocBLAS stopped: {why}"))
                })?;
                self.compute.launch(*sift, Launch::new([turns, groups], TILE_ROWS), &job)?;
            }
        }
        Ok(())
    }
}
