//! NEON, with and without the dot-product extension.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use truenear_device::Instructions;

use super::{Multiplier, Quad, Tiled};

pub(super) fn has(instructions: Instructions) -> bool {
    match instructions {
        Instructions::Neon => is_aarch64_feature_detected!("neon"),
        Instructions::NeonDotprod => is_aarch64_feature_detected!("dotprod"),
        _ => false,
    }
}

#[target_feature(enable = "neon")]
pub(super) fn run_neon(mut work: impl Tiled) {
    // SAFETY: this function has the instructions.
    unsafe {
        let first = work.tiles::<Neon, 8, 2>(0);
        work.tiles::<Neon, 8, 1>(first);
    }
}

#[target_feature(enable = "neon,dotprod")]
pub(super) fn run_dotprod(mut work: impl Tiled) {
    // SAFETY: this function has the instructions.
    unsafe {
        let first = work.tiles::<Dotprod, 8, 2>(0);
        work.tiles::<Dotprod, 8, 1>(first);
    }
}

struct Neon;

impl Multiplier for Neon {
    type Vector = int32x4_t;

    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn splat(quad: Quad) -> int32x4_t {
        vdupq_n_s32(quad)
    }

    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn add(a: int32x4_t, b: int32x4_t) -> int32x4_t {
        vaddq_s32(a, b)
    }

    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn add_products(sums: int32x4_t, rows: int32x4_t, query: int32x4_t) -> int32x4_t {
        let (rows, query) = (vreinterpretq_s8_s32(rows), vreinterpretq_s8_s32(query));
        // A pair of products is at most 2 × 127², which fits 16 bits.
        let pairs = vpaddq_s16(vmull_s8(vget_low_s8(rows), vget_low_s8(query)), vmull_high_s8(rows, query));
        vpadalq_s16(sums, pairs)
    }
}

struct Dotprod;

impl Multiplier for Dotprod {
    type Vector = int32x4_t;

    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn splat(quad: Quad) -> int32x4_t {
        vdupq_n_s32(quad)
    }

    #[inline]
    #[target_feature(enable = "neon")]
    unsafe fn add(a: int32x4_t, b: int32x4_t) -> int32x4_t {
        vaddq_s32(a, b)
    }

    /// Stable Rust has no intrinsic for this instruction.
    #[inline]
    #[target_feature(enable = "neon,dotprod")]
    unsafe fn add_products(mut sums: int32x4_t, rows: int32x4_t, query: int32x4_t) -> int32x4_t {
        // SAFETY: this function has the instruction, which touches only these registers.
        unsafe {
            asm!(
                "sdot {sums:v}.4s, {rows:v}.16b, {query:v}.16b",
                sums = inout(vreg) sums,
                rows = in(vreg) rows,
                query = in(vreg) query,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }
}
