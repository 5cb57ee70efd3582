//! The scan through rocBLAS, a strip of rows at a time. `kernels/scan/strips.cuh` has its kernels.

use std::cell::Cell;

use truenear_device::{BatchSize, Result, ScanKernel, TILE_ROWS, code_bytes};

use super::scratch::Scratch;
use crate::driver::card::{Model, architecture};
use crate::driver::{Function, Launch};
use crate::job::Executor;
use crate::kernels::params;
use crate::kernels::rocblas::{Product, Rocblas};

/// The fewest queries that repay moving a strip's codes three times and its products twice. This is an estimate from
/// AMD's published rates.
const QUERIES_MIN: usize = 128;
/// Small enough to stay in the last cache of most cards between the three steps.
const STRIP_BYTES_MAX: usize = 64 << 20;
const UNTILE_CHUNKS: u32 = 4;
const EPILOGUE_QUERIES: u32 = 16;

pub(crate) struct StripScanner {
    rocblas: Rocblas,
    untile: Function,
    epilogue: Function,
    has_failed: Cell<bool>,
}

/// Room for one strip, in the part of the workspace that a batch leaves free.
pub(crate) struct Strip<'a> {
    scanner: &'a StripScanner,
    address: u64,
    tiles: u32,
    bytes: usize,
}

impl StripScanner {
    /// `None` on a card without a working rocBLAS, which is an error only if the tuning asks for it.
    pub fn start(executor: &Executor, model: &Model) -> Result<Option<Self>> {
        let Executor { tuning, kernels, heap, stream, workspace, .. } = executor;
        let (Model::Amd { rocm, target, .. }, None | Some(ScanKernel::Rocblas)) = (model, tuning.scan) else {
            return Ok(None);
        };
        let (untile, epilogue) = (kernels.find(c"untile_strip")?, kernels.find(c"strip_epilogue")?);
        match Rocblas::open(rocm, architecture(target), heap, stream, workspace) {
            Ok(rocblas) => Ok(Some(Self { rocblas, untile, epilogue, has_failed: false.into() })),
            Err(why) if tuning.scan.is_some() => {
                Err(heap.context.unusable(format!("rocBLAS does not work: {why}")))
            }
            Err(why) => {
                tracing::warn!(device = %heap.context.id, why, "not using rocBLAS, so large batches are slower");
                Ok(None)
            }
        }
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.get()
    }

    /// `None` if our own kernels should scan this batch.
    pub fn strip_for(&self, executor: &Executor, size: &BatchSize, scratch: &Scratch) -> Option<Strip<'_>> {
        let Executor { tuning, workspace, .. } = executor;
        let is_worthwhile = size.queries >= QUERIES_MIN || tuning.scan == Some(ScanKernel::Rocblas);
        let row_bytes =
            code_bytes(&size.field) + 4 * size.queries.next_multiple_of(EPILOGUE_QUERIES as usize);
        let free_bytes = (workspace.len() - scratch.total_bytes).min(STRIP_BYTES_MAX);
        let tiles =
            ((free_bytes / row_bytes) as u32 / TILE_ROWS).min(tuning.strip_tiles_max.unwrap_or(u32::MAX));
        let address = workspace.address() + scratch.total_bytes as u64;
        let bytes = (tiles * TILE_ROWS) as usize * row_bytes;
        (is_worthwhile && tiles > 0).then_some(Strip { scanner: self, address, tiles, bytes })
    }
}

impl Strip<'_> {
    /// The bytes that it takes of the workspace.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Queues a pass over the sample or over every tile. `search` must have a query tile of one.
    pub fn scan(&self, executor: &Executor, search: &params::Search, is_sample: bool) -> Result<()> {
        let StripScanner { rocblas, untile, epilogue, has_failed } = self.scanner;
        let turns = if is_sample { search.sample_tiles } else { search.table.tiles - search.first_tile };
        let (code_bytes, groups) = (search.table.shape.code_bytes, search.queries.div_ceil(EPILOGUE_QUERIES));
        let (codes, products) = (self.address, self.address + u64::from(self.tiles * TILE_ROWS * code_bytes));
        for first_turn in (0..turns).step_by(self.tiles as usize) {
            let (turns, is_sample) = (self.tiles.min(turns - first_turn), is_sample.into());
            let job = params::StripScan {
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
                queries: groups * EPILOGUE_QUERIES,
                code_bytes,
                row_codes: codes,
                query_codes: search.codes,
                products,
            };
            let untiling = Launch::new([turns, code_bytes / 16 / UNTILE_CHUNKS], UNTILE_CHUNKS * TILE_ROWS);
            // SAFETY: `strip_for` left room for this many rows and their products, the scratch space has codes for
            // whole groups of queries, and each grid is the one that its kernel describes.
            unsafe {
                executor.stream.launch(*untile, untiling, &job)?;
                rocblas.multiply(&product).map_err(|why| {
                    has_failed.set(true);
                    executor.heap.context.unusable(format!("rocBLAS stopped: {why}"))
                })?;
                executor.stream.launch(*epilogue, Launch::new([turns, groups], TILE_ROWS), &job)?;
            }
        }
        Ok(())
    }
}
