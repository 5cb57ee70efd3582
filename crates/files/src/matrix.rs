//! Files that hold one matrix and nothing else: `.npy`, `.fbin` and its kin, `.fvecs` and `.bvecs`.

use std::io::Read;
use std::iter;
use std::sync::Arc;

use truenear_core::Matrix;
use truenear_core::limits::DIMENSION_MAX;
use truenear_core::npy::{Header, NpyError};

use crate::context::Context;
use crate::record::{Row, Rows};
use crate::source::{Source, Stream, read_up_to};
use crate::vector::Vector;
use crate::{Dtype, FileFault, RowFault};

/// A matrix, some rows at a time.
pub type Blocks = Box<dyn Iterator<Item = Result<Matrix, FileFault>> + Send>;

/// The first row and the number of rows of each block, which has at most a million values.
pub fn spans(rows: u64, dimension: u32) -> impl Iterator<Item = (u64, usize)> {
    let step = ((1 << 20) / dimension.max(1) as usize).clamp(1, 4096);
    (0..rows).step_by(step).map(move |first| (first, (rows - first).min(step as u64) as usize))
}

pub fn rows(blocks: Blocks, context: Arc<Context>) -> Rows {
    let entries = move |block: Matrix| {
        (0..block.rows())
            .map(|row| (None, Row::bare(Vector::Dense(block.slice(row..row + 1)), &context)))
            .collect()
    };
    Box::new(blocks.map(move |block| block.map(&entries)))
}

pub fn npy(source: Source) -> Result<Blocks, FileFault> {
    let header = Header::parse(&source.start)?;
    if !header.is_column_major() {
        source.plain.as_ref().map_or(Ok(()), |file| header.check_length(file.bytes))?;
        let dtype = Dtype { element: header.element(), is_bf16: false };
        return by_rows(
            source.into_stream(header.data_offset()),
            dtype,
            header.rows(),
            header.dimension().into(),
        );
    }
    let file = source.into_seekable()?;
    header.check_length(file.bytes)?;
    Ok(Box::new(spans(header.rows(), header.dimension()).map(move |(first, rows)| {
        let mut block = Vec::new();
        for column in header.spans(first..first + rows as u64) {
            file.at(column.start).take(column.end - column.start).read_to_end(&mut block)?;
        }
        Ok(header.decode(block.into())?)
    })))
}

/// The header is the number of rows and their dimension, each as a little-endian u32.
pub fn bin(source: Source, dtype: Dtype) -> Result<Blocks, FileFault> {
    const HEADER_BYTES: usize = 8;
    let &[rows, dimension, ..] = source.start.as_chunks().0 else {
        return Err(FileFault::CutShort("its header"));
    };
    let (rows, dimension) = (u64::from(u32::from_le_bytes(rows)), u32::from_le_bytes(dimension));
    let promised = u128::from(rows) * u128::from(dimension) * dtype.element.bytes as u128;
    let actual = source.plain.as_ref().map(|file| file.bytes - HEADER_BYTES as u64);
    if let Some(actual) = actual.filter(|&actual| u128::from(actual) != promised) {
        return Err(NpyError::Size { rows, dimension, promised, actual }.into());
    }
    by_rows(source.into_stream(HEADER_BYTES), dtype, rows, dimension.into())
}

/// Reads a stream that holds exactly `promised` rows.
pub fn by_rows(mut stream: Stream, dtype: Dtype, promised: u64, dimension: i64) -> Result<Blocks, FileFault> {
    let dimension = checked(dimension, DIMENSION_MAX, 1)?;
    let row_bytes = dimension as usize * dtype.element.bytes;
    Ok(Box::new(spans(promised, dimension).map(move |(first, rows)| {
        let block = read_up_to(&mut stream, rows * row_bytes)?;
        if block.len() < rows * row_bytes {
            return Err(FileFault::EndsEarly { row: first + (block.len() / row_bytes) as u64 + 1, promised });
        }
        // Reading to the end also verifies a compressed file's checksum, before its last block is used.
        if first + rows as u64 == promised && !read_up_to(&mut stream, 1)?.is_empty() {
            return Err(FileFault::Surplus(promised));
        }
        Ok(dtype.matrix(dimension, block.into()).expect("it has whole rows"))
    })))
}

/// Each row is its dimension, as a little-endian i32, and then its values.
pub fn vecs(source: Source, dtype: Dtype, context: Arc<Context>) -> Result<Rows, FileFault> {
    let first = source.start.first_chunk().map_or(1, |&bytes| i32::from_le_bytes(bytes));
    let (most, mut stream, mut row) = (checked(first.into(), DIMENSION_MAX, 1)?, source.into_stream(0), 0);
    let mut next = move || {
        row += 1;
        let dimension = match read_up_to(&mut stream, 4)?[..] {
            [] => return Ok(None),
            // A row that claimed more than the first could swallow the next, and so renumber all that follow.
            [a, b, c, d] => checked(i32::from_le_bytes([a, b, c, d]).into(), most, row)?,
            _ => most,
        };
        let values = read_up_to(&mut stream, dimension as usize * dtype.element.bytes)?;
        let vector = dtype.matrix(dimension, values.into()).filter(|vector| vector.rows() == 1);
        let vector = vector.map(Vector::Dense).ok_or(RowFault::CutShort);
        Ok(Some(vec![(None, vector.and_then(|vector| Row::bare(vector, &context)))]))
    };
    Ok(Box::new(iter::from_fn(move || next().transpose())))
}

pub fn checked(claimed: i64, most: u32, row: u64) -> Result<u32, FileFault> {
    let dimension = u32::try_from(claimed).ok().filter(|dimension| (1..=most).contains(dimension));
    dimension.ok_or(FileFault::Dimension { row, claimed, most })
}
