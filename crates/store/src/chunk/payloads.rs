//! Finding and reading payloads.
//!
//! A payload's address is its offset in all the collection's logs laid end to end, as they were when this
//! process first saw it. Addresses are not stored. Only a chunk that has been rewritten since needs a table.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use truenear_core::Payload;

use crate::chunk::Chunk;
use crate::disk::folder::DataFile;
use crate::error::{Result, StoreError};
use crate::record::{Entry, PAYLOAD_HEADER_BYTES, PayloadRef, payload_item};

/// A scan reads through a gap up to this size, and this much at a time.
const SCAN_GAP_BYTES: u64 = 8 << 10;
const SCAN_READ_BYTES: u64 = 1 << 20;

/// Where a rewritten chunk's payloads now lie. Both columns ascend.
#[derive(Default)]
pub(crate) struct Moved {
    addresses: Vec<u64>,
    offsets: Vec<u32>,
}

impl Moved {
    pub fn push(&mut self, address: u64, offset: u64) {
        self.addresses.push(address);
        self.offsets.push(offset.try_into().expect("a chunk is far smaller than 4 GiB"));
    }
}

/// Translates between addresses and offsets in one chunk's log.
#[derive(Clone)]
pub(crate) struct Addresses {
    /// No payload here has a lower address, and every payload in an older chunk has.
    pub first: u64,
    moved: Option<Arc<Moved>>,
}

impl Addresses {
    pub fn direct(first: u64) -> Self {
        Self { first, moved: None }
    }

    pub fn moved(first: u64, mut moved: Moved) -> Self {
        moved.addresses.shrink_to_fit();
        moved.offsets.shrink_to_fit();
        Self { first, moved: Some(Arc::new(moved)) }
    }

    /// The reference to the payload of `entry`, which lies at `offset` if there is one.
    pub fn reference(&self, entry: &Entry, offset: u64) -> Result<PayloadRef> {
        let Some(payload @ [_, ..]) = entry.head else { return Ok(PayloadRef::EMPTY) };
        let Some(moved) = &self.moved else { return Ok(PayloadRef::new(self.first + offset, payload.len())) };
        let index = moved.offsets.binary_search(&(offset as u32)).map_err(|_| unknown_payload())?;
        Ok(PayloadRef::new(moved.addresses[index], payload.len()))
    }

    fn offset(&self, address: u64) -> Option<u64> {
        let Some(moved) = &self.moved else { return Some(address - self.first) };
        moved.addresses.binary_search(&address).ok().map(|index| moved.offsets[index].into())
    }
}

fn unknown_payload() -> StoreError {
    StoreError::Misuse("a payload was asked of a reader that does not hold it")
}

/// Reads every payload that was live when it was made. It keeps their logs on disk while it is held.
#[derive(Clone, Default)]
pub struct PayloadReader {
    logs: Arc<[(Addresses, Arc<DataFile>)]>,
}

/// A stretch of one log that surely covers a payload.
#[derive(Clone, Copy)]
struct Span {
    log: usize,
    offset: u64,
    end: u64,
}

impl PayloadReader {
    pub(crate) fn new(chunks: &[Chunk]) -> Self {
        Self { logs: chunks.iter().map(|chunk| (chunk.addresses.clone(), chunk.log.clone())).collect() }
    }

    fn locate(&self, payload: PayloadRef) -> Result<Span> {
        let older = self.logs.partition_point(|(addresses, _)| addresses.first <= payload.address());
        let log = older.checked_sub(1).ok_or_else(unknown_payload)?;
        let offset = self.logs[log].0.offset(payload.address()).ok_or_else(unknown_payload)?;
        Ok(Span { log, offset, end: offset + PAYLOAD_HEADER_BYTES as u64 + payload.bytes() })
    }

    fn fill(&self, span: Span, buffer: &mut Vec<u8>) -> Result<&DataFile> {
        let log = &self.logs[span.log].1;
        buffer.resize((span.end - span.offset) as usize, 0);
        let count = log.read_some(span.offset, buffer)?;
        buffer.truncate(count);
        Ok(log)
    }

    /// One read and one checksum. An empty payload needs neither.
    pub fn read(&self, payload: PayloadRef) -> Result<Payload> {
        if payload.is_empty() {
            return Ok(Payload::default());
        }
        let span = self.locate(payload)?;
        let mut buffer = Vec::new();
        let log = self.fill(span, &mut buffer)?;
        let size = payload_item(&buffer).map_err(|flaw| log.damaged(span.offset, flaw))?.len();
        Ok(Payload::from_stored(Bytes::from(buffer).slice(PAYLOAD_HEADER_BYTES..PAYLOAD_HEADER_BYTES + size)))
    }

    /// Gives them all if the system has them in memory, and never waits for the disk. Any fault is left for
    /// [`Self::read`] to report.
    pub fn read_cached(&self, payloads: &[PayloadRef]) -> Option<Vec<Payload>> {
        let room = |payload: &PayloadRef| PAYLOAD_HEADER_BYTES + payload.bytes() as usize;
        let mut buffer = BytesMut::zeroed(payloads.iter().map(room).sum());
        let read = |payload: &PayloadRef| {
            if payload.is_empty() {
                return Some(Payload::default());
            }
            let (span, mut item) = (self.locate(*payload).ok()?, buffer.split_to(room(payload)));
            let count = self.logs[span.log].1.read_cached(span.offset, &mut item);
            let end = PAYLOAD_HEADER_BYTES + payload_item(&item[..count]).ok()?.len();
            Some(Payload::from_stored(item.freeze().slice(PAYLOAD_HEADER_BYTES..end)))
        };
        payloads.iter().map(read).collect()
    }

    /// Visits each payload's index in `payloads` and its JSON text, in disk order and with few reads.
    pub fn scan(&self, payloads: &[PayloadRef], mut visit: impl FnMut(usize, &[u8])) -> Result<()> {
        let mut order: Vec<usize> = (0..payloads.len()).collect();
        order.sort_unstable_by_key(|&index| payloads[index]);
        let (empty, mut rest) = order.split_at(order.partition_point(|&index| payloads[index].is_empty()));
        empty.iter().for_each(|&index| visit(index, Payload::default().json()));
        let (mut buffer, mut offsets) = (Vec::new(), Vec::new());
        while let Some(span) = self.next_run(rest.iter().map(|&index| payloads[index]), &mut offsets)? {
            let log = self.fill(span, &mut buffer)?;
            for (&index, &offset) in rest.iter().zip(&offsets) {
                let bytes = buffer.get((offset - span.offset) as usize..).unwrap_or_default();
                visit(index, payload_item(bytes).map_err(|flaw| log.damaged(offset, flaw))?);
            }
            rest = &rest[offsets.len()..];
        }
        Ok(())
    }

    /// The span of as many of the next payloads as one read should take, with their offsets.
    fn next_run(
        &self,
        sorted: impl Iterator<Item = PayloadRef>,
        offsets: &mut Vec<u64>,
    ) -> Result<Option<Span>> {
        offsets.clear();
        let mut run = None;
        for payload in sorted {
            let span = self.locate(payload)?;
            let run = run.get_or_insert(span);
            if span.log != run.log
                || span.offset > run.end + SCAN_GAP_BYTES
                || span.offset > run.offset + SCAN_READ_BYTES
            {
                break;
            }
            run.end = run.end.max(span.end);
            offsets.push(span.offset);
        }
        Ok(run)
    }
}
