//! One suite for every back end. Each case runs on each set-up, and those with no device are reported as ignored.
//!
//! `TRUENEAR_TEST_REQUIRE=cuda:0` makes a missing device a failure instead.

mod cell_bounds;
mod cell_policy;
mod cells;
mod cpu;
mod data;
mod exactness;
mod filters;
mod first_pass;
mod limits;
mod long_scans;
mod model;
mod multivectors;
mod pooling;
mod ranges;
mod scale;
mod tiers;
mod worker;
mod writes;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use truenear_table::{
    Backing, Device, DeviceChoice, DeviceConfig, DeviceInfo, ForcedCells, Instructions, ScanKernel, Tuning,
    WgpuTuning,
};

/// A device, and what opened it, for the cases that need one of their own.
#[derive(Clone)]
pub struct Setup {
    pub device: Device,
    pub config: DeviceConfig,
}

impl Setup {
    pub fn reopen(&self, change: impl FnOnce(&mut DeviceConfig)) -> Device {
        let mut config = self.config.clone();
        change(&mut config);
        Device::open(self.device.info().id, &config).unwrap()
    }
}

pub type Case = (&'static str, fn(&Setup));

#[macro_export]
macro_rules! cases {
    ($($case:ident),* $(,)?) => {
        pub const CASES: &[$crate::Case] = &[$((stringify!($case), $case)),*];
    };
}

fn setups() -> Vec<(&'static str, DeviceChoice, Tuning)> {
    let small = Tuning { segment_bytes: Some(64 << 10), always_scan: true, ..Tuning::default() };
    let split = Tuning { segment_bytes: Some(256 << 10), always_split: true, ..Tuning::default() };
    let forcing = |instructions| Tuning { instructions: Some(instructions), ..small.clone() };
    let (wgpu, as_a_card) =
        (DeviceChoice::Wgpu(0), WgpuTuning { hardware_shapes: true, ..WgpuTuning::default() });
    let poorest = WgpuTuning {
        without_f16: true,
        without_subgroups: true,
        binding_bytes_max: Some(16 << 20),
        dispatch_groups_max: Some(100),
        hardware_shapes: false,
    };
    let plain = Tuning { cells: Some(ForcedCells::Plain), ..small.clone() };
    let narrowed = Tuning { first_pass: Some(true), ..plain.clone() };
    let centred = Tuning { cells: Some(ForcedCells::Centred), ..small.clone() };
    let split_in = |cells| Tuning { cells: Some(cells), always_scan: true, ..split.clone() };
    let cuda = DeviceChoice::Cuda(0);
    let (hip, rocblas) = (DeviceChoice::Hip(0), Some(ScanKernel::Rocblas));
    vec![
        ("cpu", DeviceChoice::Cpu, Tuning::default()),
        ("cpu_avx512_vnni", DeviceChoice::Cpu, forcing(Instructions::Avx512Vnni)),
        ("cpu_avx_vnni", DeviceChoice::Cpu, forcing(Instructions::AvxVnni)),
        ("cpu_avx2", DeviceChoice::Cpu, forcing(Instructions::Avx2)),
        ("cpu_neon_dotprod", DeviceChoice::Cpu, forcing(Instructions::NeonDotprod)),
        ("cpu_neon", DeviceChoice::Cpu, forcing(Instructions::Neon)),
        ("cpu_portable", DeviceChoice::Cpu, forcing(Instructions::Portable)),
        ("cpu_first_pass", DeviceChoice::Cpu, Tuning { first_pass: Some(true), ..small.clone() }),
        ("cpu_cells", DeviceChoice::Cpu, plain.clone()),
        ("cpu_cells_first_pass", DeviceChoice::Cpu, narrowed.clone()),
        ("cpu_centred", DeviceChoice::Cpu, centred.clone()),
        ("hip_cells", hip, plain.clone()),
        ("hip_cells_first_pass", hip, narrowed.clone()),
        ("hip_centred", hip, centred.clone()),
        ("cuda_cells", cuda, plain.clone()),
        ("cuda_cells_first_pass", cuda, narrowed.clone()),
        ("cuda_cells_split", cuda, split_in(ForcedCells::Plain)),
        ("cuda_centred", cuda, centred.clone()),
        ("cuda_centred_split", cuda, split_in(ForcedCells::Centred)),
        ("wgpu_cells", wgpu, plain),
        ("wgpu_cells_first_pass", wgpu, narrowed),
        ("wgpu_centred", wgpu, centred),
        ("wgpu_centred_split", wgpu, split_in(ForcedCells::Centred)),
        ("wgpu_cells_split", wgpu, split_in(ForcedCells::Plain)),
        ("hip", hip, Tuning::default()),
        ("hip_dp4a", hip, Tuning { scan: Some(ScanKernel::Dp4a), ..small.clone() }),
        ("hip_rocblas", hip, Tuning { scan: rocblas, always_scan: true, ..Tuning::default() }),
        (
            "hip_rocblas_small_strips",
            hip,
            Tuning { scan: rocblas, strip_tiles_max: Some(3), ..small.clone() },
        ),
        ("hip_fallback", hip, Tuning { survivors_max: Some(0), ..small.clone() }),
        ("hip_first_pass", hip, Tuning { first_pass: Some(true), ..small.clone() }),
        ("hip_split", hip, split.clone()),
        ("cuda_split", cuda, split.clone()),
        ("cuda", cuda, Tuning::default()),
        ("cuda_dp4a", cuda, Tuning { scan: Some(ScanKernel::Dp4a), ..small.clone() }),
        ("cuda_mma", cuda, Tuning { scan: Some(ScanKernel::Mma), ..small.clone() }),
        ("cuda_wgmma", cuda, Tuning { scan: Some(ScanKernel::Wgmma), ..small.clone() }),
        ("cuda_first_pass", cuda, Tuning { first_pass: Some(true), ..small.clone() }),
        ("cuda_oldest", cuda, Tuning { oldest_kernels: true, ..small.clone() }),
        ("wgpu", wgpu, Tuning::default()),
        ("wgpu_split", wgpu, split.clone()),
        ("wgpu_split_fallback", wgpu, Tuning { survivors_max: Some(0), ..split }),
        ("wgpu_poorest", wgpu, Tuning { wgpu: poorest, ..small.clone() }),
        (
            "wgpu_fallback",
            wgpu,
            Tuning { survivors_max: Some(0), always_scan: true, wgpu: as_a_card, ..Tuning::default() },
        ),
        ("cuda_fallback", cuda, Tuning { survivors_max: Some(0), ..small }),
    ]
}

/// A software adapter runs every case as `wgpu`. The other set-ups would take it minutes, so there it runs the cases
/// that bear on what they change, unless `--include-ignored` asks for all.
fn is_slow_in_software(setup: &str, case: &str) -> bool {
    let is_in = |cases: &[Case]| cases.iter().any(|other| other.0 == case);
    let falling_back = [
        "ties_go_by_write_ordinal_wherever_rows_lie",
        "row_counts_around_tile_and_segment_edges",
        "constant_vectors",
        "duplicates_page_without_repeat_or_gap",
        "rows_sorted_either_way",
        "thresholds_are_inclusive",
        "a_filter_may_remove_all_the_best_rows",
    ];
    let staging = [
        "ties_go_by_write_ordinal_wherever_rows_lie",
        "a_short_tour_of_every_kernel",
        "row_counts_around_tile_and_segment_edges",
        "k_from_zero_to_beyond_the_count",
        "thresholds_are_inclusive",
        "extreme_magnitudes",
        "a_bad_query_harms_no_other",
        "duplicates_page_without_repeat_or_gap",
        "a_filter_may_remove_all_the_best_rows",
        "bags_of_any_length_are_summed",
        "rows_read_back_bit_for_bit",
    ];
    let thorough = [
        "the_bound_always_holds",
        "large_k_is_sorted",
        "rows_sorted_either_way",
        "a_query_that_overflows_is_scanned_again",
    ];
    let is_tour = case.starts_with("a_short_tour");
    match setup {
        "wgpu_split" if is_in(multivectors::CASES) => false,
        "wgpu_split" | "wgpu_poorest" if is_in(first_pass::CASES) => !is_tour,
        "wgpu_split" => !staging.contains(&case),
        "wgpu_cells" | "wgpu_centred" => {
            !staging.contains(&case) && !is_in(cells::CASES) && !is_in(cell_bounds::CASES)
        }
        "wgpu_cells_split" => !falling_back[..2].contains(&case) && !case.starts_with("sealing_"),
        "wgpu_cells_first_pass" => !cells::CASES[..2].iter().any(|own| own.0 == case) && !is_tour,
        "wgpu_centred_split" => !falling_back[..2].contains(&case) && !case.starts_with("tight_clusters"),
        "wgpu_split_fallback" => !falling_back[..4].contains(&case),
        "wgpu_poorest" => [worker::CASES, writes::CASES].into_iter().any(is_in) || thorough.contains(&case),
        "wgpu_fallback" => !falling_back.contains(&case),
        _ => false,
    }
}

/// Whether a case tests something that this device does not have.
fn does_not_apply(device: &DeviceInfo, case: &str) -> bool {
    case == "default_budgets_fit_the_memory_shared_with_the_host" && device.memory_backing != Backing::Host
}

fn main() -> ExitCode {
    let arguments = Arguments::from_args();
    let required = std::env::var("TRUENEAR_TEST_REQUIRE").ok();
    let mut trials = Vec::new();
    for (name, choice, tuning) in setups() {
        // A filter such as `hip::` names one set-up, and then the others need not be opened.
        if arguments
            .filter
            .as_ref()
            .and_then(|filter| filter.split_once("::"))
            .is_some_and(|(end, _)| !name.ends_with(end))
        {
            continue;
        }
        let forces_instructions = tuning.instructions.is_some();
        let config = DeviceConfig { memory_bytes: Some(2 << 30), tuning, ..DeviceConfig::default() };
        let setup = Device::open(choice, &config).map(|device| Setup { device, config });
        if let Err(error) = &setup {
            let is_needed = choice == DeviceChoice::Cpu || required == Some(choice.to_string());
            let is_lacking = forces_instructions && error.to_string().contains("it lacks");
            assert!(!is_needed || is_lacking, "{error}");
            assert!(!name.starts_with("wgpu") || std::env::var_os("CI").is_none(), "{error}");
            eprintln!("SKIPPED {name}: {error}");
        }
        let everywhere = [exactness::CASES, filters::CASES, pooling::CASES, writes::CASES, worker::CASES];
        let sealed = if name.contains("cells") || name.contains("centred") { cells::CASES } else { &[] };
        let has_ranges = [
            "cpu",
            "cuda",
            "hip",
            "cuda_dp4a",
            "hip_dp4a",
            "cuda_split",
            "cpu_cells",
            "cpu_centred",
            "cuda_centred",
        ];
        // wgpu reads no ranges, so it only has to give the same answers.
        let ranged = match name {
            "wgpu" => &ranges::CASES[1..3],
            _ if has_ranges.contains(&name) => ranges::CASES,
            _ => &[],
        };
        // Multivectors have no cells, first pass or fallback, and one scan kernel on each card.
        let is_plain = !["cells", "centred", "first_pass", "fallback", "rocblas", "wgmma", "cuda_dp4a"]
            .iter()
            .any(|forced| name.contains(forced));
        let multi = if is_plain { multivectors::CASES } else { &[] };
        let bounded = if sealed.is_empty() { &[] } else { cell_bounds::CASES };
        let large = if matches!(name, "cuda" | "hip" | "hip_rocblas") { scale::CASES } else { &[] };
        let unforced = if matches!(name, "cpu" | "cuda") { cell_policy::CASES } else { &[] };
        let own = if name == "cpu" { cpu::CASES } else { &[] };
        let split = if name.starts_with("wgpu") && !name.contains("split") { limits::CASES } else { &[] };
        let tiered = if matches!(name, "cuda" | "hip" | "wgpu") { tiers::CASES } else { &[] };
        let long =
            if matches!(name, "cuda_mma" | "cuda_wgmma" | "cuda_oldest") { long_scans::CASES } else { &[] };
        let narrow =
            if name.ends_with("fallback") || name.contains("centred") { &[] } else { first_pass::CASES };
        for &(case, run) in everywhere
            .into_iter()
            .flatten()
            .chain(sealed)
            .chain(bounded)
            .chain(ranged)
            .chain(multi)
            .chain(unforced)
            .chain(tiered)
            .chain(own)
            .chain(large)
            .chain(split)
            .chain(long)
            .chain(narrow)
        {
            let is_too_large = |setup: &Setup| {
                large.iter().any(|large| large.0 == case)
                    && setup.device.info().memory_total_bytes < scale::BYTES
            };
            let is_too_slow =
                |setup: &Setup| setup.device.info().is_software() && is_slow_in_software(name, case);
            let is_skipped = setup.as_ref().ok().is_none_or(|setup| {
                does_not_apply(setup.device.info(), case) || is_too_large(setup) || is_too_slow(setup)
            });
            let setup = setup.clone();
            let trial = Trial::test(format!("{name}::{case}"), move || Ok(setup.map(|setup| run(&setup))?));
            trials.push(trial.with_ignored_flag(is_skipped));
        }
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}
