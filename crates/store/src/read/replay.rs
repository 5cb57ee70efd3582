//! Replaying a collection's logs to learn which components are live.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use truenear_core::{PointId, Sequence};

use crate::chunk::{Chunk, PlacedBlock};
use crate::error::Result;
use crate::record::{ABSENT, Entry, Fields, Id, PayloadRef, SPARSE_HEADER_BYTES, VectorChange};

/// Stands for no slot and no item. A slot is an id's number, and an item is one stored head or vector. The vectors of a
/// multivector are adjacent items.
pub(crate) const NONE: u32 = u32::MAX;

/// An id that the logs name. It keeps its slot when it is deleted.
pub(crate) struct Slot {
    pub id: PointId,
    pub payload: PayloadRef,
    pub version: Sequence,
    /// Whether the version comes from an entry that compaction will drop, and so must move to the head.
    pub outdates_head: bool,
}

/// All the heads, or all the vectors of one field, numbered in the order in which they were written.
#[derive(Default)]
pub(crate) struct Items {
    /// For each item, the slot that it is live in.
    pub owners: Vec<u32>,
    /// For each slot, its first live item.
    items: Vec<u32>,
    /// For each item of a sparse field, its stored size.
    pub sparse_bytes: Vec<u32>,
    /// For each item up to the last such one, whether its row is on other nodes.
    absent: Vec<bool>,
    absent_count: usize,
}

impl Items {
    pub fn holds(&self, slot: usize) -> bool {
        self.items.get(slot).is_some_and(|&item| item != NONE)
    }

    pub fn is_absent(&self, item: usize) -> bool {
        self.absent.get(item) == Some(&true)
    }

    /// The owners of the items that have rows in blocks, unless all do.
    pub fn stored_owners(&self) -> Option<Vec<u32>> {
        let stored = self.owners.iter().enumerate().filter(|&(item, _)| !self.is_absent(item));
        (self.absent_count > 0).then(|| stored.map(|(_, &owner)| owner).collect())
    }

    fn push_absent(&mut self, slot: usize, count: usize) {
        self.absent.resize(self.owners.len(), false);
        self.push(slot, count);
        self.absent.resize(self.owners.len(), true);
        self.absent_count += count;
    }

    fn clear(&mut self, slot: usize) {
        if self.holds(slot) {
            let first = std::mem::replace(&mut self.items[slot], NONE) as usize;
            let own = self.owners[first..].iter_mut().take_while(|owner| **owner == slot as u32);
            own.for_each(|owner| *owner = NONE);
        }
    }

    fn push(&mut self, slot: usize, count: usize) {
        self.clear(slot);
        if self.items.len() <= slot {
            self.items.resize(slot + 1, NONE);
        }
        self.items[slot] = number(self.owners.len());
        self.owners.resize(self.owners.len() + count, slot as u32);
    }
}

fn number(index: usize) -> u32 {
    u32::try_from(index).ok().filter(|&number| number != NONE).expect("under 2^32 items await compaction")
}

/// Where a chunk's items lie in each list.
pub(crate) struct ChunkItems {
    pub heads: std::ops::Range<usize>,
    pub rows: Vec<std::ops::Range<usize>>,
    pub has_tombstones: bool,
}

/// A block of vectors, with its chunk's index and the number of its field's stored rows before it.
pub(crate) struct FieldBlock {
    pub chunk: usize,
    pub placed: PlacedBlock,
    pub first_item: usize,
}

pub(crate) struct Replay {
    pub slots: Vec<Slot>,
    pub heads: Items,
    /// By field.
    pub rows: Vec<Items>,
    pub blocks: Vec<Vec<FieldBlock>>,
    pub chunks: Vec<ChunkItems>,
}

#[derive(Default)]
struct IdIndex {
    hasher: DefaultHashBuilder,
    slots: HashTable<u32>,
}

impl IdIndex {
    fn slot(&mut self, id: Id, slots: &mut Vec<Slot>) -> usize {
        let id_of = |slot: &u32| Id::from(&slots[*slot as usize].id);
        let entry = self.slots.entry(
            self.hasher.hash_one(id),
            |slot| id_of(slot) == id,
            |slot| self.hasher.hash_one(id_of(slot)),
        );
        let slot = *entry.or_insert(number(slots.len())).get() as usize;
        if slot == slots.len() {
            slots.push(Slot { id: id.into(), payload: PayloadRef::EMPTY, version: 0, outdates_head: false });
        }
        slot
    }
}

impl Replay {
    /// Reads and checks every record of `chunks`.
    pub fn run(fields: &Fields, chunks: &[Chunk]) -> Result<Self> {
        let mut replay = Self {
            slots: Vec::new(),
            heads: Items::default(),
            rows: fields.shapes.iter().map(|_| Items::default()).collect(),
            blocks: fields.shapes.iter().map(|_| Vec::new()).collect(),
            chunks: Vec::new(),
        };
        let mut index = IdIndex::default();
        for chunk in chunks {
            replay.read_chunk(fields, chunk, &mut index)?;
        }
        for slot in (0..replay.slots.len()).filter(|&slot| !replay.heads.holds(slot)) {
            replay.rows.iter_mut().for_each(|list| list.clear(slot));
        }
        for &id in fields.removed.keys() {
            replay.rows[id].owners.fill(NONE);
        }
        Ok(replay)
    }

    fn read_chunk(&mut self, fields: &Fields, chunk: &Chunk, index: &mut IdIndex) -> Result<()> {
        let first_head = self.heads.owners.len();
        let first_rows: Vec<usize> = self.rows.iter().map(|list| list.owners.len()).collect();
        let mut has_tombstones = false;
        chunk.visit(&fields.shapes, |record, blocks| {
            for &placed in blocks {
                let list = &self.rows[placed.block.field];
                let first_item = list.owners.len() - list.absent_count;
                self.blocks[placed.block.field].push(FieldBlock {
                    chunk: self.chunks.len(),
                    placed,
                    first_item,
                });
            }
            record.visit(|entry, payload_offset| {
                let payload =
                    chunk.addresses.reference(entry, record.origin.offset + payload_offset as u64)?;
                let slot = index.slot(entry.id, &mut self.slots);
                self.apply(entry, slot, payload, fields);
                for (field, terms) in entry.sparse_vectors(&fields.shapes) {
                    self.rows[field].sparse_bytes.push((SPARSE_HEADER_BYTES + terms.len()) as u32);
                }
                has_tombstones |= entry.is_tombstone();
                Ok(())
            })
        })?;
        let rows = first_rows.iter().zip(&self.rows).map(|(&first, list)| first..list.owners.len()).collect();
        self.chunks.push(ChunkItems { heads: first_head..self.heads.owners.len(), rows, has_tombstones });
        Ok(())
    }

    fn apply(&mut self, entry: &Entry, slot: usize, payload: PayloadRef, fields: &Fields) {
        let point = &mut self.slots[slot];
        if entry.clears {
            point.version = 0;
            self.heads.clear(slot);
            self.rows.iter_mut().for_each(|list| list.clear(slot));
        }
        if entry.head.is_some() {
            self.heads.push(slot, 1);
            point.payload = payload;
            point.outdates_head = entry.version < point.version;
        } else if entry.version > point.version {
            let stays =
                |change: &VectorChange| change.row.is_some() && !fields.shapes[change.field].is_removed;
            point.outdates_head = !entry.vectors.iter().any(stays);
        }
        point.version = point.version.max(entry.version);
        for change in entry.vectors {
            match change.row {
                Some(ABSENT) => self.rows[change.field].push_absent(slot, change.rows),
                Some(_) => self.rows[change.field].push(slot, change.rows),
                None => self.rows[change.field].clear(slot),
            }
        }
    }
}
