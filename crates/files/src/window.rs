//! Text as UTF-8, through a window that holds at least one whole row.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};
use std::path::PathBuf;

use encoding_rs::{Decoder, DecoderResult, UTF_8, UTF_16BE, UTF_16LE};

use crate::limits::ROW_BYTES_MAX;
use crate::source::{Progress, Source, Stream, fill, read_up_to, temporary_file};
use crate::{Encoding, FileFault};

const READ_BYTES: usize = 256 << 10;

pub struct Window {
    stream: Stream,
    /// The bytes taken from `stream` so far.
    read_bytes: u64,
    /// How to read the same text again, unless it comes from a pipe.
    origin: Option<(PathBuf, Option<Encoding>)>,
    /// Gets a copy of all that is read.
    recording: Option<File>,
    buffer: Vec<u8>,
    start: usize,
    ended: bool,
    line: u64,
    after_return: bool,
}

impl Window {
    /// A byte-order mark beats `encoding`. Bytes that the encoding does not have stay invalid.
    pub fn open(source: Source, encoding: Option<Encoding>) -> Result<Self, FileFault> {
        let (start, origin) = (source.start(), source.path.clone().map(|path| (path, encoding)));
        if start.starts_with(b"\xff\xfe\0\0") || start.starts_with(b"\0\0\xfe\xff") {
            return Err(FileFault::Unsupported { kind: "UTF-32 text", advice: "save it as UTF-8" });
        }
        let (encoding, mark_bytes) = encoding_rs::Encoding::for_bom(start)
            .unwrap_or_else(|| (encoding.map_or_else(|| unmarked_encoding(start), |given| given.0), 0));
        let mut stream = source.into_stream_from(mark_bytes);
        if encoding != UTF_8 {
            let decoder = Some(encoding.new_decoder_without_bom_handling());
            stream = Box::new(Transcoded { stream, decoder, decoded: Cursor::default() });
        }
        Ok(Self { origin, ..Self::over(stream) })
    }

    fn over(stream: Stream) -> Self {
        let (origin, recording, buffer) = (None, None, Vec::new());
        Self {
            stream,
            read_bytes: 0,
            origin,
            recording,
            buffer,
            start: 0,
            ended: false,
            line: 1,
            after_return: false,
        }
    }

    /// Lets `look` read the rest of the text through another window, and leaves this one where it is. A regular
    /// file is read twice. Of a pipe, as much as `look` reads is kept in a temporary file.
    pub fn look_ahead(&mut self, look: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        let mut ahead =
            Self { buffer: self.bytes().to_vec(), ended: self.ended, ..Self::over(Box::new(io::empty())) };
        match &self.origin {
            _ if self.ended => {}
            Some((path, encoding)) => {
                let again = Self::open(Source::open(path, &Progress::default())?, *encoding);
                ahead.stream = Box::new(UpToDamage(Some(again.map_err(io::Error::other)?.stream)));
                io::copy(&mut ahead.stream.by_ref().take(self.read_bytes), &mut io::sink())?;
            }
            None => {
                ahead.recording = Some(temporary_file()?);
                std::mem::swap(&mut ahead.stream, &mut self.stream);
            }
        }
        look(&mut ahead)?;
        if let Some(mut recording) = ahead.recording {
            recording.rewind()?;
            let rest = ahead.stream.take(if ahead.ended { 0 } else { u64::MAX });
            self.stream = Box::new(recording.chain(rest));
        }
        Ok(())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Whether [`Self::bytes`] reaches the end of the file.
    pub fn is_last(&self) -> bool {
        self.ended
    }

    /// The line on which [`Self::bytes`] begins.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// Reads more. `false` if the file has ended or the window has its largest size.
    pub fn widen(&mut self) -> io::Result<bool> {
        let held = self.bytes().len();
        if self.ended || held > ROW_BYTES_MAX {
            return Ok(false);
        }
        self.buffer.drain(..std::mem::take(&mut self.start));
        let wanted = (2 * held).clamp(READ_BYTES, ROW_BYTES_MAX + 1);
        self.buffer.resize(wanted, 0);
        let read = fill(&mut self.stream, &mut self.buffer[held..]);
        self.buffer.truncate(held + read.as_ref().map_or(0, |&read| read));
        let read = read?;
        (self.ended, self.read_bytes) = (held + read < wanted, self.read_bytes + read as u64);
        if let Some(recording) = &mut self.recording {
            recording.write_all(&self.buffer[held..])?;
        }
        Ok(true)
    }

    pub fn consume(&mut self, bytes: usize) {
        let consumed = &self.buffer[self.start..self.start + bytes];
        for &byte in consumed {
            self.line += u64::from(byte == b'\r' || (byte == b'\n' && !self.after_return));
            self.after_return = byte == b'\r';
        }
        self.start += bytes;
    }

    /// Consumes bytes for as long as they pass, however many, and gives the next.
    pub fn skip_while(&mut self, passes: impl Fn(u8) -> bool) -> io::Result<Option<u8>> {
        loop {
            let found = self.bytes().iter().position(|&byte| !passes(byte));
            self.consume(found.unwrap_or(self.bytes().len()));
            if found.is_some() || !self.widen()? {
                return Ok(self.bytes().first().copied());
            }
        }
    }

    pub fn skip_line(&mut self) -> io::Result<()> {
        self.skip_while(|byte| !is_line_end(byte)).map(drop)
    }

    pub fn starts_with(&mut self, prefix: &[u8]) -> io::Result<bool> {
        while self.bytes().len() < prefix.len() && self.widen()? {}
        Ok(self.bytes().starts_with(prefix))
    }
}

pub fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Tables and JSON begin with ASCII, so UTF-16 shows as a zero in every other byte.
fn unmarked_encoding(start: &[u8]) -> &'static encoding_rs::Encoding {
    match start {
        [1..128, 0, 1..128, 0, ..] => UTF_16LE,
        [0, 1..128, 0, 1..128, ..] => UTF_16BE,
        _ => UTF_8,
    }
}

/// Ends at the first error, and leaves it for the real reading to report after the rows before it.
struct UpToDamage(Option<Stream>);

impl Read for UpToDamage {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.as_mut().map_or(Ok(0), |stream| stream.read(buffer));
        self.0.take_if(|_| read.is_err());
        Ok(read.unwrap_or(0))
    }
}

struct Transcoded {
    stream: Stream,
    /// `None` once the stream has ended.
    decoder: Option<Decoder>,
    decoded: Cursor<Vec<u8>>,
}

impl Read for Transcoded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        /// This byte never occurs in UTF-8, so the row that holds it is reported as bad.
        const INVALID: u8 = 0xff;
        loop {
            let read = self.decoded.read(buffer)?;
            let Some(decoder) = self.decoder.as_mut().filter(|_| read == 0 && !buffer.is_empty()) else {
                return Ok(read);
            };
            let input = read_up_to(&mut self.stream, READ_BYTES)?;
            let (mut unread, last) = (&input[..], input.is_empty());
            let (mut decoded, mut piece) = (Vec::new(), [0; 4096]);
            loop {
                let (result, read, written) =
                    decoder.decode_to_utf8_without_replacement(unread, &mut piece, last);
                decoded.extend_from_slice(&piece[..written]);
                unread = &unread[read..];
                match result {
                    DecoderResult::InputEmpty => break,
                    DecoderResult::OutputFull => {}
                    DecoderResult::Malformed(..) => decoded.push(INVALID),
                }
            }
            self.decoded = Cursor::new(decoded);
            if last {
                self.decoder = None;
            }
        }
    }
}
