//! Zeroed memory for rows, which takes no physical pages until it is written.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use bytemuck::{Pod, cast_slice, cast_slice_mut};

/// A slice of `T`. Aligning it by hand lets the allocator skip the zeroing.
pub(crate) struct Pages<T> {
    bytes: Vec<u8>,
    used: Range<usize>,
    item: PhantomData<T>,
}

impl<T: Pod> Pages<T> {
    /// `None` if the allocator refuses.
    pub fn zeroed(len: usize) -> Option<Self> {
        let mut bytes: Vec<u8> = bytemuck::try_zeroed_vec(len * size_of::<T>() + align_of::<T>()).ok()?;
        let start = bytes.as_ptr().addr().wrapping_neg() % align_of::<T>();
        prefer_huge_pages(&mut bytes);
        Some(Self { bytes, used: start..start + len * size_of::<T>(), item: PhantomData })
    }
}

/// A scan crosses a small page every few hundred nanoseconds, and each crossing stalls it.
#[cfg(target_os = "linux")]
fn prefer_huge_pages(bytes: &mut [u8]) {
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    let inner = bytes.get_mut(bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES..).unwrap_or_default();
    let len = inner.len() / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    if len > 0 {
        // SAFETY: the range lies inside `bytes`, and this advice changes no content. A refusal is harmless.
        unsafe { libc::madvise(inner.as_mut_ptr().cast(), len, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages(_: &mut [u8]) {}

impl<T: Pod> Deref for Pages<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        cast_slice(&self.bytes[self.used.clone()])
    }
}

impl<T: Pod> DerefMut for Pages<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        cast_slice_mut(&mut self.bytes[self.used.clone()])
    }
}
