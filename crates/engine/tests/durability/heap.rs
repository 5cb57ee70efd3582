//! Counts the bytes that this test binary holds on the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

static HELD_BYTES: AtomicU64 = AtomicU64::new(0);
static TURN: RwLock<()> = RwLock::new(());

struct Counting;

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD_BYTES.fetch_add(layout.size() as u64, Relaxed);
        // SAFETY: the caller's promises about `layout` are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD_BYTES.fetch_sub(layout.size() as u64, Relaxed);
        // SAFETY: `pointer` came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Every test that does not measure the heap holds this, so that it cannot disturb one that does.
pub fn share() -> RwLockReadGuard<'static, ()> {
    TURN.read()
}

/// The heap, with no other test running.
pub struct Gauge {
    _turn: RwLockWriteGuard<'static, ()>,
}

impl Gauge {
    pub fn new() -> Self {
        Self { _turn: TURN.write() }
    }

    pub fn held_bytes(&self) -> u64 {
        HELD_BYTES.load(Relaxed)
    }
}
