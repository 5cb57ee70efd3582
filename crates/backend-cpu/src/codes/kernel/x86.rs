//! AVX2, AVX-VNNI and AVX-512 VNNI.

use std::arch::x86_64::*;

use bytemuck::{cast, cast_slice};

use truenear_device::Instructions;

use super::{BlockTerms, Factors, Multiplier, Products, Quad, Tiled};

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
pub(super) fn prefetch(line: *const i8) {
    // SAFETY: every x86-64 processor has the instruction, which never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(line) };
}

#[target_feature(enable = "avx2")]
pub(super) fn run_avx2(mut work: impl Tiled) {
    // SAFETY: this function has the instructions.
    unsafe {
        let first = work.tiles::<Avx2, 4, 2>(0);
        work.tiles::<Avx2, 4, 1>(first);
    }
}

#[target_feature(enable = "avx2,avxvnni")]
pub(super) fn run_avx_vnni(mut work: impl Tiled) {
    // SAFETY: this function has the instructions.
    unsafe {
        let first = work.tiles::<AvxVnni, 4, 2>(0);
        work.tiles::<AvxVnni, 4, 1>(first);
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
pub(super) fn run_avx512_vnni(mut work: impl Tiled) {
    // SAFETY: this function has the instructions.
    unsafe {
        let first = work.tiles::<Avx512Vnni, 2, 8>(0);
        let first = work.tiles::<Avx512Vnni, 2, 4>(first);
        let first = work.tiles::<Avx512Vnni, 2, 2>(first);
        work.tiles::<Avx512Vnni, 2, 1>(first);
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn reaching_avx2(factors: &Factors, products: &Products, terms: &BlockTerms, threshold: f32) -> u32 {
    let mut bits = 0;
    for part in 0..4 {
        let column = |column: &[f32]| cast::<[f32; 8], __m256>(column.as_chunks().0[part]);
        let times = |values, factor| _mm256_mul_ps(values, _mm256_set1_ps(factor));
        let products = _mm256_cvtepi32_ps(cast::<[i32; 8], _>(products.as_chunks().0[part]));
        let estimate = _mm256_add_ps(
            times(_mm256_mul_ps(products, column(&terms.scale)), factors.scale),
            times(column(&terms.bias), factors.alpha),
        );
        let margin = _mm256_add_ps(
            times(column(&terms.error_norm), factors.per_error_norm),
            times(column(&terms.code_norm), factors.per_code_norm),
        );
        let reaches = _mm256_cmp_ps::<_CMP_GE_OQ>(_mm256_add_ps(estimate, margin), _mm256_set1_ps(threshold));
        bits |= (_mm256_movemask_ps(reaches) as u32) << (8 * part);
    }
    bits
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
    unsafe fn add(a: __m256i, b: __m256i) -> __m256i {
        _mm256_add_epi32(a, b)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn add_products(sums: __m256i, rows: __m256i, query: __m256i) -> __m256i {
        // The instruction wants one side unsigned, so the query's signs move to the rows. A pair of
        // products is then at most 2 × 127², which does not saturate.
        let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(query), _mm256_sign_epi8(rows, query));
        _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn reaching(factors: &Factors, products: &Products, terms: &BlockTerms, threshold: f32) -> u32 {
        reaching_avx2(factors, products, terms, threshold)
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
    #[target_feature(enable = "avx2")]
    unsafe fn add(a: __m256i, b: __m256i) -> __m256i {
        _mm256_add_epi32(a, b)
    }

    #[inline]
    #[target_feature(enable = "avxvnni")]
    unsafe fn add_products(sums: __m256i, rows: __m256i, query: __m256i) -> __m256i {
        _mm256_dpbusd_avx_epi32(sums, rows, query)
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn reaching(factors: &Factors, products: &Products, terms: &BlockTerms, threshold: f32) -> u32 {
        reaching_avx2(factors, products, terms, threshold)
    }
}

#[inline(always)]
fn vector_512(values: [f32; 16]) -> __m512 {
    // SAFETY: they have the same size, and any bits are valid in both.
    unsafe { std::mem::transmute(values) }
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
    #[target_feature(enable = "avx512f")]
    unsafe fn add(a: __m512i, b: __m512i) -> __m512i {
        _mm512_add_epi32(a, b)
    }

    #[inline]
    #[target_feature(enable = "avx512vnni")]
    unsafe fn add_products(sums: __m512i, rows: __m512i, query: __m512i) -> __m512i {
        _mm512_dpbusd_epi32(sums, rows, query)
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn reaching(factors: &Factors, products: &Products, terms: &BlockTerms, threshold: f32) -> u32 {
        let mut bits = 0;
        for part in 0..2 {
            let column = |column: &[f32]| vector_512(column.as_chunks().0[part]);
            let add = |sum, values, factor| _mm512_fmadd_ps(values, _mm512_set1_ps(factor), sum);
            let products = _mm512_cvtepi32_ps(_mm512_castps_si512(column(cast_slice(products))));
            let mut bound = _mm512_mul_ps(column(&terms.error_norm), _mm512_set1_ps(factors.per_error_norm));
            bound = add(bound, column(&terms.code_norm), factors.per_code_norm);
            bound = add(bound, column(&terms.bias), factors.alpha);
            bound = add(bound, _mm512_mul_ps(products, column(&terms.scale)), factors.scale);
            bits |=
                u32::from(_mm512_cmp_ps_mask::<_CMP_GE_OQ>(bound, _mm512_set1_ps(threshold))) << (16 * part);
        }
        bits
    }
}
