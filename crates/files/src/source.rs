//! A file's bytes: decompressed, counted, and spooled to disk for the formats that must seek.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use flate2::read::MultiGzDecoder;
use truenear_core::npy::HEADER_BYTES_MAX;

use crate::FileFault;

/// The name that stands for standard input.
pub const STANDARD_INPUT: &str = "-";
const GZIP_MAGIC: &[u8] = b"\x1f\x8b\x08";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";

pub type Stream = Box<dyn Read + Send>;

/// Bytes read so far, as they lie on disk. Clones share the count.
#[derive(Debug, Clone, Default)]
pub struct Progress(Arc<AtomicU64>);

impl Progress {
    pub fn bytes(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes as u64, Relaxed);
    }
}

/// The size of a regular file. Unlike a pipe, such a file can be read twice.
pub fn regular_size(path: &Path) -> Option<u64> {
    let found = path.metadata().ok().filter(|found| found.is_file() && path != Path::new(STANDARD_INPUT));
    found.map(|found| found.len())
}

/// Whether it is a regular file that is not compressed.
pub fn is_plain(path: &Path) -> io::Result<bool> {
    Ok(regular_size(path).is_some() && Source::open(path, &Progress::default())?.length().is_some())
}

pub struct Source {
    /// The first bytes, decompressed.
    start: Vec<u8>,
    rest: Stream,
    /// Set if the bytes lie in a regular file just as they are read.
    plain: Option<Seekable>,
    /// Set if the bytes come from a regular file, which can be opened again.
    pub path: Option<PathBuf>,
}

impl Source {
    pub fn open(path: &Path, progress: &Progress) -> io::Result<Self> {
        let (stream, plain): (Stream, _) = if path == Path::new(STANDARD_INPUT) {
            (Box::new(io::stdin()), None)
        } else {
            let file = File::open(path)?;
            let found = file.metadata()?;
            let plain = Seekable { file: file.try_clone()?, bytes: found.len(), progress: progress.clone() };
            (Box::new(file), found.is_file().then_some(plain))
        };
        let path = plain.is_some().then(|| path.to_owned());
        let source = Self::begin(Box::new(Counted(stream, progress.clone())), plain, path.clone())?;
        let unpacked: Stream = if source.start.starts_with(GZIP_MAGIC) {
            Box::new(MultiGzDecoder::new(source.into_stream()))
        } else if source.start.starts_with(ZSTD_MAGIC) {
            Box::new(zstd::Decoder::new(source.into_stream())?)
        } else {
            return Ok(source);
        };
        Self::begin(Box::new(Unpacked(unpacked)), None, path)
    }

    fn begin(mut rest: Stream, plain: Option<Seekable>, path: Option<PathBuf>) -> io::Result<Self> {
        Ok(Self { start: read_up_to(&mut rest, HEADER_BYTES_MAX)?, rest, plain, path })
    }

    pub fn start(&self) -> &[u8] {
        &self.start
    }

    /// Known only for a regular file that is not compressed.
    pub fn length(&self) -> Option<u64> {
        self.plain.as_ref().map(|plain| plain.bytes)
    }

    pub fn into_stream(self) -> Stream {
        self.into_stream_from(0)
    }

    /// Without the first `skipped` bytes of [`Self::start`].
    pub fn into_stream_from(mut self, skipped: usize) -> Stream {
        self.start.drain(..skipped);
        Box::new(Cursor::new(self.start).chain(BufReader::new(self.rest)))
    }

    /// Copies what cannot seek to a temporary file, but no more than `bytes_max` of it.
    pub fn into_seekable(mut self, bytes_max: u64) -> Result<Seekable, FileFault> {
        if let Some(plain) = self.plain.take() {
            return Ok(plain);
        }
        let mut file = temporary_file()?;
        let bytes = io::copy(&mut self.into_stream().take(bytes_max), &mut file)?;
        Ok(Seekable { file, bytes, progress: Progress::default() })
    }
}

pub fn temporary_file() -> io::Result<File> {
    tempfile::tempfile().map_err(|error| {
        io::Error::new(error.kind(), format!("cannot make a temporary file under TMPDIR: {error}"))
    })
}

pub struct Seekable {
    file: File,
    pub bytes: u64,
    progress: Progress,
}

impl Seekable {
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.progress.add(buffer.len());
        self.file.read_exact_at(buffer, offset)
    }

    /// Not counted as progress.
    pub fn peek_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.read_at(buffer, offset)
    }
}

/// Gives fewer bytes only at the end of the stream.
pub fn read_up_to(stream: &mut Stream, bytes: usize) -> io::Result<Vec<u8>> {
    let mut buffer = vec![0; bytes];
    let filled = fill(stream, &mut buffer)?;
    buffer.truncate(filled);
    Ok(buffer)
}

/// Fills less than the whole buffer only at the end of the stream.
pub fn fill(stream: &mut Stream, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match stream.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(read) => filled += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

struct Counted(Stream, Progress);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&read| self.1.add(read))
    }
}

/// Marks a decompressor's errors as damage to the compressed data.
struct Unpacked(Stream);

impl Read for Unpacked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            io::Error::new(error.kind(), format!("its compressed data is damaged or cut short: {error}"))
        })
    }
}
