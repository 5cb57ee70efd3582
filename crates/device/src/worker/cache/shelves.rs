//! The cache's slots. A shelf is one allocation for rows of one size, so the cache grows and shrinks a shelf at a time.

use hashbrown::HashMap;

use crate::backend::slot_bytes;
use crate::table::SegmentId;
use crate::tiers::Slot;

/// The least that a wgpu device binds.
const SHELF_BYTES_MAX: u64 = 16 << 20;
/// A shelf that has had no hit for this many windows goes to rows of another size that lack slots.
const IDLE_WINDOWS: u64 = 8;

/// A row of a split segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Owner {
    pub segment: SegmentId,
    pub place: u32,
}

pub(super) struct Shelf {
    row_bytes: usize,
    owners: Vec<Option<Owner>>,
    pub held: usize,
    /// The window of its last hit.
    hit_in: u64,
}

/// The shelves for rows of one size.
#[derive(Default)]
struct Class {
    shelves: Vec<u16>,
    free: Vec<Slot>,
    bytes: u64,
    /// Whether a row has found no free slot in this window.
    is_short: bool,
}

pub(super) struct Shelves {
    shelf_bytes: u64,
    shelves: HashMap<u16, Shelf>,
    classes: HashMap<usize, Class>,
    rows: u64,
    random: u64,
}

impl Shelves {
    pub fn new(budget_bytes: u64) -> Self {
        let shelf_bytes = (budget_bytes / 128).min(SHELF_BYTES_MAX);
        Self { shelf_bytes, shelves: HashMap::new(), classes: HashMap::new(), rows: 0, random: 1 }
    }

    pub fn bytes(&self) -> u64 {
        self.classes.values().map(|class| class.bytes).sum()
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The number and the slots of a new shelf, if these rows need one and the cache may take `room` in all.
    pub fn next_to_open(&self, row_bytes: usize, room: u64) -> Option<(u16, u32)> {
        if self.classes.get(&row_bytes).is_some_and(|class| !class.free.is_empty()) {
            return None;
        }
        let (usual, size) = (self.shelf_bytes.min(room), slot_bytes(row_bytes) as u64);
        let bytes = room.checked_sub(self.bytes())?.min(usual);
        let slots =
            Some((bytes / size).min(1 << 16) as u32).filter(|&slots| slots > 0 && bytes >= usual / 8)?;
        Some(((0..=u16::MAX).find(|number| !self.shelves.contains_key(number))?, slots))
    }

    pub fn open(&mut self, number: u16, row_bytes: usize, slots: u32, window: u64) {
        let class = self.classes.entry(row_bytes).or_default();
        class.shelves.push(number);
        class.free.extend((0..slots).map(|index| Slot { shelf: number, index: index as u16 }));
        class.bytes += u64::from(slots) * slot_bytes(row_bytes) as u64;
        self.shelves
            .insert(number, Shelf { row_bytes, owners: vec![None; slots as usize], held: 0, hit_in: window });
    }

    /// Returns the rows that it held.
    pub fn close(&mut self, number: u16) -> Vec<Owner> {
        let Some(shelf) = self.shelves.remove(&number) else { return Vec::new() };
        let class = self.classes.entry(shelf.row_bytes).or_default();
        class.shelves.retain(|&other| other != number);
        class.free.retain(|slot| slot.shelf != number);
        class.bytes -= (shelf.owners.len() * slot_bytes(shelf.row_bytes)) as u64;
        self.classes.retain(|_, class| !class.shelves.is_empty());
        self.rows -= shelf.held as u64;
        shelf.owners.into_iter().flatten().collect()
    }

    pub fn take_free(&mut self, row_bytes: usize) -> Option<Slot> {
        let class = self.classes.entry(row_bytes).or_default();
        class.is_short |= class.free.is_empty();
        class.free.pop()
    }

    pub fn assign(&mut self, slot: Slot, owner: Owner) {
        let shelf = self.shelf(slot);
        if shelf.owners[usize::from(slot.index)].replace(owner).is_none() {
            shelf.held += 1;
            self.rows += 1;
        }
    }

    pub fn vacate(&mut self, slot: Slot) {
        let shelf = self.shelf(slot);
        shelf.owners[usize::from(slot.index)] = None;
        shelf.held -= 1;
        let row_bytes = shelf.row_bytes;
        self.classes.entry(row_bytes).or_default().free.push(slot);
        self.rows -= 1;
    }

    pub fn hit(&mut self, slot: Slot, window: u64) {
        self.shelf(slot).hit_in = window;
    }

    /// A random row of this size.
    pub fn draw(&mut self, row_bytes: usize) -> Option<Owner> {
        self.random = self.random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        let numbers = &self.classes.get(&row_bytes)?.shelves;
        let owners =
            &self.shelves[&numbers[((self.random >> 48) as usize).checked_rem(numbers.len())?]].owners;
        owners[(self.random >> 24) as usize % owners.len()]
    }

    /// Of the shelves accepted, the last opened of those that have gone longest without a hit.
    pub fn coldest(&self, accepts: impl Fn(&Shelf) -> bool) -> Option<u16> {
        let accepted = self.shelves.iter().filter(|(_, shelf)| accepts(shelf));
        accepted.min_by_key(|&(&number, shelf)| (shelf.hit_in, !number)).map(|(&number, _)| number)
    }

    /// At the end of a window, a shelf to close for rows that lack slots: an idle one, or one of a class that holds
    /// several times what theirs does.
    pub fn owed(&mut self, window: u64) -> Option<u16> {
        let short = self.classes.iter().filter(|(_, class)| class.is_short);
        let (&row_bytes, bytes) =
            short.map(|(size, class)| (size, class.bytes)).min_by_key(|&(_, bytes)| bytes)?;
        self.classes.values_mut().for_each(|class| class.is_short = false);
        let is_rich = |class: &Class| class.shelves.len() > 1 && class.bytes > 4 * bytes;
        self.coldest(|shelf| {
            shelf.row_bytes != row_bytes
                && (shelf.hit_in + IDLE_WINDOWS < window || is_rich(&self.classes[&shelf.row_bytes]))
        })
    }

    fn shelf(&mut self, slot: Slot) -> &mut Shelf {
        self.shelves.get_mut(&slot.shelf).expect("a slot in use is on an open shelf")
    }
}
