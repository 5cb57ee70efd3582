//! Keeps the Parquet library within the file and within a bound on memory, whatever the headers claim.

use std::cell::Cell;
use std::io::{self, BufReader, Read};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once};

use bytes::Bytes;
use parquet::basic::{Compression, Encoding, Type};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::data_type::ByteArray;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};
use parquet::schema::types::ColumnDescPtr;

use super::delta;
use super::unpack::Codec;
use crate::FileFault;
use crate::source::Seekable;

/// The metadata, and the decoders and pages in use over all columns, with the page being unpacked.
pub const HELD_BYTES_MAX: usize = 320 << 20;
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

/// Turns the panics with which the library meets some damage into errors, and keeps them off the terminal.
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

/// The memory held while one row group is read. Clones share it.
#[derive(Clone, Default)]
pub struct Budget(Arc<AtomicUsize>);

impl Budget {
    pub fn holding(bytes: usize) -> Self {
        Self(Arc::new(bytes.into()))
    }

    fn take(&self, bytes: usize) -> Result<()> {
        self.check(bytes)?;
        self.0.fetch_add(bytes, Relaxed);
        Ok(())
    }

    fn check(&self, more: usize) -> Result<()> {
        if self.0.load(Relaxed).saturating_add(more) <= HELD_BYTES_MAX {
            return Ok(());
        }
        let advice =
            "write the file with smaller pages or row groups, or leave columns out with --skip-column";
        let fault = FileFault::TooLarge { what: "a page of each column", limit: HELD_BYTES_MAX, advice };
        Err(ParquetError::External(Box::new(fault)))
    }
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

/// Reads a page's header, and notes its size on the way, since the library allocates that unasked.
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
    u32::try_from(delta::varint(&mut &*size)?).ok().map(|size| size as usize >> 1)
}

/// One column's pages, charged to the budget.
pub struct Pages {
    inner: SerializedPageReader<Chunk>,
    column: ColumnDescPtr,
    /// Set if `inner` gives the pages as they are stored.
    codec: Option<Codec>,
    claimed_bytes: Arc<AtomicUsize>,
    budget: Budget,
    /// What a dictionary entry takes once decoded.
    entry_bytes: usize,
    /// The same for a value with its levels.
    level_bytes: usize,
    page_bytes: usize,
    /// The encoding of the last page, if an empty page can take its place.
    replaceable: Option<Encoding>,
    reading: Arc<Reading>,
}

/// What a column's pages and its leaf tell each other about the row being read.
#[derive(Default)]
pub struct Reading {
    /// What it would take if it had every value of the pages loaded for it.
    pub bytes: AtomicUsize,
    /// Set when the library was given an empty page, at which it returns as if the column had ended.
    pub is_paused: AtomicBool,
}

impl Pages {
    pub fn open(
        file: &Arc<Seekable>,
        column: &ColumnChunkMetaData,
        budget: &Budget,
        reading: Arc<Reading>,
    ) -> Result<Self> {
        budget.take(DECODERS_BYTES)?;
        let claimed_bytes = Arc::<AtomicUsize>::default();
        let chunk =
            Chunk { file: file.clone(), budget: budget.clone(), claimed_bytes: claimed_bytes.clone() };
        let entry_bytes = match column.column_type() {
            Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY => size_of::<ByteArray>(),
            _ => 0,
        };
        let value_bytes = if column.column_type() == Type::FLOAT { 4 } else { entry_bytes.max(8) };
        let codec = Codec::of(column.compression_codec());
        let compression = codec.map_or(column.compression(), |_| Compression::UNCOMPRESSED);
        let stored = column.clone().into_builder().set_compression(compression).build()?;
        Ok(Self {
            inner: SerializedPageReader::new(Arc::new(chunk), &stored, 0, None)?,
            column: column.column_descr_ptr(),
            codec,
            claimed_bytes,
            budget: budget.clone(),
            entry_bytes,
            level_bytes: value_bytes + 4,
            page_bytes: 0,
            replaceable: None,
            reading,
        })
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        // The library drops a page only for another, so it would hold two and a compressed one at once.
        if let Some(encoding) = self.replaceable.take() {
            self.budget.0.fetch_sub(std::mem::take(&mut self.page_bytes), Relaxed);
            self.reading.is_paused.store(true, Relaxed);
            return Ok(Some(empty_page(encoding)));
        }
        let is_empty = |page: &Page| page.is_data_page() && page.num_values() == 0;
        let Some(mut page) = self.inner.find(|page| !page.as_ref().is_ok_and(is_empty)).transpose()? else {
            return Ok(None);
        };
        if let Some(codec) = self.codec {
            codec.unpack(&mut page, self.claimed_bytes.load(Relaxed))?;
        }
        let (bytes, values) = (page.buffer().len(), page.num_values() as usize);
        let held = if page.is_dictionary_page() {
            if values > bytes {
                return Err(ParquetError::General(
                    "a dictionary claims more entries than it holds".to_owned(),
                ));
            }
            bytes + values * self.entry_bytes
        } else {
            let decoded = delta::measure(&page, &self.column, HELD_BYTES_MAX)
                .ok_or_else(|| ParquetError::General("a page of delta-encoded text is damaged".to_owned()))?;
            if self.column.max_rep_level() > 0 {
                // Runs and prefixes take next to no room in a page, and all of these may be one row's.
                let more = values.saturating_mul(self.level_bytes).saturating_add(decoded.prefix_bytes);
                let row_bytes = self.reading.bytes.load(Relaxed).saturating_add(more);
                self.reading.bytes.store(row_bytes, Relaxed);
                Budget::default().check(row_bytes)?;
            }
            let bytes = bytes.saturating_add(decoded.length_bytes);
            self.replaceable = Some(page.encoding())
                .filter(|it| matches!(it, Encoding::PLAIN | Encoding::BYTE_STREAM_SPLIT));
            self.budget.0.fetch_sub(std::mem::replace(&mut self.page_bytes, bytes), Relaxed);
            bytes
        };
        self.budget.take(held)?;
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
