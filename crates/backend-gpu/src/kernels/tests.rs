//! What can be tested with no AMD card, against the real ROCm that `scripts/tools` installs.

use std::path::{Path, PathBuf};
use std::process::Command;

use truenear_device::{DeviceConfig, Result};

use super::hiprtc::compile;
use super::scanner::AMD_SCANNERS;
use super::{DYNAMIC_SHARED_BYTES_MAX, WITH_DYNAMIC_SHARED, tensile};
use crate::Gpu;
use crate::driver::api::Vendor;
use crate::driver::rocm::Rocm;

const SHARED_BYTES_MAX: u32 = 64 << 10;

fn installed() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools/rocm")
}

fn rocm() -> Rocm {
    Rocm::at(&installed().join("lib")).expect("scripts/tools has installed ROCm")
}

/// What follows each use of a key in a code object's notes, which are MessagePack with one map for each kernel.
fn noted<'a>(code: &'a [u8], key: &str) -> Vec<&'a [u8]> {
    let key = [&[0xa0 + key.len() as u8], key.as_bytes()].concat();
    (0..code.len()).filter_map(|at| code[at..].strip_prefix(&key[..])).collect()
}

fn number(note: &[u8]) -> u32 {
    match *note {
        [small @ ..0x80, ..] | [0xcc, small, ..] => small.into(),
        [0xcd, high, low, ..] => u16::from_be_bytes([high, low]).into(),
        _ => u32::MAX,
    }
}

fn check_kernels(target: &str, wavefront_lanes: u32) {
    let rocm = rocm();
    let code = compile(&rocm, target).unwrap();
    let symbols = noted(&code, ".symbol");
    let names: Vec<_> = symbols
        .iter()
        .map(|note| str::from_utf8(&note[1..][..usize::from(note[0] - 0xa0)]).unwrap())
        .collect();
    let scans = AMD_SCANNERS.iter().map(|scanner| scanner.name.to_str().unwrap());
    for wanted in scans.chain(["encode", "build_masks", "rescore", "untile_strip", "strip_epilogue"]) {
        assert!(names.contains(&&*format!("{wanted}.kd")), "{wanted} is not among {names:?}");
    }
    for (at, name) in names.into_iter().enumerate() {
        let read = |key| number(noted(&code, key)[at]);
        assert_eq!(read(".wavefront_size"), wavefront_lanes, "{name}");
        assert_eq!(read(".vgpr_spill_count"), 0, "{name} spills registers");
        let is_dynamic = WITH_DYNAMIC_SHARED.contains(&name.trim_end_matches(".kd"));
        let dynamic_bytes = if is_dynamic { DYNAMIC_SHARED_BYTES_MAX } else { 0 };
        assert!(read(".group_segment_fixed_size") <= SHARED_BYTES_MAX - dynamic_bytes, "{name}");
    }
}

#[test]
#[ignore = "needs ROCm; scripts/test runs it where that is installed"]
fn kernels_compile_and_fit_on_gfx90a_with_rocm() {
    check_kernels("gfx90a:sramecc+:xnack-", 64);
}

#[test]
#[ignore = "needs ROCm; scripts/test runs it where that is installed"]
fn kernels_compile_and_fit_on_gfx942_with_rocm() {
    check_kernels("gfx942:sramecc+:xnack-", 64);
}

#[test]
#[ignore = "needs ROCm; scripts/test runs it where that is installed"]
fn kernels_compile_and_fit_on_gfx1100_with_rocm() {
    check_kernels("gfx1100", 32);
}

#[test]
#[ignore = "needs ROCm; scripts/test runs it where that is installed"]
fn kernels_compile_and_fit_on_gfx1201_with_rocm() {
    check_kernels("gfx1201", 32);
}

#[test]
#[ignore = "needs ROCm; scripts/test runs it where that is installed"]
fn a_card_newer_than_its_rocm_is_an_error_and_not_a_crash_with_rocm() {
    let rocm = rocm();
    let error = compile(&rocm, "gfx950:sramecc+:xnack-").unwrap_err();
    assert!(error.contains("cannot compile for gfx950"), "{error}");
}

#[test]
#[ignore = "needs ROCm; scripts/test runs it where that is installed"]
fn a_card_with_no_int8_product_is_rejected_with_the_compilers_reason_with_rocm() {
    let rocm = rocm();
    let error = compile(&rocm, "gfx1010:xnack-").unwrap_err();
    assert!(error.contains("for gfx1010") && error.contains("needs target feature"), "{error}");
}

/// The runtime is loaded once a process, from where the environment says, so the test runs itself again.
#[test]
#[ignore = "needs ROCm; scripts/test runs it where that is installed"]
fn the_real_runtime_with_no_card_is_rejected_with_its_reason_with_rocm() {
    const MARK: &str = "TRUENEAR_TEST_IS_CHILD";
    if std::env::var_os(MARK).is_some() {
        return println!("{}", Gpu::open(Vendor::Amd, 0, &DeviceConfig::default()).err().unwrap());
    }
    let child = Command::new(std::env::current_exe().unwrap())
        .args(["the_real_runtime_with_no_card", "--ignored", "--nocapture"])
        .envs([(MARK, "1"), ("HIP_VISIBLE_DEVICES", "-1")])
        .env("ROCM_PATH", installed())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&child.stdout);
    assert!(child.status.success(), "{child:?}");
    assert!(said.contains("device hip:0 cannot be used"), "{said}");
    assert!(said.contains("no ROCm-capable device is detected (100)"), "{said}");
}

/// Checks for gfx942 in a `lib` folder with these files. One whose name ends in `!` is empty.
fn check_tensile(files: &[&str], named: Option<&str>) -> Result<(), String> {
    let root = tempfile::tempdir().unwrap();
    let lib = root.path().join("opt/rocm/lib");
    for file in files {
        let path = lib.join(file.trim_end_matches('!'));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, if file.ends_with('!') { "" } else { "x" }).unwrap();
    }
    tensile::check(&lib, named.map(|named| lib.join(named)), "gfx942")
}

const INDEX: &str = "rocblas/library/TensileLibrary_lazy_gfx942.dat";
const CODE: &str = "rocblas/library/Kernels.so-000-gfx942-xnack-.hsaco";

#[test]
fn tensile_files_are_found_where_rocblas_looks() {
    assert_eq!(check_tensile(&[INDEX, CODE], None), Ok(()));
    let by_card =
        ["rocblas/library/gfx942/TensileLibrary_gfx942.dat", "rocblas/library/gfx942/Type_I8I_gfx942.co"];
    assert_eq!(check_tensile(&by_card, None), Ok(()));
    assert_eq!(check_tensile(&["own/TensileLibrary.dat", "own/Kernels_gfx942.co"], Some("own")), Ok(()));
}

#[test]
fn rocblas_is_not_trusted_where_it_might_abort() {
    let other_card = ["rocblas/library/TensileLibrary_lazy_gfx90a.dat", "rocblas/library/Kernels_gfx90a.co"];
    let cases: [(&[&str], _); 7] = [
        (&other_card, None),
        (&[INDEX, other_card[1]], None),
        (&[CODE], None),
        (&[&format!("{INDEX}!"), CODE], None),
        (&[INDEX, CODE], Some("elsewhere")),
        (&[INDEX, CODE, "library/stray"], None),
        (&[INDEX, CODE, "rocblas/library/gfx942/stray"], None),
    ];
    for (files, named) in cases {
        let error = check_tensile(files, named).unwrap_err();
        assert!(error.contains("no Tensile files for gfx942"), "{files:?}: {error}");
    }
    assert!(check_tensile(&["librocblas.so.4"], None).unwrap_err().contains(tensile::VARIABLE));
}
