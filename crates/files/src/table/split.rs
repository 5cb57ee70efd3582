//! Splits a table's text into rows of cells.

use std::borrow::Cow;
use std::io;
use std::ops::Range;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use crate::RowFault;
use crate::window::{Window, is_line_end};

/// Cells kept of one row. Any more are only counted.
const CELLS_MAX: usize = 65_536;

pub type Cells<'a> = Vec<Cow<'a, str>>;

/// What follows the text in the buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Beyond {
    More,
    /// More, but no row may be longer than the buffer.
    TooMuch,
    Nothing,
}

pub struct Splitter {
    delimiter: u8,
    quoted: Reader,
    /// Many writers of TSV never quote, so that a cell may just begin with a quotation mark.
    literal: Option<Reader>,
    text: Vec<u8>,
    /// Each cell's place in `text`, and whether it was quoted.
    cells: Vec<(Range<usize>, bool)>,
    count: usize,
    malformed: bool,
}

enum Stop {
    Open,
    Malformed,
}

impl Splitter {
    pub fn new(delimiter: u8) -> Self {
        let reader = |quoting| ReaderBuilder::new().delimiter(delimiter).quoting(quoting).build();
        let literal = matches!(delimiter, b'\t' | b' ').then(|| reader(false));
        let (text, cells) = (Vec::new(), Vec::new());
        Self { delimiter, quoted: reader(true), literal, text, cells, count: 0, malformed: false }
    }

    /// Splits the first row of `input`, and gives its length, or `None` if it needs more text. A row with a
    /// stray quote is one line long, so that it cannot swallow the next.
    pub fn split(&mut self, input: &[u8], beyond: Beyond) -> Option<usize> {
        let mut split = self.split_by(true, input, beyond);
        if matches!(split, Err(Stop::Malformed)) && self.literal.is_some() {
            split = self.split_by(false, input, beyond);
        }
        self.malformed = split.is_err();
        match split {
            Ok(bytes) => Some(bytes),
            Err(Stop::Open) => None,
            Err(Stop::Malformed) => {
                let line_end = input.iter().position(|&byte| is_line_end(byte));
                line_end.or((beyond == Beyond::Nothing).then_some(input.len()))
            }
        }
    }

    /// Splits the window's first row, and consumes it. `false` if the row is too long, which leaves it there.
    pub fn take_row(&mut self, window: &mut Window) -> io::Result<bool> {
        let bytes = loop {
            let beyond = if window.is_last() { Beyond::Nothing } else { Beyond::More };
            if let Some(bytes) = self.split(window.bytes(), beyond) {
                break Some(bytes);
            }
            if !window.widen()? {
                break self.split(window.bytes(), Beyond::TooMuch);
            }
        };
        Ok(bytes.map(|bytes| window.consume(bytes)).is_some())
    }

    fn split_by(&mut self, quoting: bool, input: &[u8], beyond: Beyond) -> Result<usize, Stop> {
        let reader = self.literal.as_mut().filter(|_| !quoting).unwrap_or(&mut self.quoted);
        reader.reset();
        self.cells.clear();
        self.count = 0;
        self.text.resize(self.text.len().max(input.len() + 1), 0);
        let (mut at, mut filled) = (0, 0);
        loop {
            at += input[at..].iter().take_while(|&&byte| byte == b' ').count();
            match input.get(at) {
                None if beyond != Beyond::Nothing => return Err(Stop::Open),
                None if self.count == 0 => return Ok(at),
                Some(&byte) if self.count == 0 && is_line_end(byte) => return Ok(at + 1),
                _ => {}
            }
            let is_quoted = quoting && input.get(at) == Some(&b'"');
            let (result, read, written) = reader.read_field(&input[at..], &mut self.text[filled..]);
            let (raw, is_last) = match (result, beyond) {
                (ReadFieldResult::Field { record_end }, _) => {
                    (&input[at..at + read.saturating_sub(1)], record_end)
                }
                (_, Beyond::Nothing) => (&input[at..], true),
                (_, Beyond::TooMuch) if is_quoted => return Err(Stop::Malformed),
                _ => return Err(Stop::Open),
            };
            let mut cell = filled..filled + written;
            if is_quoted {
                if swallows_a_row(self.delimiter, input, raw) {
                    return Err(Stop::Malformed);
                }
                cell.end -= padding_after_quote(raw, &self.text[cell.clone()]).ok_or(Stop::Malformed)?;
            }
            (at, filled) = (at + read, cell.end);
            self.count += 1;
            if self.count <= CELLS_MAX {
                self.cells.push((cell, is_quoted));
            }
            if is_last {
                return Ok(at);
            }
        }
    }

    pub fn delimiter(&self) -> u8 {
        self.delimiter
    }

    /// Whether the last row split holds nothing. A lone `""` is how writers spell a null that is a whole row.
    pub fn is_blank(&self) -> bool {
        let is_empty = |(cell, _): &(Range<usize>, bool)| self.text[cell.clone()].trim_ascii().is_empty();
        !self.malformed && !matches!(self.cells[..], [(_, true)]) && self.cells.iter().all(is_empty)
    }

    /// The cells of the last row split. Those that were not quoted are trimmed.
    pub fn cells(&self) -> Result<Cells<'_>, RowFault> {
        if self.malformed {
            return Err(RowFault::Quoting);
        }
        if self.count > CELLS_MAX {
            return Err(RowFault::TooManyCells(CELLS_MAX));
        }
        let cells = self.cells.iter().map(|(cell, is_quoted)| {
            let text = str::from_utf8(&self.text[cell.clone()]).map_err(|_| RowFault::InvalidText)?;
            Ok(Cow::Borrowed(if *is_quoted { text } else { text.trim() }))
        });
        cells.collect()
    }

    /// As [`Self::cells`], for a first look, with U+FFFD for what is not text.
    pub fn lossy_cells(&self) -> Vec<String> {
        let text = |(cell, _): &(Range<usize>, bool)| {
            String::from_utf8_lossy(&self.text[cell.clone()]).trim().to_owned()
        };
        self.cells.iter().filter(|_| !self.malformed).map(text).collect()
    }
}

/// Whether a cell of the first row of `input` is more likely two stray quotes, lines apart, than quoted text.
fn swallows_a_row(delimiter: u8, input: &[u8], cell: &[u8]) -> bool {
    if !matches!(delimiter, b'\t' | b' ') || !cell.iter().copied().any(is_line_end) {
        return false;
    }
    let tabs = |line: &[u8]| line.iter().filter(|&&byte| byte == b'\t').count();
    let mut lines = input.split(|&byte| is_line_end(byte)).filter(|line| !line.is_empty());
    let are_alike = lines.next().zip(lines.next()).is_some_and(|(a, b)| tabs(a) == tabs(b) && b[0] != b'\t');
    delimiter == b' ' || (are_alike && tabs(cell) > 0)
}

/// The spaces after a quoted cell's closing quote, or `None` if the cell is not quoted correctly.
fn padding_after_quote(raw: &[u8], unquoted: &[u8]) -> Option<usize> {
    let trimmed = raw.trim_ascii_end();
    let inner = trimmed.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    let quotes = |text: &[u8]| text.iter().filter(|&&byte| byte == b'"').count();
    (!inner.contains(&b'"') || quotes(inner) == 2 * quotes(unquoted)).then_some(raw.len() - trimmed.len())
}
