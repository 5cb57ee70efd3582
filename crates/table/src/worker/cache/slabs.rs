//! The cache's slots. A slab is one allocation for rows of one size, so the cache grows and shrinks a slab at a time.

use hashbrown::HashMap;
use truenear_device::{CacheSlot, slot_bytes};

use crate::queue::SegmentId;

/// Every wgpu device can bind a buffer of this size.
const SLAB_BYTES_MAX: u64 = 16 << 20;
/// A slab that has had no hit for this many windows goes to rows of another size that lack slots.
const IDLE_WINDOWS: u64 = 8;

/// A row of a split segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct SplitRow {
    pub segment: SegmentId,
    pub place: u32,
}

pub(super) struct Slab {
    row_bytes: usize,
    rows: Vec<Option<SplitRow>>,
    pub held: usize,
    /// The window of its last hit.
    hit_in: u64,
}

/// The slabs for rows of one size.
#[derive(Default)]
struct Class {
    slabs: Vec<u16>,
    free: Vec<CacheSlot>,
    bytes: u64,
    /// Whether a row has found no free slot in this window.
    lacks_slots: bool,
}

pub(super) struct Slabs {
    slab_bytes: u64,
    slabs: HashMap<u16, Slab>,
    classes: HashMap<usize, Class>,
    rows: u64,
    random: u64,
}

impl Slabs {
    pub fn new(budget_bytes: u64) -> Self {
        let slab_bytes = (budget_bytes / 128).min(SLAB_BYTES_MAX);
        Self { slab_bytes, slabs: HashMap::new(), classes: HashMap::new(), rows: 0, random: 1 }
    }

    pub fn bytes(&self) -> u64 {
        self.classes.values().map(|class| class.bytes).sum()
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The number and the slots of a new slab, if these rows need one and the cache may take `room` in all.
    pub fn next_to_open(&self, row_bytes: usize, room: u64) -> Option<(u16, u32)> {
        if self.classes.get(&row_bytes).is_some_and(|class| !class.free.is_empty()) {
            return None;
        }
        let (usual, size) = (self.slab_bytes.min(room), slot_bytes(row_bytes) as u64);
        let bytes = room.checked_sub(self.bytes())?.min(usual);
        let slots =
            Some((bytes / size).min(1 << 16) as u32).filter(|&slots| slots > 0 && bytes >= usual / 8)?;
        Some(((0..=u16::MAX).find(|number| !self.slabs.contains_key(number))?, slots))
    }

    pub fn open(&mut self, number: u16, row_bytes: usize, slots: u32, window: u64) {
        let class = self.classes.entry(row_bytes).or_default();
        class.slabs.push(number);
        class.free.extend((0..slots).map(|index| CacheSlot { slab: number, index: index as u16 }));
        class.bytes += u64::from(slots) * slot_bytes(row_bytes) as u64;
        self.slabs
            .insert(number, Slab { row_bytes, rows: vec![None; slots as usize], held: 0, hit_in: window });
    }

    /// Returns the rows that it held.
    pub fn close(&mut self, number: u16) -> Vec<SplitRow> {
        let Some(slab) = self.slabs.remove(&number) else { return Vec::new() };
        let class = self.classes.entry(slab.row_bytes).or_default();
        class.slabs.retain(|&other| other != number);
        class.free.retain(|slot| slot.slab != number);
        class.bytes -= (slab.rows.len() * slot_bytes(slab.row_bytes)) as u64;
        self.classes.retain(|_, class| !class.slabs.is_empty());
        self.rows -= slab.held as u64;
        slab.rows.into_iter().flatten().collect()
    }

    pub fn take_free(&mut self, row_bytes: usize) -> Option<CacheSlot> {
        let class = self.classes.entry(row_bytes).or_default();
        class.lacks_slots |= class.free.is_empty();
        class.free.pop()
    }

    pub fn assign(&mut self, slot: CacheSlot, split_row: SplitRow) {
        let slab = self.slab(slot);
        if slab.rows[usize::from(slot.index)].replace(split_row).is_none() {
            slab.held += 1;
            self.rows += 1;
        }
    }

    pub fn vacate(&mut self, slot: CacheSlot) {
        let slab = self.slab(slot);
        slab.rows[usize::from(slot.index)] = None;
        slab.held -= 1;
        let row_bytes = slab.row_bytes;
        self.classes.entry(row_bytes).or_default().free.push(slot);
        self.rows -= 1;
    }

    pub fn hit(&mut self, slot: CacheSlot, window: u64) {
        self.slab(slot).hit_in = window;
    }

    /// A random row of this size.
    pub fn draw(&mut self, row_bytes: usize) -> Option<SplitRow> {
        self.random = self.random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        let numbers = &self.classes.get(&row_bytes)?.slabs;
        let rows = &self.slabs[&numbers[((self.random >> 48) as usize).checked_rem(numbers.len())?]].rows;
        rows[(self.random >> 24) as usize % rows.len()]
    }

    /// Of the slabs accepted, the last opened of those that have gone longest without a hit.
    pub fn coldest(&self, accepts: impl Fn(&Slab) -> bool) -> Option<u16> {
        let accepted = self.slabs.iter().filter(|(_, slab)| accepts(slab));
        accepted.min_by_key(|&(&number, slab)| (slab.hit_in, !number)).map(|(&number, _)| number)
    }

    /// At the end of a window, a slab to close for rows that lack slots: an idle one, or one of a class that holds
    /// several times what theirs does.
    pub fn slab_to_free(&mut self, window: u64) -> Option<u16> {
        let short = self.classes.iter().filter(|(_, class)| class.lacks_slots);
        let (&row_bytes, bytes) =
            short.map(|(size, class)| (size, class.bytes)).min_by_key(|&(_, bytes)| bytes)?;
        self.classes.values_mut().for_each(|class| class.lacks_slots = false);
        let is_oversized = |class: &Class| class.slabs.len() > 1 && class.bytes > 4 * bytes;
        self.coldest(|slab| {
            slab.row_bytes != row_bytes
                && (slab.hit_in + IDLE_WINDOWS < window || is_oversized(&self.classes[&slab.row_bytes]))
        })
    }

    fn slab(&mut self, slot: CacheSlot) -> &mut Slab {
        self.slabs.get_mut(&slot.slab).expect("a slot in use is on an open slab")
    }
}
