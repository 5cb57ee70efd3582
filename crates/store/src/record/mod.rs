//! The record: the unit of logs and snapshots. Integers are little-endian, and a varint is LEB128.
//!
//! ```text
//! record   = length:u32 crc:u32 section*       the seeded CRC-32 covers the length and the sections
//! section  = tag:u8 length:u32 bytes           tags ascend; each is optional
//! 1 payloads = (crc:u32 length:u32 json)*      one for each entry that has the PAYLOAD flag
//! 2 entries  = (flags:u8 id version:varint count:varint change:varint*)*
//!              id is a varint, or a varint length and UTF-8; change is 2 * field id, + 1 to drop the vector;
//!              one that sets a multivector is followed by its number of rows
//! 3 blocks   = (field:varint rows:varint crc:u32)*   the vectors that the entries set, a block a field
//! 4 commit   = sequence:varint weight:varint   present in the last record of a commit
//! 5 sparse   = (terms:u32 (index:u32 value:f32)*)*   one for each change that sets a sparse field
//! ```
//!
//! The blocks themselves lie elsewhere, in the order listed, each padded to a multiple of four bytes.

mod decode;
mod encode;
mod fields;
mod owned;
mod payload_ref;
pub(crate) mod varint;

pub(crate) use decode::{Origin, Record, payload_item};
pub(crate) use encode::{BlockPieces, RecordBuilder};
pub(crate) use fields::{Fields, Shape};
pub(crate) use owned::OwnedRecord;
pub use payload_ref::PayloadRef;
use truenear_core::{FieldId, PointId, Sequence, SparseVector};

use crate::slices::{hash_of, slice_of_hash};

pub(crate) const HEADER_BYTES: usize = 8;
pub(crate) const PAYLOAD_HEADER_BYTES: usize = 8;
/// A record is closed at 2 MiB, and one more entry cannot double that.
const BODY_BYTES_MAX: usize = 4 << 20;
const SECTION_HEADER_BYTES: usize = 5;

const PAYLOADS: u8 = 1;
const ENTRIES: u8 = 2;
const BLOCKS: u8 = 3;
const COMMIT: u8 = 4;
const SPARSE: u8 = 5;

const TEXT_ID: u8 = 1;
const CLEARS: u8 = 2;
const HEAD: u8 = 4;
const PAYLOAD: u8 = 8;
/// The dense vectors that the entry sets are on other nodes, and in no block.
const ELSEWHERE: u8 = 16;

/// Stands for the row of such a vector.
pub(crate) const ABSENT: usize = usize::MAX;
/// What such a vector counts as in a collection's size.
pub const ABSENT_BYTES: usize = 8;

/// The weight of a head without its payload, and of a tombstone.
pub(crate) const ENTRY_WEIGHT: u64 = 32;

/// The count that comes before a sparse vector's terms.
pub const SPARSE_HEADER_BYTES: usize = 4;

/// Appends a sparse vector as section 5 holds it, and gives its offset.
pub(crate) fn put_sparse(out: &mut Vec<u8>, vector: &SparseVector) -> usize {
    let offset = out.len();
    out.extend((vector.len() as u32).to_le_bytes());
    out.extend_from_slice(vector.stored());
    offset
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Id<'a> {
    Int(u64),
    Text(&'a str),
}

impl Id<'_> {
    pub fn slice(self) -> u32 {
        match self {
            Self::Int(id) => slice_of_hash(id),
            Self::Text(id) => slice_of_hash(hash_of(id.as_bytes())),
        }
    }
}

impl<'a> From<&'a PointId> for Id<'a> {
    fn from(id: &'a PointId) -> Self {
        match id {
            PointId::Int(id) => Self::Int(*id),
            PointId::Text(id) => Self::Text(id),
        }
    }
}

impl From<Id<'_>> for PointId {
    fn from(id: Id<'_>) -> Self {
        match id {
            Id::Int(id) => id.into(),
            Id::Text(id) => id.into(),
        }
    }
}

/// One change to one point. A point is a head (its payload) and a vector for each field, and each of
/// these components is whatever the last entry to touch it made it. A point with no head does not exist.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub id: Id<'a>,
    /// A point's version is the highest of its entries since it was last cleared.
    pub version: Sequence,
    /// Whether every component is removed first.
    pub clears: bool,
    /// A new head, with its stored payload.
    pub head: Option<&'a [u8]>,
    pub vectors: &'a [VectorChange],
    /// Holds the sparse vectors that it sets.
    pub sparse: &'a [u8],
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct VectorChange {
    pub field: FieldId,
    /// Where the new vector is: its row in the field's block, or its offset in [`Entry::sparse`].
    /// `None` drops the vector.
    pub row: Option<usize>,
    /// The number of rows from there on, which is above one only for a multivector.
    pub rows: usize,
}

impl Entry<'_> {
    /// The sparse vector at `offset`, with its count.
    pub fn sparse_item(&self, offset: usize) -> &[u8] {
        let terms = varint::Cursor(&self.sparse[offset..]).u32().expect("the offset is that of an item");
        &self.sparse[offset..][..SPARSE_HEADER_BYTES + terms as usize * SparseVector::TERM_BYTES]
    }

    /// The sparse vectors that it sets, by field, as [`SparseVector::stored`] gives them.
    pub fn sparse_vectors(&self, shapes: &[Shape]) -> impl Iterator<Item = (usize, &[u8])> {
        let sparse = self.vectors.iter().filter(|change| shapes[change.field].is_sparse());
        sparse
            .filter_map(|change| Some((change.field, &self.sparse_item(change.row?)[SPARSE_HEADER_BYTES..])))
    }

    /// Whether its dense vectors are on other nodes.
    pub fn is_absent(&self) -> bool {
        self.vectors.iter().any(|change| change.row == Some(ABSENT))
    }

    /// The changes that set a dense vector.
    pub fn dense_vectors(&self, shapes: &[Shape]) -> impl Iterator<Item = &VectorChange> {
        self.vectors.iter().filter(|change| change.row.is_some() && !shapes[change.field].is_sparse())
    }

    /// Whether it only serves to hide older entries.
    pub fn is_tombstone(&self) -> bool {
        self.head.is_none() && self.vectors.iter().all(|change| change.row.is_none())
    }

    /// Roughly its size, in a measure that can also be worked out from a collection's live totals. What
    /// the stored weight has over the live weight is garbage, and that is zero right after a compaction.
    pub fn weight(&self, shapes: &[Shape]) -> u64 {
        let dense = self.dense_vectors(shapes).map(|change| match change.row {
            Some(ABSENT) => ABSENT_BYTES,
            _ => change.rows * shapes[change.field].row_bytes,
        });
        let head = self.head.map(|payload| ENTRY_WEIGHT + PayloadRef::new(0, payload.len()).bytes());
        let rest = head.unwrap_or(if self.is_tombstone() { ENTRY_WEIGHT } else { 0 });
        let sparse = self.sparse_vectors(shapes).map(|(_, terms)| SPARSE_HEADER_BYTES + terms.len());
        rest + dense.chain(sparse).sum::<usize>() as u64
    }
}

/// The vectors that a record holds for one field.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Block {
    pub field: FieldId,
    pub rows: usize,
    pub bytes: usize,
    pub crc: u32,
}

/// The zeros that follow a block, so that every block is aligned when its file is mapped.
pub(crate) fn padding(block_bytes: usize) -> &'static [u8] {
    &[0; 4][..block_bytes.next_multiple_of(4) - block_bytes]
}

/// The end of a commit, with the collection's sequence and the chunk's weight after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct CommitEnd {
    pub sequence: Sequence,
    pub weight: u64,
}

fn checksum(record: &[u8], seed: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(&record[..4]);
    hasher.update(&record[HEADER_BYTES..]);
    hasher.finalize()
}
