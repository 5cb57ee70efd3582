//! Keeps the Parquet library within the file and within a bound on memory, whatever the headers claim.

use std::cell::Cell;
use std::io::{self, BufReader, Read};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Once};

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::data_type::ByteArray;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};
use parquet::schema::types::ColumnDescPtr;

use super::budget::{Budget, HELD_BYTES_MAX};
use super::unpack::Codec;
use super::{delta, integers, levels};
use crate::FileFault;
use crate::source::Seekable;

/// What the library keeps for an open column, apart from its pages.
const DECODERS_BYTES: usize = 8 << 10;

impl From<ParquetError> for FileFault {
    fn from(error: ParquetError) -> Self {
        match error {
            ParquetError::External(cause) => {
                cause.downcast().map_or_else(|other| Self::Parquet(other.to_string()), |own| *own)
            }
            ParquetError::General(problem) | ParquetError::EOF(problem) => Self::Parquet(problem),
            other => Self::Parquet(other.to_string()),
        }
    }
}

/// Turns the panics with which the library meets some damage into errors, and keeps their messages off the terminal.
pub fn guarded<T>(read: impl FnOnce() -> Result<T, FileFault>) -> Result<T, FileFault> {
    thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_GUARDED.get() {
                usual(info);
            }
        }));
    });
    IS_GUARDED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    IS_GUARDED.set(false);
    outcome.unwrap_or_else(|_| Err(FileFault::Parquet("its data does not match its headers".to_owned())))
}

/// The file, as one column's reader sees it.
struct Chunk {
    file: Arc<Seekable>,
    budget: Budget,
    /// What the page whose header was read last claims to unpack to.
    claimed_bytes: Arc<AtomicUsize>,
}

impl Length for Chunk {
    fn len(&self) -> u64 {
        self.file.bytes
    }
}

impl ChunkReader for Chunk {
    type T = BufReader<HeaderBytes>;

    fn get_read(&self, offset: u64) -> Result<Self::T> {
        let header =
            HeaderBytes { file: self.file.clone(), offset, claimed_bytes: Some(self.claimed_bytes.clone()) };
        Ok(BufReader::with_capacity(1024, header))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> Result<Bytes> {
        if offset.saturating_add(length as u64) > self.file.bytes {
            return Err(ParquetError::EOF("a page lies beyond the end of the file".to_owned()));
        }
        self.budget.check(length + self.claimed_bytes.load(Relaxed))?;
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes.into())
    }
}

/// Reads a page's header, and notes its size on the way, since the library allocates that much without checking it.
struct HeaderBytes {
    file: Arc<Seekable>,
    offset: u64,
    claimed_bytes: Option<Arc<AtomicUsize>>,
}

impl Read for HeaderBytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.peek_at(buffer, self.offset)?;
        self.offset += read as u64;
        if let Some(claimed_bytes) = self.claimed_bytes.take() {
            let size = unpacked_size(&buffer[..read])
                .ok_or_else(|| io::Error::other("a page's header is damaged"))?;
            claimed_bytes.store(size, Relaxed);
        }
        Ok(read)
    }
}

/// A header opens with two Thrift i32 fields: the page's type, and its size as a zigzag varint.
fn unpacked_size(header: &[u8]) -> Option<usize> {
    const NEXT_I32: u8 = 0x15;
    let [NEXT_I32, 0..0x80, NEXT_I32, size @ ..] = header else { return None };
    u32::try_from(integers::varint(&mut &*size)?).ok().map(|size| size as usize >> 1)
}

/// One column's pages, charged to the budget.
pub struct Pages {
    inner: SerializedPageReader<Chunk>,
    column: ColumnDescPtr,
    /// Set if `inner` gives the pages as they are stored.
    codec: Option<Codec>,
    claimed_bytes: Arc<AtomicUsize>,
    budget: Budget,
    page_bytes: usize,
    /// For the longest row so far, whose buffers are kept.
    row_bytes: usize,
    /// At most what the last row of the last page takes, with the pages that it keeps alive.
    unfinished_bytes: usize,
    /// The encoding of the last page, if an empty page can take its place.
    replaceable: Option<Encoding>,
    /// Set when the library was given an empty page, at which it returns as if the column had ended.
    is_paused: Arc<AtomicBool>,
}

impl Pages {
    pub fn open(
        file: &Arc<Seekable>,
        column: &ColumnChunkMetaData,
        budget: &Budget,
        is_paused: Arc<AtomicBool>,
    ) -> Result<Self> {
        budget.take(DECODERS_BYTES)?;
        let claimed_bytes = Arc::<AtomicUsize>::default();
        let chunk =
            Chunk { file: file.clone(), budget: budget.clone(), claimed_bytes: claimed_bytes.clone() };
        let codec = Codec::of(column.compression_codec());
        let compression = codec.map_or(column.compression(), |_| Compression::UNCOMPRESSED);
        let stored = column.clone().into_builder().set_compression(compression).build()?;
        Ok(Self {
            inner: SerializedPageReader::new(Arc::new(chunk), &stored, 0, None)?,
            column: column.column_descr_ptr(),
            codec,
            claimed_bytes,
            budget: budget.clone(),
            page_bytes: 0,
            row_bytes: 0,
            unfinished_bytes: 0,
            replaceable: None,
            is_paused,
        })
    }

    /// What a value takes once decoded, and how much of its page it keeps alive.
    fn value_costs(&self, page: &Page) -> (usize, usize) {
        match self.column.physical_type() {
            Type::BOOLEAN => (1, 0),
            Type::INT32 | Type::FLOAT => (4, 0),
            Type::INT64 | Type::DOUBLE => (8, 0),
            Type::INT96 => (12, 0),
            Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY => (size_of::<ByteArray>(), page.buffer().len()),
        }
    }

    fn charge_dictionary(&self, page: &Page) -> Result<()> {
        let (bytes, entries) = (page.buffer().len(), page.num_values() as usize);
        if entries > bytes {
            return Err(ParquetError::General("a dictionary claims more entries than it holds".to_owned()));
        }
        let (entry_bytes, kept_bytes) = self.value_costs(page);
        self.budget.check(bytes + entries * entry_bytes)?;
        self.budget.take(kept_bytes + entries * entry_bytes)
    }

    /// Runs and prefixes take next to no room in a page, so a row can be far larger than its pages.
    fn charge_data(&mut self, page: &Page) -> Result<()> {
        let damaged = |part| ParquetError::General(format!("a page's {part} are damaged"));
        let (rows, values) = levels::read(page, &self.column).ok_or_else(|| damaged("levels"))?;
        let delta::Decoded { length_bytes, copies } =
            delta::measure(page.encoding(), values, HELD_BYTES_MAX).ok_or_else(|| damaged("text lengths"))?;
        self.budget.give_back(std::mem::take(&mut self.page_bytes));
        let page_bytes = page.buffer().len().saturating_add(length_bytes);
        self.budget.take(page_bytes)?;
        self.page_bytes = page_bytes;

        let (value_bytes, kept_bytes) = self.value_costs(page);
        let part_bytes = rows.longest * (value_bytes + 2 * size_of::<i16>())
            + copies.sum.min(rows.longest.saturating_mul(copies.longest));
        let whole_bytes = part_bytes + if rows.continues { self.unfinished_bytes } else { 0 };
        self.unfinished_bytes = kept_bytes + if rows.begins { part_bytes } else { whole_bytes };
        // The decoder also holds the last copy of the row before.
        let more = (whole_bytes + copies.longest).saturating_sub(self.row_bytes);
        self.budget.take(more)?;
        self.row_bytes += more;
        Ok(())
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        // The library drops a page only once it has the next, so it would hold two pages and a compressed one.
        if let Some(encoding) = self.replaceable.take() {
            self.budget.give_back(std::mem::take(&mut self.page_bytes));
            self.is_paused.store(true, Relaxed);
            return Ok(Some(empty_page(encoding)));
        }
        let is_empty = |page: &Page| page.is_data_page() && page.num_values() == 0;
        let Some(mut page) = self.inner.find(|page| !page.as_ref().is_ok_and(is_empty)).transpose()? else {
            return Ok(None);
        };
        if let Some(codec) = self.codec {
            codec.unpack(&mut page, self.claimed_bytes.load(Relaxed))?;
        }
        if page.is_dictionary_page() {
            self.charge_dictionary(&page)?;
        } else {
            self.charge_data(&page)?;
            self.replaceable = Some(page.encoding())
                .filter(|it| matches!(it, Encoding::PLAIN | Encoding::BYTE_STREAM_SPLIT));
        }
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.inner.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.inner.skip_next_page()
    }
}

fn empty_page(encoding: Encoding) -> Page {
    Page::DataPageV2 {
        buf: Bytes::new(),
        num_values: 0,
        encoding,
        num_nulls: 0,
        num_rows: 0,
        def_levels_byte_len: 0,
        rep_levels_byte_len: 0,
        is_compressed: false,
        statistics: None,
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
