//! Splits a table's text into rows of cells, with the parser of the `csv` crate.
//!
//! That parser accepts anything, so a stray quote would swallow rows unseen. Its field-level interface shows each
//! cell as it was written, which finds such a quote, and also tells which cells may be trimmed.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use crate::RowFault;
use crate::record::COLUMNS_MAX;
use crate::window::is_line_end;

pub struct Splitter {
    delimiter: u8,
    /// Whether a backslash escapes a quote, as Spark has it.
    has_escapes: bool,
    has_quotes: bool,
    /// Without quoting, and with it.
    parsers: [Reader; 2],
    unquoted: Vec<u8>,
}

impl Splitter {
    pub fn new(delimiter: u8, has_escapes: bool, has_quotes: bool) -> Self {
        // PostgreSQL's text format, which has tabs and escapes, has no quotes.
        let has_quotes = has_quotes && !(has_escapes && delimiter == b'\t');
        let escape = has_escapes.then_some(b'\\');
        let parser =
            |quoting| ReaderBuilder::new().delimiter(delimiter).quoting(quoting).escape(escape).build();
        Self { delimiter, has_escapes, has_quotes, parsers: [false, true].map(parser), unquoted: Vec::new() }
    }

    /// The cells of the first row of `text`, which is the end of the file if `is_last`, and that row's length. A row
    /// that cannot be split is one line long, and has no length here. A blank one has no cells.
    pub fn split(&mut self, text: &[u8], is_last: bool) -> Result<(Vec<Vec<u8>>, usize), RowFault> {
        match self.split_by(self.has_quotes, text, is_last) {
            // Many writers of TSV never quote, so that a cell may just begin with a quotation mark.
            Err(RowFault::Quoting | RowFault::EscapedQuote) if b"\t ".contains(&self.delimiter) => {
                self.split_by(false, text, is_last)
            }
            split => split,
        }
    }

    fn split_by(
        &mut self,
        quoting: bool,
        text: &[u8],
        is_last: bool,
    ) -> Result<(Vec<Vec<u8>>, usize), RowFault> {
        let (parser, mut cells, mut at) = (&mut self.parsers[usize::from(quoting)], Vec::new(), 0);
        parser.reset();
        if self.unquoted.len() <= text.len() {
            self.unquoted = vec![0; text.len() + 1];
        }
        loop {
            at += text[at..].iter().take_while(|&&byte| byte == b' ').count();
            if cells.is_empty() && text.get(at).is_none_or(|&byte| is_line_end(byte)) {
                return Ok((cells, text.len().min(at + 1)));
            }
            let is_quoted = quoting && text.get(at) == Some(&b'"');
            let (result, read, written) = parser.read_field(&text[at..], &mut self.unquoted);
            let (raw, ends_row) = match result {
                ReadFieldResult::Field { record_end } => (&text[at..at + read.saturating_sub(1)], record_end),
                _ if is_last => (&text[at..], true),
                _ => return Err(if is_quoted { RowFault::Quoting } else { RowFault::TooLong }),
            };
            let cell = &self.unquoted[..written];
            let cell = match str::from_utf8(cell) {
                _ if is_quoted => within_quotes(raw, cell, self.has_escapes)?,
                // Among words with their vectors, a no-break space is a word.
                Ok(text) if self.delimiter != b' ' => text.trim().as_bytes(),
                _ => cell,
            };
            if is_quoted && swallows_a_row(self.delimiter, text, raw) {
                return Err(RowFault::Quoting);
            }
            if cells.len() == COLUMNS_MAX {
                return Err(RowFault::TooManyCells(COLUMNS_MAX));
            }
            cells.push(cell.to_vec());
            at += read;
            if ends_row {
                // A lone `""` is how writers spell a null that is a whole row.
                if !(is_quoted && cells.len() == 1) && cells.iter().all(|cell| cell.trim_ascii().is_empty()) {
                    cells.clear();
                }
                return Ok((cells, at));
            }
        }
    }
}

/// A quoted cell without the spaces after its closing quote. `raw` is the cell as it was written.
fn within_quotes<'a>(raw: &[u8], cell: &'a [u8], has_escapes: bool) -> Result<&'a [u8], RowFault> {
    let trimmed = raw.trim_ascii_end();
    let quotes = |text: &[u8]| text.iter().filter(|&&byte| byte == b'"').count();
    let escaped = raw.windows(2).filter(|pair| pair == b"\\\"").count();
    let doubled =
        quotes(trimmed) + if has_escapes { escaped.min(quotes(cell)) } else { 0 } == 2 + 2 * quotes(cell);
    match cell.len().checked_sub(raw.len() - trimmed.len()) {
        Some(length) if doubled && trimmed.ends_with(b"\"") => Ok(&cell[..length]),
        _ => Err(if escaped > 0 && !has_escapes { RowFault::EscapedQuote } else { RowFault::Quoting }),
    }
}

/// Whether a cell of the first row of `text` is more likely two stray quotes, lines apart, than quoted text.
fn swallows_a_row(delimiter: u8, text: &[u8], cell: &[u8]) -> bool {
    if !b"\t ".contains(&delimiter) || !cell.iter().copied().any(is_line_end) {
        return false;
    }
    let tabs = |line: &[u8]| line.iter().filter(|&&byte| byte == b'\t').count();
    let mut lines = text.split(|&byte| is_line_end(byte)).filter(|line| !line.is_empty());
    let are_alike = lines.next().zip(lines.next()).is_some_and(|(a, b)| tabs(a) == tabs(b) && b[0] != b'\t');
    delimiter == b' ' || (are_alike && tabs(cell) > 0)
}
