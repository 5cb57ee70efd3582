//! CSV, TSV and other delimited text.

mod dialect;
mod inference;
mod kinds;
mod sniff;
mod spellings;
mod split;

use self::dialect::Dialect;
pub use self::inference::Inference;
use self::sniff::{Sniffed, sniff};
use self::split::{Beyond, Splitter};
use crate::reader::{Entry, Reader};
use crate::window::Window;
use crate::{FileFault, ReadOptions, RowFault};

pub struct Table {
    window: Window,
    /// `None` if the file is empty.
    parts: Option<(Splitter, Dialect)>,
    /// The last row was too long to find its end.
    within_line: bool,
    note: Option<&'static str>,
}

impl Table {
    /// Finds the delimiter and the header from the first window of text.
    pub fn open(mut window: Window, is_tsv: bool, options: &ReadOptions) -> Result<Self, FileFault> {
        while window.widen()? {}
        let beyond = if window.is_last() { Beyond::Nothing } else { Beyond::TooMuch };
        let Some(Sniffed { dialect, offset, note, .. }) = sniff(window.bytes(), beyond, is_tsv, options)?
        else {
            return Ok(Self { window, parts: None, within_line: false, note: None });
        };
        dialect.layout.check_options(options)?;
        window.consume(offset);
        let parts = Some((Splitter::new(dialect.delimiter), dialect));
        Ok(Self { window, parts, within_line: false, note })
    }
}

impl Reader for Table {
    fn next(&mut self) -> Result<Option<Entry>, FileFault> {
        let Self { window, parts: Some((splitter, dialect)), within_line, .. } = self else {
            return Ok(None);
        };
        if std::mem::take(within_line) {
            window.skip_line()?;
        }
        loop {
            if window.bytes().is_empty() && !window.widen()? {
                return Ok(None);
            }
            let line = Some(window.line());
            if !splitter.take_row(window)? {
                *within_line = true;
                return Ok(Some(Entry::Row { line, row: Err(RowFault::TooLong) }));
            }
            let row = match splitter.cells() {
                _ if splitter.is_blank() => continue,
                Ok(cells) if dialect.is_no_row(&cells) => continue,
                Ok(cells) if dialect.is_totals(&cells) && is_at_end(window, splitter)? => {
                    Err(RowFault::Totals(dialect.layout.names[0].clone()))
                }
                cells => cells.and_then(|cells| dialect.layout.row(&mut dialect.fit(cells)?)),
            };
            return Ok(Some(Entry::Row { line, row }));
        }
    }
}

fn is_at_end(window: &mut Window, splitter: &Splitter) -> Result<bool, FileFault> {
    let is_empty = |window: &Window| {
        window.bytes().iter().all(|&byte| byte.is_ascii_whitespace() || byte == splitter.delimiter())
    };
    while is_empty(window) && window.widen()? {}
    Ok(is_empty(window))
}
