//! Copies the parts of a footer that reading needs, and measures what they will take once decoded.
//!
//! The library trusts a footer's counts and nesting, and reads a field as the type that its id should have.
//! So it is given only fields whose types were checked here. Every step gives `None` if the footer is damaged.

use parquet::file::metadata::ColumnChunkMetaData;

use super::integers::{size, varint, zigzag};

/// The format's own structs and lists go about eight deep.
const THRIFT_DEPTH_MAX: usize = 32;
/// A struct in a list: a column, a row group, a column chunk, or a key with its value.
const ITEM_BYTES: usize = size_of::<ColumnChunkMetaData>();
/// What a string takes beyond its text.
const STRING_BYTES: usize = 32;

// The types of Thrift's compact protocol that Parquet uses.
const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BYTE: u8 = 3;
const I16: u8 = 4;
const I64: u8 = 6;
const DOUBLE: u8 = 7;
const BINARY: u8 = 8;
const LIST: u8 = 9;
const SET: u8 = 10;
const STRUCT: u8 = 12;

#[derive(Default)]
pub struct Abridged {
    pub stored: Vec<u8>,
    pub decoded_bytes: usize,
    /// How deep the deepest column is nested.
    pub levels: usize,
}

pub fn abridge(footer: &[u8]) -> Option<Abridged> {
    let mut copier = Copier { rest: footer, ..Copier::default() };
    copier.copy_struct(Struct::File)?;
    Some(copier.out)
}

/// The structs of parquet.thrift.
#[derive(Clone, Copy, PartialEq)]
enum Struct {
    File,
    SchemaElement,
    LogicalType,
    Decimal,
    Time,
    TimeUnit,
    Integer,
    RowGroup,
    ColumnChunk,
    ColumnMetaData,
    KeyValue,
    /// A struct whose fields are all left out.
    Bare,
}

#[derive(Clone, Copy)]
enum Field {
    Truth,
    Byte,
    Number,
    Numbers,
    Text,
    Name,
    Children,
    One(Struct),
    Many(Struct),
}

impl Struct {
    /// `None` for a field that is left out, such as statistics.
    fn field(self, id: i32) -> Option<Field> {
        Some(match (self, id) {
            (Self::File, 2) => Field::Many(Self::SchemaElement),
            (Self::File, 4) => Field::Many(Self::RowGroup),
            (Self::File, 5) => Field::Many(Self::KeyValue),
            (Self::SchemaElement, 4) => Field::Name,
            (Self::SchemaElement, 5) => Field::Children,
            (Self::SchemaElement, 10) => Field::One(Self::LogicalType),
            (Self::LogicalType, 5) => Field::One(Self::Decimal),
            (Self::LogicalType, 7 | 8) => Field::One(Self::Time),
            (Self::LogicalType, 10) => Field::One(Self::Integer),
            (Self::LogicalType | Self::TimeUnit, 1..64) => Field::One(Self::Bare),
            (Self::Time, 1) | (Self::Integer, 2) => Field::Truth,
            (Self::Time, 2) => Field::One(Self::TimeUnit),
            (Self::Integer, 1) => Field::Byte,
            (Self::RowGroup, 1) => Field::Many(Self::ColumnChunk),
            (Self::ColumnChunk, 3) => Field::One(Self::ColumnMetaData),
            (Self::ColumnMetaData, 2) => Field::Numbers,
            (Self::KeyValue, 1 | 2) => Field::Text,
            (Self::File, 1 | 3)
            | (Self::SchemaElement, 1..=3 | 6..=8)
            | (Self::Decimal, 1 | 2)
            | (Self::RowGroup, 2 | 3)
            | (Self::ColumnChunk, 2)
            | (Self::ColumnMetaData, 1 | 4..=7 | 9 | 11) => Field::Number,
            _ => return None,
        })
    }
}

#[derive(Default)]
struct Copier<'a> {
    rest: &'a [u8],
    out: Abridged,
    /// The schema is a tree in preorder. For each open group: its children to come, and the memory of its path.
    groups: Vec<(usize, usize)>,
    /// Of the schema element being read.
    name_bytes: usize,
    children: usize,
}

impl Copier<'_> {
    fn copy_struct(&mut self, of: Struct) -> Option<()> {
        let mut id = 0;
        while let Some(kind) = self.next_field(&mut id)? {
            let Some(field) = of.field(id) else {
                self.skip(kind, 0)?;
                continue;
            };
            // The long form of a header, with an id small enough for one byte.
            self.out.stored.extend([kind, 2 * id as u8]);
            self.copy_field(field, kind)?;
        }
        self.out.stored.push(0);
        if of == Struct::SchemaElement {
            self.place_in_schema();
        }
        Some(())
    }

    fn copy_field(&mut self, field: Field, kind: u8) -> Option<()> {
        match (field, kind) {
            (Field::Truth, TRUE | FALSE) | (Field::Byte, BYTE) | (Field::Number, I16..=I64) => {
                self.copying(|copier| copier.skip(kind, 0))?;
            }
            (Field::Numbers, LIST) => {
                let (item, count) = self.copying(Self::list)?;
                (0..count).try_for_each(|_| self.copy_field(Field::Number, item))?;
            }
            (Field::Text | Field::Name, BINARY) => {
                let bytes = self.copying(Self::binary)? + STRING_BYTES;
                self.charge(1, bytes);
                if matches!(field, Field::Name) {
                    self.name_bytes = bytes;
                }
            }
            (Field::Children, I16..=I64) => {
                self.children = self.copying(|copier| zigzag(&mut copier.rest))?.try_into().ok()?;
            }
            (Field::One(of), STRUCT) => self.copy_struct(of)?,
            (Field::Many(of), LIST) => {
                let (item, count) = self.copying(Self::list)?;
                self.charge(count, ITEM_BYTES);
                (0..count).try_for_each(|_| self.copy_field(Field::One(of), item))?;
            }
            _ => return None,
        }
        Some(())
    }

    /// Each column gets a copy of the names on the path to it.
    fn place_in_schema(&mut self) {
        let (name_bytes, children) =
            (std::mem::take(&mut self.name_bytes), std::mem::take(&mut self.children));
        let path_bytes = self.groups.last_mut().map_or(0, |(left, path_bytes)| {
            *left -= 1;
            *path_bytes + name_bytes
        });
        self.charge(1, path_bytes + name_bytes);
        self.charge(children, size_of::<usize>());
        self.out.levels = self.out.levels.max(self.groups.len());
        self.groups.push((children, path_bytes));
        while self.groups.pop_if(|(left, _)| *left == 0).is_some() {}
    }

    fn skip(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth > THRIFT_DEPTH_MAX => None,
            TRUE | FALSE => Some(()),
            BYTE => self.rest.split_off(..1).map(drop),
            I16..=I64 => varint(&mut self.rest).map(drop),
            DOUBLE => self.rest.split_off(..8).map(drop),
            BINARY => self.binary().map(drop),
            LIST | SET => {
                let (item, count) = self.list()?;
                // A boolean field keeps its value in its type, but a boolean in a list takes a byte.
                let item = if matches!(item, TRUE | FALSE) { BYTE } else { item };
                (0..count).try_for_each(|_| self.skip(item, depth + 1))
            }
            STRUCT => {
                let mut id = 0;
                while let Some(kind) = self.next_field(&mut id)? {
                    self.skip(kind, depth + 1)?;
                }
                Some(())
            }
            _ => None,
        }
    }

    /// Moves `id` on to the next field, and gives its type unless the struct has ended.
    fn next_field(&mut self, id: &mut i32) -> Option<Option<u8>> {
        let header = *self.rest.split_off_first()?;
        *id = match header >> 4 {
            _ if header & 0xf == 0 => return Some(None),
            0 => zigzag(&mut self.rest)?,
            step => id.checked_add(step.into())?,
        };
        Some(Some(header & 0xf))
    }

    /// The type and number of a list's items.
    fn list(&mut self) -> Option<(u8, usize)> {
        let header = *self.rest.split_off_first()?;
        Some((
            header & 0xf,
            if header >> 4 == 0xf { size(&mut self.rest)? } else { usize::from(header >> 4) },
        ))
    }

    /// Gives its length.
    fn binary(&mut self) -> Option<usize> {
        let length = size(&mut self.rest)?;
        self.rest.split_off(..length).map(<[u8]>::len)
    }

    /// Copies the bytes that `read` takes.
    fn copying<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let before = self.rest;
        let value = read(self)?;
        self.out.stored.extend(&before[..before.len() - self.rest.len()]);
        Some(value)
    }

    fn charge(&mut self, count: usize, bytes: usize) {
        self.out.decoded_bytes = self.out.decoded_bytes.saturating_add(count.saturating_mul(bytes));
    }
}
