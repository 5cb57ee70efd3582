//! A file's bytes: decompressed, counted, and copied to disk for the formats that must seek.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use flate2::read::MultiGzDecoder;
use truenear_core::npy::HEADER_BYTES_MAX;

pub type Stream = Box<dyn Read + Send>;

/// Bytes read so far, as they lie on disk. Clones share the count.
#[derive(Debug, Clone, Default)]
pub struct Progress(Arc<AtomicU64>);

impl Progress {
    pub fn bytes(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes as u64, Relaxed);
    }
}

pub struct Source {
    /// The first bytes, decompressed.
    pub start: Vec<u8>,
    rest: Stream,
    /// Set if the bytes lie in a regular file just as they are read.
    pub plain: Option<Seekable>,
}

impl Source {
    pub fn new(mut rest: Stream, plain: Option<Seekable>) -> io::Result<Self> {
        let source = Self { start: read_up_to(&mut rest, HEADER_BYTES_MAX)?, rest, plain };
        let mut unpacked: Stream = match source.start[..] {
            [0x1f, 0x8b, 0x08, ..] => Box::new(MultiGzDecoder::new(source.into_stream(0))),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::new(source.into_stream(0))?),
            _ => return Ok(source),
        };
        let mut rest = reading(move |buffer| {
            let damaged = |error| format!("its compressed data is damaged or cut short: {error}");
            unpacked.read(buffer).map_err(|error| io::Error::new(error.kind(), damaged(error)))
        });
        Ok(Self { start: read_up_to(&mut rest, HEADER_BYTES_MAX)?, rest, plain: None })
    }

    /// Without the first `skipped` bytes of `start`.
    pub fn into_stream(mut self, skipped: usize) -> Stream {
        Box::new(Cursor::new(self.start.split_off(skipped)).chain(BufReader::new(self.rest)))
    }

    pub fn into_seekable(mut self) -> io::Result<Seekable> {
        self.plain.take().map_or_else(|| Seekable::copy_of(&mut self.into_stream(0)), Ok)
    }
}

/// A regular file. Each clone has a position of its own.
#[derive(Clone)]
pub struct Seekable {
    file: Arc<File>,
    pub bytes: u64,
    position: u64,
    progress: Progress,
}

impl Seekable {
    pub fn new(file: File, progress: Progress) -> io::Result<Self> {
        Ok(Self { bytes: file.metadata()?.len(), file: Arc::new(file), position: 0, progress })
    }

    pub fn copy_of(stream: &mut impl Read) -> io::Result<Self> {
        let mut file = temporary_file()?;
        io::copy(stream, &mut file)?;
        Self::new(file, Progress::default())
    }

    pub fn at(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }

    pub fn into_source(self) -> io::Result<Source> {
        Source::new(Box::new(self.clone()), Some(self))
    }
}

impl Read for Seekable {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read_at(buffer, self.position)?;
        self.progress.add(read);
        self.position += read as u64;
        Ok(read)
    }
}

impl Seek for Seekable {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.bytes.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(self.position)
    }
}

pub fn temporary_file() -> io::Result<File> {
    tempfile::tempfile().map_err(|error| {
        io::Error::new(error.kind(), format!("cannot make a temporary file under TMPDIR: {error}"))
    })
}

/// Gives fewer bytes only at the end of the stream.
pub fn read_up_to(stream: &mut impl Read, bytes: usize) -> io::Result<Vec<u8>> {
    // A size that a damaged file claims must not be allocated.
    let mut buffer = Vec::with_capacity(bytes.min(16 << 20));
    stream.take(bytes as u64).read_to_end(&mut buffer).map(|_| buffer)
}

/// The stream whose reads call `read`.
pub fn reading(read: impl FnMut(&mut [u8]) -> io::Result<usize> + Send + 'static) -> Stream {
    struct Reading<F>(F);
    impl<F: FnMut(&mut [u8]) -> io::Result<usize>> Read for Reading<F> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0(buffer)
        }
    }
    Box::new(Reading(read))
}
