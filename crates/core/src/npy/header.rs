//! The header: magic, version, length, then a Python dictionary literal.

use std::ops::Range;

use bytes::Bytes;

use super::element::Element;
use super::{MAGIC, NpyError};
use crate::Matrix;
use crate::limits::DIMENSION_MAX;

/// No header is longer, so this much of a file is enough for [`Header::parse`].
pub const HEADER_BYTES_MAX: usize = 1 << 16;

/// What a file says that it holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    element: Element,
    column_major: bool,
    rows: u64,
    dimension: u32,
    data_offset: usize,
}

impl Header {
    /// Reads the `start` of a file. An array with one axis is a single row.
    pub fn parse(start: &[u8]) -> Result<Self, NpyError> {
        let (text, data_offset) = dictionary_text(start)?;
        let (element, column_major, shape) = Literal(text).dictionary()?;
        let (rows, columns) = match shape[..] {
            [columns] => (1, columns),
            [rows, columns] => (rows, columns),
            _ => return Err(NpyError::Axes(shape.len())),
        };
        let dimension = u32::try_from(columns)
            .ok()
            .filter(|dimension| (1..=DIMENSION_MAX).contains(dimension))
            .ok_or(NpyError::Dimension(columns))?;
        Ok(Self { element, column_major, rows, dimension, data_offset })
    }

    /// Refuses a file that holds more or less than the header promises.
    pub fn check_length(&self, file_bytes: u64) -> Result<(), NpyError> {
        let Self { rows, dimension, .. } = *self;
        let promised = u128::from(rows) * u128::from(dimension) * self.element.bytes as u128;
        let actual = file_bytes.saturating_sub(self.data_offset as u64);
        if promised != u128::from(actual) {
            return Err(NpyError::Size { rows, dimension, promised, actual });
        }
        Ok(())
    }

    pub fn element(&self) -> Element {
        self.element
    }

    /// Whether the array is in Fortran order.
    pub fn is_column_major(&self) -> bool {
        self.column_major
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn dimension(&self) -> u32 {
        self.dimension
    }

    pub fn data_offset(&self) -> usize {
        self.data_offset
    }

    /// Where `rows` lie in the file: one span in C order, one for each column in Fortran order.
    /// The file's length must have been checked.
    pub fn spans(&self, rows: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let (dimension, bytes) = (u64::from(self.dimension), self.element.bytes as u64);
        let (count, row_bytes) = if self.column_major { (dimension, bytes) } else { (1, dimension * bytes) };
        (0..count).map(move |span| {
            let base = self.data_offset as u64 + span * self.rows * bytes;
            base + rows.start * row_bytes..base + rows.end * row_bytes
        })
    }

    /// Refuses a float64 in the whole of the array's `data` that float32 cannot hold.
    pub(super) fn check_range(&self, data: &[u8]) -> Result<(), NpyError> {
        let Some((at, value)) = self.element.first_overflow(data) else { return Ok(()) };
        let (rows, columns) = (self.rows as usize, self.dimension as usize);
        let (row, column) =
            if self.column_major { (at % rows, at / rows) } else { (at / columns, at % columns) };
        Err(NpyError::Overflow { row: row as u64, column, value })
    }

    /// Decodes the spans, joined, of a block of rows. A float64 beyond float32 becomes infinite.
    pub fn decode(&self, block: Bytes) -> Result<Matrix, NpyError> {
        let columns = self.dimension as usize;
        let rows = block.len() / self.element.bytes / columns;
        let matrix = match self.column_major {
            false => self.element.matrix(self.dimension, block),
            true if rows * columns * self.element.bytes != block.len() => None,
            true => Matrix::from_f32(self.dimension, transpose(&self.element.to_f32(&block), rows, columns)),
        };
        matrix.ok_or(NpyError::Malformed("the data ends within a row"))
    }
}

fn transpose(by_column: &[f32], rows: usize, columns: usize) -> Vec<f32> {
    let mut by_row = Vec::with_capacity(by_column.len());
    for row in 0..rows {
        by_row.extend((0..columns).map(|column| by_column[column * rows + row]));
    }
    by_row
}

/// The dictionary, and the offset of the data after it.
fn dictionary_text(start: &[u8]) -> Result<(&str, usize), NpyError> {
    const CUT_SHORT: NpyError = NpyError::Malformed("it is cut short");
    let (length, offset) = match *start.strip_prefix(MAGIC).ok_or(NpyError::NotNpy)? {
        [1, 0, a, b, ..] => (usize::from(u16::from_le_bytes([a, b])), MAGIC.len() + 4),
        [2 | 3, 0, a, b, c, d, ..] => (u32::from_le_bytes([a, b, c, d]) as usize, MAGIC.len() + 6),
        [] | [_] | [1..=3, 0, ..] => return Err(CUT_SHORT),
        [major, minor, ..] => return Err(NpyError::Version(major, minor)),
    };
    let end = offset + length;
    if end > HEADER_BYTES_MAX {
        return Err(NpyError::HeaderTooLong(end));
    }
    let text = str::from_utf8(start.get(offset..end).ok_or(CUT_SHORT)?);
    Ok((text.map_err(|_| NpyError::Malformed("it is not text"))?, end))
}

/// The unread rest of a Python literal.
struct Literal<'a>(&'a str);

impl<'a> Literal<'a> {
    fn dictionary(mut self) -> Result<(Element, bool, Vec<u64>), NpyError> {
        let (mut element, mut column_major, mut shape) = (None, None, None);
        self.expect("{", "it is not a dictionary")?;
        while !self.take("}") {
            let key = self.string()?;
            self.expect(":", "a key lacks its value")?;
            match key {
                "descr" if self.take("[") => return Err(NpyError::Dtype("structured".into())),
                "descr" => element = Some(Element::parse(self.string()?)?),
                "fortran_order" => column_major = Some(self.boolean()?),
                "shape" => shape = Some(self.tuple()?),
                _ => {
                    return Err(NpyError::Malformed(
                        "it has a key other than descr, fortran_order and shape",
                    ));
                }
            }
            self.take(",");
        }
        match (element, column_major, shape) {
            (Some(element), Some(column_major), Some(shape)) => Ok((element, column_major, shape)),
            _ => Err(NpyError::Malformed("it lacks descr, fortran_order or shape")),
        }
    }

    fn take(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str, otherwise: &'static str) -> Result<(), NpyError> {
        self.take(token).then_some(()).ok_or(NpyError::Malformed(otherwise))
    }

    fn string(&mut self) -> Result<&'a str, NpyError> {
        let quote = ["'", "\""].into_iter().find(|quote| self.take(quote));
        let split = quote.and_then(|quote| self.0.split_once(quote));
        let (string, rest) = split.ok_or(NpyError::Malformed("a quoted string is missing"))?;
        self.0 = rest;
        Ok(string)
    }

    fn boolean(&mut self) -> Result<bool, NpyError> {
        if self.take("True") {
            return Ok(true);
        }
        self.expect("False", "fortran_order is neither True nor False").map(|()| false)
    }

    fn tuple(&mut self) -> Result<Vec<u64>, NpyError> {
        const NOT_SIZES: &str = "shape is not a tuple of sizes";
        self.expect("(", NOT_SIZES)?;
        let mut sizes = Vec::new();
        while !self.take(")") {
            let text = self.0.trim_start();
            self.0 = text.trim_start_matches(|c: char| c.is_ascii_digit());
            let digits = &text[..text.len() - self.0.len()];
            sizes.push(digits.parse().map_err(|_| NpyError::Malformed(NOT_SIZES))?);
            // Python 2 wrote a suffix on long integers.
            self.take("L");
            self.take(",");
        }
        Ok(sizes)
    }
}
