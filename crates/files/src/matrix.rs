//! `.npy` and `.fbin`: a header, then a matrix.

use truenear_core::limits::DIMENSION_MAX;
use truenear_core::npy::{Element, Header};

use crate::FileFault;
use crate::limits::{BLOCK_BYTES, BLOCK_ROWS_MAX};
use crate::reader::{Entry, Reader};
use crate::source::{Seekable, Source, Stream, read_up_to};

/// Rows in a block, so that it stays within its size both as read and as float32.
pub fn block_rows(element: Element, dimension: u32) -> usize {
    (BLOCK_BYTES / (dimension as usize * element.bytes.max(size_of::<f32>()))).min(BLOCK_ROWS_MAX)
}

pub fn open_npy(source: Source) -> Result<Box<dyn Reader>, FileFault> {
    let header = Header::parse(source.start())?;
    source.length().map_or(Ok(()), |bytes| header.check_length(bytes))?;
    let (element, dimension, rows) = (header.element(), header.dimension(), header.rows());
    if !header.is_column_major() {
        let stream = source.into_stream_from(header.data_offset());
        return Ok(Box::new(ByRows { stream, element, dimension, rows, done: 0 }));
    }
    // One byte beyond the header's size is enough to show that the file is too long.
    let promised = rows.saturating_mul(u64::from(dimension) * element.bytes as u64);
    let file = source.into_seekable(promised.saturating_add(header.data_offset() as u64 + 1))?;
    header.check_length(file.bytes)?;
    Ok(Box::new(ByColumns { file, header, done: 0 }))
}

/// The header is the number of rows and their dimension, each as a little-endian u32.
pub fn open_fbin(source: Source) -> Result<Box<dyn Reader>, FileFault> {
    const HEADER_BYTES: usize = 8;
    let &[rows, dimension, ..] = source.start().as_chunks().0 else {
        return Err(FileFault::CutShort("its header"));
    };
    let (rows, dimension) = (u64::from(u32::from_le_bytes(rows)), u32::from_le_bytes(dimension));
    let element = Element::parse("<f4")?;
    let promised = u128::from(rows) * u128::from(dimension) * element.bytes as u128;
    let actual = source.length().map(|bytes| bytes.saturating_sub(HEADER_BYTES as u64));
    if let Some(actual) = actual.filter(|&actual| u128::from(actual) != promised) {
        return Err(FileFault::Size { rows, dimension, promised, actual });
    }
    if !(1..=DIMENSION_MAX).contains(&dimension) {
        return Err(FileFault::Dimension { row: 1, claimed: dimension.into(), most: DIMENSION_MAX });
    }
    let stream = source.into_stream_from(HEADER_BYTES);
    Ok(Box::new(ByRows { stream, element, dimension, rows, done: 0 }))
}

struct ByRows {
    stream: Stream,
    element: Element,
    dimension: u32,
    rows: u64,
    done: u64,
}

impl Reader for ByRows {
    fn next(&mut self) -> Result<Option<Entry>, FileFault> {
        let wanted = (self.rows - self.done).min(block_rows(self.element, self.dimension) as u64) as usize;
        let row_bytes = self.dimension as usize * self.element.bytes;
        let block = read_up_to(&mut self.stream, wanted * row_bytes)?;
        if block.len() < wanted * row_bytes {
            return Err(FileFault::EndsEarly {
                row: self.done + (block.len() / row_bytes) as u64 + 1,
                promised: self.rows,
            });
        }
        self.done += wanted as u64;
        // Reading to the end also verifies a compressed file's checksum, before its last block is used.
        if self.done == self.rows && !read_up_to(&mut self.stream, 1)?.is_empty() {
            return Err(FileFault::Surplus(self.rows));
        }
        Ok(self.element.matrix(self.dimension, block.into()).filter(|_| wanted > 0).map(Entry::Block))
    }
}

/// Fortran order: a block takes one read for each column.
struct ByColumns {
    file: Seekable,
    header: Header,
    done: u64,
}

impl Reader for ByColumns {
    fn next(&mut self) -> Result<Option<Entry>, FileFault> {
        let Self { file, header, done } = self;
        let rows = (header.rows() - *done).min(block_rows(header.element(), header.dimension()) as u64);
        if rows == 0 {
            return Ok(None);
        }
        let column_bytes = rows as usize * header.element().bytes;
        let mut block = vec![0; column_bytes * header.dimension() as usize];
        for (column, span) in block.chunks_mut(column_bytes).zip(header.spans(*done..*done + rows)) {
            file.read_exact_at(column, span.start)?;
        }
        *done += rows;
        Ok(Some(Entry::Block(header.decode(block.into())?)))
    }
}
