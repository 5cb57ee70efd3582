//! `.fvecs` and `.bvecs`: each row is its dimension, as a little-endian i32, and then its values.

use truenear_core::limits::DIMENSION_MAX;
use truenear_core::npy::Element;

use crate::matrix::block_rows;
use crate::reader::{Entry, Reader};
use crate::source::{Source, Stream, fill, read_up_to};
use crate::{FileFault, RowFault};

pub struct Vecs {
    stream: Stream,
    element: Element,
    /// The dimension of the first row.
    dimension: u32,
    rows: u64,
    /// The bad row that ended the last block early. It is the next entry.
    pending: Option<Result<RowFault, FileFault>>,
}

impl Vecs {
    /// `element` is NumPy's name for the type of the values.
    pub fn open(source: Source, element: &str) -> Result<Self, FileFault> {
        let element = Element::parse(element)?;
        let first = source.start().first_chunk().map_or(1, |&bytes| i32::from_le_bytes(bytes));
        let dimension = checked(first, DIMENSION_MAX, 1)?;
        Ok(Self { stream: source.into_stream(), element, dimension, rows: 0, pending: None })
    }

    /// Reads the next row into `values`. `false` at the end of the file.
    fn read_row(&mut self, values: &mut [u8]) -> Result<Result<bool, RowFault>, FileFault> {
        let mut prefix = [0; 4];
        match fill(&mut self.stream, &mut prefix)? {
            0 => return Ok(Ok(false)),
            4 => self.rows += 1,
            _ => return Ok(Err(RowFault::CutShort)),
        }
        // A row that claimed more could swallow the next, and so renumber all that follow.
        let actual = checked(i32::from_le_bytes(prefix), self.dimension, self.rows)? as usize;
        if actual < self.dimension as usize {
            read_up_to(&mut self.stream, actual * self.element.bytes)?;
            return Ok(Err(RowFault::Dimension { field: String::new(), actual, expected: self.dimension }));
        }
        let is_whole = fill(&mut self.stream, values)? == values.len();
        Ok(if is_whole { Ok(true) } else { Err(RowFault::CutShort) })
    }
}

fn checked(claimed: i32, most: u32, row: u64) -> Result<u32, FileFault> {
    let dimension = u32::try_from(claimed).ok().filter(|dimension| (1..=most).contains(dimension));
    dimension.ok_or(FileFault::Dimension { row, claimed: claimed.into(), most })
}

impl Reader for Vecs {
    fn next(&mut self) -> Result<Option<Entry>, FileFault> {
        let row_bytes = self.dimension as usize * self.element.bytes;
        let (mut block, mut row) = (Vec::new(), vec![0; row_bytes]);
        while self.pending.is_none() && block.len() < block_rows(self.element, self.dimension) * row_bytes {
            match self.read_row(&mut row) {
                Ok(Ok(true)) => block.extend_from_slice(&row),
                Ok(Ok(false)) => break,
                Ok(Err(fault)) => self.pending = Some(Ok(fault)),
                Err(FileFault::Io(error)) => return Err(error.into()),
                Err(fault) => self.pending = Some(Err(fault)),
            }
        }
        if !block.is_empty() {
            return Ok(self.element.matrix(self.dimension, block.into()).map(Entry::Block));
        }
        Ok(self.pending.take().transpose()?.map(|fault| Entry::Row { line: None, row: Err(fault) }))
    }
}
