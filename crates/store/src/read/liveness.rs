//! What is live in each chunk of a pinned state, and how to copy just that. Compactions and snapshots share it.

use std::collections::HashMap;

use bytes::Bytes;
use truenear_core::{PointId, Sequence};

use crate::chunk::{Chunk, PlacedBlock};
use crate::error::Result;

use crate::read::replay::{ChunkItems, Items, NONE, Replay, Slot};
use crate::record::{Entry, Fields, PAYLOAD_HEADER_BYTES, PayloadRef};

/// More than an entry takes, apart from the text of its id, its payload and its vectors.
const ENTRY_BYTES_MAX: u64 = 24;

pub(crate) struct ChunkLiveness {
    pub chunk: Chunk,
    /// An upper estimate of its size once rewritten.
    pub live_bytes: u64,
    /// Whether it holds garbage, or a head whose version must be raised.
    pub needs_rewrite: bool,
    /// Whether each head, and each field's each row, is live.
    heads: Vec<bool>,
    rows: Vec<Vec<bool>>,
    /// The versions of live heads that a later entry has raised, by their place in `heads`. They must be
    /// written into the heads before that entry is dropped.
    versions: HashMap<usize, Sequence>,
    /// Whether some of `rows` may be in no block.
    has_absent: bool,
}

pub(crate) fn scan_liveness(fields: &Fields, chunks: &[Chunk]) -> Result<Vec<ChunkLiveness>> {
    let replay = Replay::run(fields, chunks)?;
    Ok(chunks
        .iter()
        .zip(&replay.chunks)
        .map(|(chunk, items)| ChunkLiveness::new(fields, chunk, items, &replay))
        .collect())
}

fn entry_bytes(slot: &Slot) -> u64 {
    ENTRY_BYTES_MAX + if let PointId::Text(id) = &slot.id { id.len() as u64 } else { 0 }
}

impl ChunkLiveness {
    fn new(fields: &Fields, chunk: &Chunk, items: &ChunkItems, replay: &Replay) -> Self {
        let (mut live_bytes, mut versions) = (0, HashMap::new());
        let heads = liveness(&replay.heads, items.heads.clone(), replay, |place, slot| {
            live_bytes += entry_bytes(slot) + PAYLOAD_HEADER_BYTES as u64 + slot.payload.bytes();
            versions.extend(slot.outdates_head.then_some((place, slot.version)));
        });
        let mut has_given_up = false;
        let lists = replay.rows.iter().zip(&items.rows).zip(&fields.shapes);
        let rows: Vec<Vec<bool>> = lists
            .map(|((list, range), shape)| {
                liveness(list, range.clone(), replay, |place, slot| {
                    let sparse_bytes = list.sparse_bytes.get(range.start + place).copied().unwrap_or(0);
                    let is_absent = !fields.absent.is_empty() && fields.absent.has_id(&slot.id);
                    has_given_up |= is_absent && !shape.is_sparse() && !list.is_absent(range.start + place);
                    let row_bytes = if is_absent { 0 } else { shape.row_bytes as u64 };
                    live_bytes += entry_bytes(slot) + row_bytes + u64::from(sparse_bytes)
                })
            })
            .collect();
        let has_dead = rows.iter().chain([&heads]).any(|list| list.contains(&false));
        let needs_rewrite = has_dead || has_given_up || items.has_tombstones || !versions.is_empty();
        let live_bytes = live_bytes.min(chunk.extent.bytes());
        Self {
            chunk: chunk.clone(),
            live_bytes,
            needs_rewrite,
            heads,
            rows,
            versions,
            has_absent: !fields.absent.is_empty(),
        }
    }

    /// Gives `keep` each entry cut down to its live components, with its vectors by field and its payload's
    /// reference. Those entries clear nothing, as no dead component is left before them.
    pub fn copy_live(
        &self,
        fields: &Fields,
        mut keep: impl FnMut(&Entry, &[Bytes], PayloadRef) -> Result<()>,
    ) -> Result<()> {
        if self.live_bytes == 0 {
            return Ok(());
        }
        let mut heads = self.heads.iter().enumerate();
        let mut rows: Vec<&[bool]> = self.rows.iter().map(Vec::as_slice).collect();
        let mut vectors = Vec::new();
        self.chunk.visit(&fields.shapes, |record, blocks| {
            let sources = self.read_live_blocks(blocks, &rows)?;
            record.visit(|entry, payload_offset| {
                vectors.clear();
                let set = entry.vectors.iter().filter(|change| change.row.is_some());
                vectors.extend(
                    set.filter(|change| {
                        rows[change.field].split_off(..change.rows).is_some_and(|own| own[0])
                    }),
                );
                let live_head = entry.head.and_then(|_| heads.next()).filter(|(_, is_live)| **is_live);
                let version =
                    live_head.map(|(place, _)| *self.versions.get(&place).unwrap_or(&entry.version));
                let head = version.and(entry.head);
                let kept = Entry {
                    id: entry.id,
                    version: version.unwrap_or(entry.version),
                    clears: false,
                    head,
                    vectors: &vectors,
                    sparse: entry.sparse,
                };
                if kept.is_tombstone() {
                    return Ok(());
                }
                let offset = record.origin.offset + payload_offset as u64;
                keep(&kept, &sources, self.chunk.addresses.reference(&kept, offset)?)
            })
        })
    }

    /// `rows` tells, by field, whether each row from these blocks on is live.
    fn read_live_blocks(&self, blocks: &[PlacedBlock], rows: &[&[bool]]) -> Result<Vec<Bytes>> {
        let mut sources = vec![Bytes::new(); rows.len()];
        for placed in blocks {
            if self.has_absent
                || rows[placed.block.field].iter().take(placed.block.rows).any(|&is_live| is_live)
            {
                let mut bytes = vec![0; placed.block.bytes];
                self.chunk.read_block(placed, &mut bytes)?;
                sources[placed.block.field] = bytes.into();
            }
        }
        Ok(sources)
    }
}

/// Whether each item of `range` is live. Shows `visit` the place and the slot of those that are.
fn liveness(
    list: &Items,
    range: std::ops::Range<usize>,
    replay: &Replay,
    mut visit: impl FnMut(usize, &Slot),
) -> Vec<bool> {
    let is_live = |(place, &owner): (usize, &u32)| {
        if owner != NONE {
            visit(place, &replay.slots[owner as usize]);
        }
        owner != NONE
    };
    list.owners[range].iter().enumerate().map(is_live).collect()
}
