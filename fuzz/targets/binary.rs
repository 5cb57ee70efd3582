//! The headers and rows of matrices: `.npy`, the arrays of `.npz` and safetensors, `.fvecs`, `.fbin` and their kin.

#![no_main]

mod reading;

use truenear_files::ReadOptions;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    for format in ["npy", "npz", "safetensors", "fvecs", "bvecs", "fbin", "i8bin"] {
        reading::read(file, ReadOptions { format: format.parse().ok(), ..ReadOptions::default() });
    }
});
