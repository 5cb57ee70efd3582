//! AVX2, AVX-VNNI and AVX-512 VNNI.

use std::arch::x86_64::*;

use truenear_device::Instructions;

use super::{Multiplier, Products, Quad, Step, tiles};

pub(super) fn has(instructions: Instructions) -> bool {
    let has_avx2 = is_x86_feature_detected!("avx2");
    match instructions {
        Instructions::Avx2 => has_avx2,
        Instructions::AvxVnni => has_avx2 && is_x86_feature_detected!("avxvnni"),
        Instructions::Avx512Vnni => {
            is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512vl")
                && is_x86_feature_detected!("avx512vnni")
        }
        _ => false,
    }
}

#[target_feature(enable = "avx2")]
pub(super) fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
pub(super) fn with_avx512<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[inline(always)]
pub(super) fn prefetch(step: *const Step) {
    // SAFETY: every x86-64 processor has the instruction, which never faults.
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(step.cast());
        _mm_prefetch::<_MM_HINT_T1>(step.cast::<i8>().wrapping_add(64));
    }
}

#[target_feature(enable = "avx2")]
pub(super) fn products_avx2(block: &[Step], queries: &[&[Quad]], out: &mut [Products]) {
    // SAFETY: this function has the instructions.
    unsafe {
        let (queries, out) = tiles::<Avx2, 4, 2>(block, queries, out);
        tiles::<Avx2, 4, 1>(block, queries, out);
    }
}

#[target_feature(enable = "avx2,avxvnni")]
pub(super) fn products_avx_vnni(block: &[Step], queries: &[&[Quad]], out: &mut [Products]) {
    // SAFETY: this function has the instructions.
    unsafe {
        let (queries, out) = tiles::<AvxVnni, 4, 2>(block, queries, out);
        tiles::<AvxVnni, 4, 1>(block, queries, out);
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
pub(super) fn products_avx512_vnni(block: &[Step], queries: &[&[Quad]], out: &mut [Products]) {
    // SAFETY: this function has the instructions.
    unsafe {
        let (queries, out) = tiles::<Avx512Vnni, 2, 8>(block, queries, out);
        let (queries, out) = tiles::<Avx512Vnni, 2, 4>(block, queries, out);
        let (queries, out) = tiles::<Avx512Vnni, 2, 2>(block, queries, out);
        tiles::<Avx512Vnni, 2, 1>(block, queries, out);
    }
}

struct Avx2;

impl Multiplier for Avx2 {
    type Vector = __m256i;

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn splat(quad: Quad) -> __m256i {
        _mm256_set1_epi32(quad)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn add_products(sums: __m256i, rows: __m256i, query: __m256i) -> __m256i {
        // The instruction wants one side unsigned, so the query's signs move to the rows. A pair of
        // products is then at most 2 × 127², which does not saturate.
        let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(query), _mm256_sign_epi8(rows, query));
        _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
    }
}

struct AvxVnni;

impl Multiplier for AvxVnni {
    type Vector = __m256i;

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn splat(quad: Quad) -> __m256i {
        _mm256_set1_epi32(quad)
    }

    #[inline]
    #[target_feature(enable = "avxvnni")]
    unsafe fn add_products(sums: __m256i, rows: __m256i, query: __m256i) -> __m256i {
        _mm256_dpbusd_avx_epi32(sums, rows, query)
    }
}

struct Avx512Vnni;

impl Multiplier for Avx512Vnni {
    type Vector = __m512i;

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn splat(quad: Quad) -> __m512i {
        _mm512_set1_epi32(quad)
    }

    #[inline]
    #[target_feature(enable = "avx512vnni")]
    unsafe fn add_products(sums: __m512i, rows: __m512i, query: __m512i) -> __m512i {
        _mm512_dpbusd_epi32(sums, rows, query)
    }
}
