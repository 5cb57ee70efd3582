//! Copies into memory that only the device will read.

/// A long copy goes around the processor's caches, which saves reading the target first.
pub(crate) fn copy_out_of_cache(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if to.len() >= 128 << 10 {
        return stream(to, from);
    }
    to.copy_from_slice(from);
}

/// Several runs go side by side, since one alone cannot keep enough reads in flight.
#[cfg(target_arch = "x86_64")]
fn stream(to: &mut [u8], from: &[u8]) {
    use std::arch::x86_64::{
        __m128i, _MM_HINT_T0, _mm_loadu_si128, _mm_prefetch, _mm_sfence, _mm_stream_si128,
    };
    const RUNS: usize = 4;
    const LINE_BYTES: usize = 64;
    const AHEAD_BYTES: usize = 1024;

    assert_eq!(to.len(), from.len());
    let start = to.as_ptr().align_offset(LINE_BYTES).min(to.len());
    let run_bytes = (to.len() - start) / (RUNS * LINE_BYTES) * LINE_BYTES;
    let end = start + RUNS * run_bytes;
    to[..start].copy_from_slice(&from[..start]);
    to[end..].copy_from_slice(&from[end..]);
    // SAFETY: every line lies between `start` and `end` of both slices, and is aligned in the target. A prefetch may
    // name any address. The fence orders the stores before any later use of the target.
    unsafe {
        for along in (start..start + run_bytes).step_by(LINE_BYTES) {
            for at in (0..RUNS).map(|run| along + run * run_bytes) {
                let (source, target) = (from.as_ptr().add(at), to.as_mut_ptr().add(at).cast::<__m128i>());
                _mm_prefetch::<_MM_HINT_T0>(source.wrapping_add(AHEAD_BYTES).cast());
                for part in 0..LINE_BYTES / size_of::<__m128i>() {
                    _mm_stream_si128(target.add(part), _mm_loadu_si128(source.cast::<__m128i>().add(part)));
                }
            }
        }
        _mm_sfence();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_of_any_alignment_are_whole_and_touch_nothing_else() {
        let from: Vec<u8> = (0..200_000u32).map(|at| (at % 251) as u8).collect();
        for (start, length) in [(0, 0), (3, 100), (0, 128 << 10), (5, 150_001), (63, 199_000)] {
            let mut to = vec![0xff; 200_000];
            copy_out_of_cache(&mut to[start..][..length], &from[7..][..length]);
            assert!(to[start..][..length] == from[7..][..length]);
            assert!(to[..start].iter().chain(&to[start + length..]).all(|&byte| byte == 0xff));
        }
    }
}
