//! The form in which a sharded collection's snapshots and large writes lie in a bucket, so that a node downloads only the
//! dense vectors of its own shards.
//!
//! ```text
//! divided = "TNSHARDS" (stream:u8 length:u32 bytes)*
//! ```
//!
//! Streams 0 to 127 have the rows of each slice, and stream 128 has everything else. The whole is cut into parts between
//! two such runs, so any parts but those of stream 128 can be left out. Each part's tag names the slices that it has.

use std::io::{self, Read};

use bytes::{Buf, Bytes, BytesMut};

use crate::slices::{SLICES, Slices};

const MAGIC: &[u8; 8] = b"TNSHARDS";
const COMMON: usize = SLICES;
/// No run is longer, and a part is closed once it has this much.
const RUN_BYTES_MAX: usize = 1 << 20;
/// A smaller part goes on with the next shard, since a request costs more than these bytes.
const PART_BYTES_MIN: usize = 64 << 10;

/// A tag, and bytes. Tag 0 is for every reader, and any other is 256 times the first slice, plus one past the last.
pub type Part = (u32, Bytes);

pub type PartSink<'a> = Box<dyn FnMut(Part) -> io::Result<()> + Send + 'a>;

impl Slices {
    /// Whether a reader of these slices needs the part with this tag.
    pub fn needs_part(self, tag: u32) -> bool {
        tag == 0 || (tag / 256..tag % 256).any(|slice| self.contains(slice))
    }
}

pub(crate) fn is_divided(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// Gathers the streams, and cuts them into parts.
pub(crate) struct Divider<'a> {
    shards: usize,
    sink: PartSink<'a>,
    streams: Vec<Vec<u8>>,
    part: Vec<u8>,
}

impl<'a> Divider<'a> {
    pub fn new(shards: usize, sink: PartSink<'a>) -> Self {
        Self { shards, sink, streams: vec![Vec::new(); COMMON + 1], part: MAGIC.to_vec() }
    }

    pub fn push_common(&mut self, bytes: &[u8]) {
        self.streams[COMMON].extend_from_slice(bytes);
    }

    pub fn push_rows(&mut self, slice: u32, rows: &[u8]) {
        self.streams[slice as usize].extend_from_slice(rows);
    }

    /// Whether each shard has about a whole part by now.
    pub fn is_full(&self) -> bool {
        self.streams.iter().map(Vec::len).sum::<usize>() >= self.shards.max(8) * RUN_BYTES_MAX
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.write(COMMON, 0)?;
        self.close_part(0)?;
        let mut first = 0;
        for shard in 0..self.shards {
            let mut tag = 0;
            for slice in Slices::of_shard(shard, self.shards).iter() {
                first = if self.part.is_empty() { slice } else { first };
                tag = 256 * first + slice + 1;
                self.write(slice as usize, tag)?;
            }
            if self.part.len() >= PART_BYTES_MIN || shard + 1 == self.shards {
                self.close_part(tag)?;
            }
        }
        Ok(())
    }

    fn write(&mut self, stream: usize, tag: u32) -> io::Result<()> {
        for run in std::mem::take(&mut self.streams[stream]).chunks(RUN_BYTES_MAX) {
            if self.part.len() >= RUN_BYTES_MAX {
                self.close_part(tag)?;
            }
            self.part.push(stream as u8);
            self.part.extend((run.len() as u32).to_le_bytes());
            self.part.extend_from_slice(run);
        }
        Ok(())
    }

    fn close_part(&mut self, tag: u32) -> io::Result<()> {
        if self.part.is_empty() { Ok(()) } else { (self.sink)((tag, std::mem::take(&mut self.part).into())) }
    }
}

/// Reads the common stream, and hands out the rows of some slices. Input that is not divided passes through.
pub(crate) struct Joiner<R> {
    input: R,
    /// Set if the input is divided.
    pub slices: Option<Slices>,
    streams: Vec<BytesMut>,
}

impl<R: Read> Joiner<R> {
    pub fn plain(input: R) -> Self {
        Self { input, slices: None, streams: vec![BytesMut::new(); COMMON + 1] }
    }

    /// Divided input must have all the parts that `slices` need.
    pub fn new(input: R, slices: Slices) -> io::Result<Self> {
        let (mut joiner, mut start) = (Self::plain(input), Vec::new());
        joiner.input.by_ref().take(MAGIC.len() as u64).read_to_end(&mut start)?;
        match is_divided(&start) {
            true => joiner.slices = Some(slices),
            false => joiner.streams[COMMON].extend_from_slice(&start),
        }
        Ok(joiner)
    }

    /// Fills `rows` with the next rows of a slice.
    pub fn read_rows(&mut self, slice: u32, rows: &mut [u8]) -> io::Result<()> {
        while self.streams[slice as usize].len() < rows.len() {
            if !self.read_run()? {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        self.streams[slice as usize].copy_to_slice(rows);
        Ok(())
    }

    /// Gives false at the input's end.
    fn read_run(&mut self) -> io::Result<bool> {
        let (mut stream, mut length) = ([0], [0; 4]);
        if self.input.read(&mut stream)? == 0 {
            return Ok(false);
        }
        self.input.read_exact(&mut length)?;
        let (at, length) = (usize::from(stream[0]), u32::from_le_bytes(length) as usize);
        let stream = self.streams.get_mut(at).filter(|_| length <= RUN_BYTES_MAX);
        let stream = stream.ok_or(io::ErrorKind::InvalidData)?;
        let start = stream.len();
        stream.resize(start + length, 0);
        self.input.read_exact(&mut stream[start..])?;
        if at != COMMON && self.slices.is_some_and(|slices| !slices.contains(at as u32)) {
            stream.clear();
        }
        Ok(true)
    }
}

impl<R: Read> Read for Joiner<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while self.streams[COMMON].is_empty() {
            if self.slices.is_none() {
                return self.input.read(into);
            }
            if !self.read_run()? {
                break;
            }
        }
        let count = self.streams[COMMON].len().min(into.len());
        self.streams[COMMON].copy_to_slice(&mut into[..count]);
        Ok(count)
    }
}
