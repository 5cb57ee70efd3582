//! Text as UTF-8, through a window that holds at least one whole row.

use std::io::{self, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, UTF_8, UTF_16BE, UTF_16LE};

use crate::source::{Source, Stream, fill, read_up_to};
use crate::{Encoding, FileFault};

/// The longest row of a text file: room for a full payload beside the widest vectors.
pub const ROW_BYTES_MAX: usize = 16 << 20;
const READ_BYTES: usize = 256 << 10;

pub struct Window {
    stream: Stream,
    buffer: Vec<u8>,
    start: usize,
    ended: bool,
    line: u64,
    after_return: bool,
}

impl Window {
    /// A byte-order mark beats `encoding`. Bytes that the encoding does not have stay invalid.
    pub fn open(source: Source, encoding: Option<Encoding>) -> Result<Self, FileFault> {
        let start = source.start();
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
        Ok(Self { stream, buffer: Vec::new(), start: 0, ended: false, line: 1, after_return: false })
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
        self.ended = held + read? < wanted;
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

struct Transcoded {
    stream: Stream,
    /// `None` once the stream has ended.
    decoder: Option<Decoder>,
    decoded: Cursor<Vec<u8>>,
}

impl Read for Transcoded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        /// It is never part of UTF-8, so the row that holds it is found bad.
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
