//! Loads the kernels of `kernels/`: embedded PTX for an NVIDIA card, and source that hiprtc compiles for an AMD card.

mod hiprtc;
pub(crate) mod params;
pub(crate) mod rocblas;
pub(crate) mod scanner;
mod tensile;
#[cfg(test)]
mod tests;

use std::ffi::{CStr, CString};
use std::rc::Rc;

use truenear_device::{BatchSize, Result, ScanKernel, Tuning, code_bytes};

use self::hiprtc::compile;
use self::scanner::{AMD_SCANNERS, SCANNERS, Scanner};
use crate::driver::card::{Model, architecture};
use crate::driver::rocm::Rocm;
use crate::driver::{Context, Function, Module};

/// Compute capabilities, and PTX that the driver compiles for any card at least that new.
const IMAGES: [(u32, &str); 2] = [
    (80, include_str!("../../../../kernels/ptx/compute_80.ptx")),
    (75, include_str!("../../../../kernels/ptx/compute_75.ptx")),
];

/// This PTX loads on capability 9.0 alone.
const HOPPER_IMAGE: &str = include_str!("../../../../kernels/ptx/compute_90a.ptx");

/// The most dynamic shared memory that these kernels ask for, within the 64 KiB of the oldest card.
pub(crate) const DYNAMIC_SHARED_BYTES_MAX: u32 = 56 << 10;
const WITH_DYNAMIC_SHARED: [&str; 3] = ["build_masks", "build_sparse_masks", "scan_cells"];

macro_rules! functions {
    ($($name:ident),* $(,)?) => {
        /// The kernels that every card has, by their names in `kernels/`.
        pub struct Functions {
            $(pub $name: Function,)*
        }

        impl Functions {
            fn find(module: &Module) -> Result<Self> {
                let find = |name: &str| {
                    let shared_bytes_max = if WITH_DYNAMIC_SHARED.contains(&name) { DYNAMIC_SHARED_BYTES_MAX } else { 0 };
                    module.function(&CString::new(name).expect("a name is text"), shared_bytes_max)
                };
                Ok(Self { $($name: find(stringify!($name))?,)* })
            }
        }
    };
}

#[rustfmt::skip]
functions!(
    encode, repack, pool, bound_listed, report_rescored, copy_to_cache, set_cache_pointers,
    build_masks, exclude_rows, prepare, sample_dp4a_1, estimate_threshold, tighten_threshold, thin_survivors, rescore_all, rescore, fall_back,
    sort_runs, merge_runs, write_hits, prepare_ranged, scan_ranges, finish_ranged,
    project_rows, project_queries_1, project_queries_8, scan_narrow_1, scan_narrow_4, raise_threshold, test_candidates,
    encode_centroids, assign_rows, encode_centred, rank_cells, pick_seeds, finish_seeds, scan_cells,
    build_sparse_masks, prepare_vectors, scan_points, scan_points_128, choose_points, list_points, score_points, finish_points,
);

pub(crate) struct Kernels {
    /// What they were built for.
    pub features: Vec<String>,
    functions: Functions,
    scans: Vec<(Scanner, Function)>,
    module: Module,
    _hopper: Option<Module>,
}

impl std::ops::Deref for Kernels {
    type Target = Functions;

    fn deref(&self) -> &Functions {
        &self.functions
    }
}

impl Kernels {
    pub fn load(context: &Rc<Context>, model: &Model, tuning: &Tuning) -> Result<Self> {
        tracing::info!(device = %context.id, "loading the kernels; a first start waits here while they are compiled");
        match model {
            Model::Nvidia { capability } => Self::load_ptx(context, *capability, tuning),
            Model::Amd { rocm, target, wavefront_lanes } => {
                Self::compile(context, rocm, target, *wavefront_lanes, tuning)
            }
        }
    }

    fn load_ptx(context: &Rc<Context>, card_capability: u32, tuning: &Tuning) -> Result<Self> {
        let mut usable = IMAGES.iter().filter(|&&(capability, _)| capability <= card_capability);
        let &(capability, ptx) = if tuning.oldest_kernels { usable.next_back() } else { usable.next() }
            .ok_or_else(|| {
                let (major, minor) = (card_capability / 10, card_capability % 10);
                context.unusable(format!(
                    "its compute capability is {major}.{minor}, and 7.5 (Turing) is the least"
                ))
            })?;
        // SAFETY: the text is terminated.
        let load = |ptx: &str| unsafe {
            Module::load(context, CString::new(ptx).expect("PTX is text").as_bytes_with_nul())
        };
        let module = load(ptx)?;
        let hopper =
            (card_capability == 90 && !tuning.oldest_kernels).then(|| load(HOPPER_IMAGE)).transpose()?;
        if tuning.scan == Some(ScanKernel::Wgmma) && hopper.is_none() {
            return Err(context.unusable("only Hopper has wgmma"));
        }
        if tuning.scan == Some(ScanKernel::Rocblas) {
            return Err(context.unusable("only AMD cards have rocBLAS"));
        }
        let features = vec![format!("sm_{card_capability}"), format!("compute_{capability}")];
        Self::bind(module, hopper, &SCANNERS, tuning.scan, features)
    }

    fn compile(
        context: &Rc<Context>,
        rocm: &Rocm,
        target: &str,
        wavefront_lanes: u32,
        tuning: &Tuning,
    ) -> Result<Self> {
        if matches!(tuning.scan, Some(ScanKernel::Mma | ScanKernel::Wgmma)) {
            return Err(context.unusable("only NVIDIA cards have mma and wgmma"));
        }
        if !matches!(wavefront_lanes, 32 | 64) {
            return Err(
                context.unusable(format!("its wavefronts have {wavefront_lanes} lanes, not 32 or 64"))
            );
        }
        let code = compile(rocm, target).map_err(|why| context.unusable(why))?;
        // SAFETY: the code is as hiprtc gave it.
        let module = unsafe { Module::load(context, &code) }?;
        let features = vec![
            architecture(target).into(),
            format!("wave{wavefront_lanes}"),
            format!("rocm{}", rocm.major),
        ];
        Self::bind(module, None, &AMD_SCANNERS, None, features)
    }

    fn bind(
        module: Module,
        hopper: Option<Module>,
        scanners: &[Scanner],
        only: Option<ScanKernel>,
        features: Vec<String>,
    ) -> Result<Self> {
        let is_wanted = |scanner: &&Scanner| only.is_none_or(|kind| kind == scanner.kind);
        let scan = |scanner: &Scanner| {
            let module = if scanner.kind == ScanKernel::Wgmma { hopper.as_ref()? } else { &module };
            Some(module.function(scanner.name, scanner.shared_bytes_max).map(|function| (*scanner, function)))
        };
        let scans = scanners.iter().filter(is_wanted).filter_map(scan).collect::<Result<_>>()?;
        let functions = Functions::find(&module)?;
        Ok(Self { features, functions, scans, module, _hopper: hopper })
    }

    /// A kernel that only some cards have.
    pub fn find(&self, name: &CStr) -> Result<Function> {
        self.module.function(name, 0)
    }

    /// The narrowest scanner that takes all the queries at once, or else the widest.
    pub fn scanner_for(&self, queries: usize, code_bytes: u32) -> &(Scanner, Function) {
        let widest = self.scans.last().map_or(0, |(scanner, _)| scanner.query_tile as usize);
        let enough = |(scanner, _): &&(Scanner, Function)| {
            scanner.query_tile as usize >= queries.min(widest) && code_bytes <= scanner.code_bytes_max
        };
        self.scans.iter().find(enough).expect("each kind has a scanner")
    }

    pub fn scanner_of(&self, size: &BatchSize) -> &Scanner {
        &self.scanner_for(size.queries, code_bytes(&size.field) as u32).0
    }

    pub fn scan_names(&self) -> impl Iterator<Item = String> {
        let kinds = [(ScanKernel::Dp4a, "dp4a"), (ScanKernel::Mma, "mma"), (ScanKernel::Wgmma, "wgmma")];
        let is_loaded = |kind| self.scans.iter().any(|(scanner, _)| scanner.kind == kind);
        kinds.into_iter().filter(move |&(kind, _)| is_loaded(kind)).map(|(_, name)| name.to_owned())
    }
}
