//! Products of int8 codes, with the widest instructions that this processor has.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kernel {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
}

impl Kernel {
    pub fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            return Self::Avx2;
        }
        Self::Portable
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => "avx2",
        }
    }

    /// Both codes have the same length, a multiple of 64, and no value below -127.
    #[inline]
    pub fn product(self, query: &[i8], row: &[i8]) -> i32 {
        match self {
            Self::Portable => query.iter().zip(row).map(|(&q, &x)| i32::from(q) * i32::from(x)).sum(),
            // SAFETY: only `best` makes this variant, after detecting AVX2.
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => unsafe { avx2(query, row) },
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn avx2(query: &[i8], row: &[i8]) -> i32 {
    use std::arch::x86_64::*;
    let mut sums = _mm256_setzero_si256();
    for (&q, &x) in query.as_chunks::<32>().0.iter().zip(row.as_chunks::<32>().0) {
        let (q, x): (__m256i, __m256i) = (bytemuck::cast(q), bytemuck::cast(x));
        // The instruction wants one side unsigned, so the query's signs move to the row.
        let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(q), _mm256_sign_epi8(x, q));
        sums = _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    }
    bytemuck::cast::<_, [i32; 8]>(sums).iter().sum()
}
