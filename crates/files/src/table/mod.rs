//! CSV, TSV and their kin.

mod dialect;
mod kinds;
mod sniff;
mod split;

use self::dialect::Dialect;
use self::kinds::Tally;
use self::sniff::{Found, UNNAMED, sniff};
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
    notes: Vec<String>,
}

impl Table {
    /// Decides everything from the first window of text.
    pub fn open(mut window: Window, is_tsv: bool, options: &ReadOptions) -> Result<Self, FileFault> {
        while window.widen()? {}
        let beyond = if window.is_last() { Beyond::Nothing } else { Beyond::TooMuch };
        let Some(Found { mut dialect, offset, note, .. }) = sniff(window.bytes(), beyond, is_tsv, options)?
        else {
            return Ok(Self { window, parts: None, within_line: false, notes: Vec::new() });
        };
        dialect.layout.check_options(options)?;
        window.consume(offset);
        let mut splitter = Splitter::new(dialect.delimiter);
        let mut notes: Vec<_> = note.map(str::to_owned).into_iter().collect();
        notes.extend(survey(&mut dialect, &mut splitter, window.bytes(), beyond));
        Ok(Self { window, parts: Some((splitter, dialect)), within_line: false, notes })
    }
}

/// Finds the columns' kinds, and drops those without a name that are empty or only count the rows.
fn survey(dialect: &mut Dialect, splitter: &mut Splitter, mut text: &[u8], beyond: Beyond) -> Vec<String> {
    /// Narrow rows fill the window with more cells than are worth a look.
    const ROWS_MAX: u64 = 100_000;
    let width = dialect.layout.names.len();
    let (mut tallies, mut filled) = (vec![Tally::default(); width], vec![false; width]);
    let (mut rows, mut counts_from) = (0, [true; 2]);
    while let Some(bytes) = splitter.split(text, beyond).filter(|_| !text.is_empty() && rows < ROWS_MAX) {
        text = &text[bytes..];
        let cells = splitter.cells();
        if splitter.is_blank()
            || cells.as_ref().is_ok_and(|cells| dialect.is_no_row(cells) || dialect.is_totals(cells))
        {
            continue;
        }
        rows += 1;
        let Ok(mut record) = cells.and_then(|cells| dialect.fit(cells)) else { continue };
        for (first, counts) in (0..).zip(&mut counts_from) {
            *counts &= record.cells[0].parse() == Ok(first + rows - 1);
        }
        // A bad row, such as one of units, tells nothing about the rows that will be kept.
        if dialect.layout.vectors(&mut record).is_err() {
            continue;
        }
        for &column in dialect.layout.id.iter().chain(&dialect.layout.payload) {
            tallies[column].add(&record.cells[column]);
            filled[column] |= !record.cells[column].is_empty();
        }
    }
    let has_header = !dialect.header.is_empty();
    dialect.layout.drop_payload(|at, name| {
        let is_unnamed = (name.starts_with(UNNAMED) && dialect.header.get(at).is_some_and(String::is_empty))
            || name.starts_with("Unnamed: ");
        has_header && is_unnamed && (!filled[at] || (at == 0 && counts_from.contains(&true)))
    });
    kinds::decide(dialect, &tallies)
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
            let Some(bytes) = split_row(window, splitter)? else {
                *within_line = true;
                return Ok(Some(Entry::Row { line, row: Err(RowFault::TooLong) }));
            };
            window.consume(bytes);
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

    fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }
}

/// `None` if the row is too long.
fn split_row(window: &mut Window, splitter: &mut Splitter) -> Result<Option<usize>, FileFault> {
    loop {
        let beyond = if window.is_last() { Beyond::Nothing } else { Beyond::More };
        if let Some(bytes) = splitter.split(window.bytes(), beyond) {
            return Ok(Some(bytes));
        }
        if !window.widen()? {
            return Ok(splitter.split(window.bytes(), Beyond::TooMuch));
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
