//! Reads a file's metadata, after measuring what the library would make of them.

use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};

use super::delta::varint;
use super::pages::HELD_BYTES_MAX;
use crate::FileFault;
use crate::source::Seekable;

const STORED_BYTES_MAX: usize = 32 << 20;
/// Of groups within groups, since each takes a call on the stack. A list or a map counts as two.
const LEVELS_MAX: usize = 128;
/// The format's own structs and lists go about eight deep.
const THRIFT_DEPTH_MAX: usize = 32;
/// Lists down to this depth hold the large structs: columns, row groups and column chunks.
const LARGE_DEPTH: usize = 3;
const LARGE_ITEM_BYTES: usize = size_of::<ColumnChunkMetaData>();
/// Any other item of a list, and what a string takes beyond its text.
const SMALL_ITEM_BYTES: usize = 32;

/// The file ends with its metadata, their length, and the magic. Also gives the memory that they take.
pub fn read(file: &Seekable) -> Result<(ParquetMetaData, usize), FileFault> {
    let no_footer = || damaged("it does not end with a footer, so it is cut short or of another format");
    let mut tail = [0; 8];
    let tail_offset = file.bytes.checked_sub(tail.len() as u64).ok_or_else(no_footer)?;
    file.read_exact_at(&mut tail, tail_offset)?;
    let [a, b, c, d, b'P', b'A', b'R', b'1'] = tail else { return Err(no_footer()) };
    let length = u32::from_le_bytes([a, b, c, d]) as usize;
    let offset = tail_offset
        .checked_sub(length as u64)
        .ok_or_else(|| damaged("its footer claims more than the file holds"))?;
    at_most(length, STORED_BYTES_MAX)?;
    let mut footer = vec![0; length];
    file.read_exact_at(&mut footer, offset)?;
    let mut walk = Walk { rest: &footer, decoded_bytes: 0, levels: 0 };
    walk.file().ok_or_else(|| damaged("its footer is damaged"))?;
    if walk.levels > LEVELS_MAX {
        return Err(FileFault::TooDeep { levels: walk.levels, limit: LEVELS_MAX });
    }
    at_most(walk.decoded_bytes, HELD_BYTES_MAX)?;
    let metadata = ParquetMetaDataReader::decode_metadata(&footer)?;
    let rows: i128 = metadata.row_groups().iter().map(|group| i128::from(group.num_rows())).sum();
    if rows != metadata.file_metadata().num_rows().into() {
        return Err(damaged("its row groups do not add up to the rows that it claims"));
    }
    let chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
    if chunks.map(|chunk| chunk.byte_range()).any(|(start, bytes)| start.saturating_add(bytes) > offset) {
        return Err(damaged("a column claims more than the file holds"));
    }
    Ok((metadata, walk.decoded_bytes))
}

fn damaged(problem: &str) -> FileFault {
    FileFault::Parquet(problem.to_owned())
}

fn at_most(bytes: usize, limit: usize) -> Result<(), FileFault> {
    let advice = "write the file with fewer columns or row groups, or as several files";
    if bytes <= limit { Ok(()) } else { Err(FileFault::TooLarge { what: "its footer", limit, advice }) }
}

/// The types of Thrift's compact protocol that Parquet uses.
mod kind {
    pub const TRUE: u8 = 1;
    pub const FALSE: u8 = 2;
    pub const BYTE: u8 = 3;
    pub const I16: u8 = 4;
    pub const I32: u8 = 5;
    pub const I64: u8 = 6;
    pub const DOUBLE: u8 = 7;
    pub const BINARY: u8 = 8;
    pub const LIST: u8 = 9;
    pub const SET: u8 = 10;
    pub const STRUCT: u8 = 12;
}

/// A pass over the stored metadata that keeps none of them. Its steps give `None` at damage.
struct Walk<'a> {
    rest: &'a [u8],
    decoded_bytes: usize,
    /// The deepest of any column.
    levels: usize,
}

impl Walk<'_> {
    fn file(&mut self) -> Option<()> {
        const SCHEMA: i64 = 2;
        self.fields(|walk, id, kind| if id == SCHEMA { walk.schema() } else { walk.skip(kind, 1) })
    }

    /// The schema is a tree in preorder, and each column gets a copy of the names on the path to it.
    fn schema(&mut self) -> Option<()> {
        const NAME: i64 = 4;
        const CHILDREN: i64 = 5;
        // For each group that is open: its children to come, and the memory of its path.
        let mut open: Vec<(usize, usize)> = Vec::new();
        for _ in 0..self.list(1)?.1 {
            let (mut name_bytes, mut children) = (0, 0);
            self.fields(|walk, id, kind| match id {
                NAME => walk.binary().map(|bytes| name_bytes = bytes),
                CHILDREN => walk.size().map(|zigzag| children = zigzag / 2),
                _ => walk.skip(kind, 3),
            })?;
            let path_bytes = open.last_mut().map_or(0, |(left, path_bytes)| {
                *left -= 1;
                *path_bytes + name_bytes
            });
            self.charge(1, path_bytes + name_bytes);
            self.charge(children, size_of::<usize>());
            self.levels = self.levels.max(open.len());
            open.push((children, path_bytes));
            while open.pop_if(|(left, _)| *left == 0).is_some() {}
        }
        Some(())
    }

    fn skip(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth > THRIFT_DEPTH_MAX => None,
            kind::TRUE | kind::FALSE => Some(()),
            kind::BYTE => self.rest.split_off(..1).map(drop),
            kind::I16 | kind::I32 | kind::I64 => varint(&mut self.rest).map(drop),
            kind::DOUBLE => self.rest.split_off(..8).map(drop),
            kind::BINARY => self.binary().map(drop),
            kind::LIST | kind::SET => {
                let (item, count) = self.list(depth)?;
                // A field's type is also its truth, but in a list that takes a byte.
                let item = if matches!(item, kind::TRUE | kind::FALSE) { kind::BYTE } else { item };
                (0..count).try_for_each(|_| self.skip(item, depth + 1))
            }
            kind::STRUCT => self.fields(|walk, _, kind| walk.skip(kind, depth + 1)),
            _ => None,
        }
    }

    /// Hands each field of a struct, by its id and type, to `read`.
    fn fields(&mut self, mut read: impl FnMut(&mut Self, i64, u8) -> Option<()>) -> Option<()> {
        let mut id = 0;
        loop {
            let header = *self.rest.split_off_first()?;
            id = match header >> 4 {
                _ if header & 0xf == 0 => return Some(()),
                0 => i64::from(u16::try_from(self.size()?).ok()? / 2),
                step => id + i64::from(step),
            };
            read(self, id, header & 0xf)?;
        }
    }

    /// The type and number of a list's items.
    fn list(&mut self, depth: usize) -> Option<(u8, usize)> {
        let header = *self.rest.split_off_first()?;
        let count = if header >> 4 == 0xf { self.size()? } else { usize::from(header >> 4) };
        self.charge(count, if depth <= LARGE_DEPTH { LARGE_ITEM_BYTES } else { SMALL_ITEM_BYTES });
        Some((header & 0xf, count))
    }

    /// The memory of one copy of it.
    fn binary(&mut self) -> Option<usize> {
        let length = self.size()?;
        let bytes = self.rest.split_off(..length)?.len() + SMALL_ITEM_BYTES;
        self.charge(1, bytes);
        Some(bytes)
    }

    fn size(&mut self) -> Option<usize> {
        varint(&mut self.rest)?.try_into().ok()
    }

    fn charge(&mut self, count: usize, bytes: usize) {
        self.decoded_bytes = self.decoded_bytes.saturating_add(count.saturating_mul(bytes));
    }
}
