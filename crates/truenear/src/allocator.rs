//! mimalloc, since the system allocator hands large buffers back at once, and a search then pays to fault them in again.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator { returned_bytes_min: AtomicUsize::new(usize::MAX) };

struct Allocator {
    returned_bytes_min: AtomicUsize,
}

/// Otherwise a freed block stays resident for a second, in which an import reads many more huge Parquet pages or Arrow
/// batches. Returning smaller blocks too would cost an ordinary import half as much processor time again.
pub fn return_huge_blocks_at_once() {
    ALLOCATOR.returned_bytes_min.store(48 << 20, Relaxed);
}

// SAFETY: each call goes to mimalloc as it came, and a collection touches only memory that is free.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { MiMalloc.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { MiMalloc.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { MiMalloc.realloc(block, layout, bytes) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { MiMalloc.dealloc(block, layout) };
        if layout.size() >= self.returned_bytes_min.load(Relaxed) {
            // SAFETY: any thread may ask for a collection, outside mimalloc's own calls.
            unsafe { libmimalloc_sys::mi_collect(true) }
        }
    }
}
