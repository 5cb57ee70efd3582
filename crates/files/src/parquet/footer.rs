//! Reads a file's metadata, after measuring what the library would make of them.

use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use super::abridge::{Abridged, abridge};
use super::budget::HELD_BYTES_MAX;
use crate::FileFault;
use crate::source::Seekable;

const STORED_BYTES_MAX: usize = 32 << 20;
/// Of groups within groups, since each takes a call on the stack. A list or a map counts as two.
const LEVELS_MAX: usize = 128;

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
    let Abridged { stored, decoded_bytes, levels } =
        abridge(&footer).ok_or_else(|| damaged("its footer is damaged"))?;
    drop(footer);
    if levels > LEVELS_MAX {
        return Err(FileFault::TooDeep { levels, limit: LEVELS_MAX });
    }
    at_most(decoded_bytes, HELD_BYTES_MAX)?;
    let metadata = ParquetMetaDataReader::decode_metadata(&stored)?;
    let rows: i128 = metadata.row_groups().iter().map(|group| i128::from(group.num_rows())).sum();
    if rows != metadata.file_metadata().num_rows().into() {
        return Err(damaged("its row groups do not add up to the rows that it claims"));
    }
    let chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
    if chunks.map(|chunk| chunk.byte_range()).any(|(start, bytes)| start.saturating_add(bytes) > offset) {
        return Err(damaged("a column claims more than the file holds"));
    }
    Ok((metadata, decoded_bytes))
}

fn damaged(problem: &str) -> FileFault {
    FileFault::Parquet(problem.to_owned())
}

fn at_most(bytes: usize, limit: usize) -> Result<(), FileFault> {
    let advice = "write the file with fewer columns or row groups, or as several files";
    if bytes <= limit { Ok(()) } else { Err(FileFault::TooLarge { what: "its footer", limit, advice }) }
}
