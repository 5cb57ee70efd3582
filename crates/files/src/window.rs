//! Text as UTF-8, through a window that holds at least one whole row.

use std::io::{self, Read};

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::Encoding;
use crate::source::{Seekable, Stream};

/// The longest row: room for a full payload beside the widest vectors.
const ROW_BYTES_MAX: usize = 16 << 20;

pub struct Window {
    /// `None` once it has ended.
    stream: Option<Stream>,
    buffer: Vec<u8>,
    start: usize,
    /// The line on which the window begins.
    pub line: u64,
}

impl Window {
    /// A byte-order mark beats `encoding`. UTF-8 passes unchecked, so that a fault in it spoils only its row.
    pub fn open(bytes: Stream, encoding: Option<Encoding>) -> io::Result<Self> {
        let encoding = encoding.map(|given| given.0).filter(|&given| given != UTF_8);
        let mut builder = DecodeReaderBytesBuilder::new();
        let text =
            builder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true).build(bytes);
        let mut window = Self { stream: Some(Box::new(text)), buffer: Vec::new(), start: 0, line: 1 };
        window.consume(0).map(|()| window)
    }

    /// A second window on the same text. What neither holds yet goes to a temporary file.
    pub fn fork(&mut self) -> io::Result<Self> {
        let rest = self.stream.as_mut().map(Seekable::copy_of).transpose()?;
        let stream = || rest.clone().map(|rest| Box::new(rest) as Stream);
        self.stream = stream();
        Ok(Self { stream: stream(), buffer: self.buffer.clone(), ..*self })
    }

    /// As much as a row may take. It is empty only at the end of the file.
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.buffer.len().min(self.start + ROW_BYTES_MAX)]
    }

    /// Whether [`Self::bytes`] reaches the end of the file.
    pub fn is_last(&self) -> bool {
        self.stream.is_none() && self.buffer.len() - self.start <= ROW_BYTES_MAX
    }

    /// Holds `bytes` of the text, or all that is left of it, and gives what is held.
    pub fn hold(&mut self, bytes: usize) -> io::Result<&[u8]> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        let wanted = bytes.saturating_sub(self.buffer.len());
        if let Some(stream) = &mut self.stream
            && stream.take(wanted as u64).read_to_end(&mut self.buffer)? < wanted
        {
            self.stream = None;
        }
        Ok(&self.buffer)
    }

    pub fn consume(&mut self, bytes: usize) -> io::Result<()> {
        let ahead = &self.buffer[self.start..];
        let ends_line =
            |&at: &usize| ahead[at] == b'\n' || (ahead[at] == b'\r' && ahead.get(at + 1) != Some(&b'\n'));
        self.line += (0..bytes).filter(ends_line).count() as u64;
        self.start += bytes;
        if self.stream.is_some() && self.buffer.len() - self.start <= ROW_BYTES_MAX {
            self.hold(2 * ROW_BYTES_MAX)?;
        }
        Ok(())
    }

    /// Consumes bytes for as long as they pass, however many.
    pub fn skip_while(&mut self, passes: impl Fn(u8) -> bool) -> io::Result<()> {
        while let bytes @ 1.. = self.bytes().iter().take_while(|&&byte| passes(byte)).count() {
            self.consume(bytes)?;
        }
        Ok(())
    }

    pub fn skip_line(&mut self) -> io::Result<()> {
        self.skip_while(|byte| !is_line_end(byte))
    }
}

pub fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Without the line's end.
pub fn line_length(text: &[u8]) -> usize {
    text.iter().take_while(|&&byte| !is_line_end(byte)).count()
}
