//! A pass over a table before its rows are used, which decides the type of each column.

use std::io;

use super::dialect::{Dialect, NULL_ESCAPE, unescape};
use super::kinds::{self, Tally};
use super::sniff::UNNAMED;
use super::spellings::Spellings;
use super::split::Splitter;
use crate::window::Window;

/// Rows that are read even if every column has shown itself to be text, so that the notes rest on enough cells.
const ROWS_MIN: u64 = 1000;

struct Evidence {
    /// For each column.
    tallies: Vec<Tally>,
    spellings: Spellings,
    rows: u64,
    /// Whether the first column has counted the rows so far, from 0 and from 1.
    counts_from: [bool; 2],
    /// Whether a cell was `\N`, and whether every backslash began an escape. Together they mark a database's dump.
    has_null_escape: bool,
    escapes_are_valid: bool,
}

/// Sets the types of the columns, and drops those without a name that are empty or only count the rows. Gives
/// notes for the user. The window stays where it is.
pub fn infer_types(
    dialect: &mut Dialect,
    splitter: &mut Splitter,
    window: &mut Window,
) -> io::Result<Vec<String>> {
    let mut evidence = Evidence {
        tallies: vec![Tally::default(); dialect.layout.names.len()],
        spellings: Spellings::default(),
        rows: 0,
        counts_from: [true; 2],
        has_null_escape: false,
        escapes_are_valid: dialect.delimiter == b'\t',
    };
    window.look_ahead(|ahead| evidence.read(dialect, splitter, ahead))?;
    let Evidence { tallies, spellings, counts_from, has_null_escape, escapes_are_valid, .. } = evidence;
    let has_header = !dialect.header.is_empty();
    dialect.layout.drop_payload(|at, name| {
        let is_unnamed = (name.starts_with(UNNAMED) && dialect.header.get(at).is_some_and(String::is_empty))
            || name.starts_with("Unnamed: ");
        has_header && is_unnamed && (!tallies[at].is_filled || (at == 0 && counts_from.contains(&true)))
    });
    let mut notes = kinds::decide(dialect, &tallies, &spellings.into_merges()?);
    dialect.has_escapes = has_null_escape && escapes_are_valid;
    if dialect.has_escapes {
        notes.push(
            r"`\N` is read as null, and `\n`, `\t` and `\\` are unescaped, as in PostgreSQL's text format"
                .into(),
        );
    }
    Ok(notes)
}

impl Evidence {
    fn read(&mut self, dialect: &Dialect, splitter: &mut Splitter, window: &mut Window) -> io::Result<()> {
        let layout = &dialect.layout;
        let columns: Vec<usize> = layout.id.iter().chain(&layout.payload).copied().collect();
        let is_decided = |evidence: &Self| {
            let are_text = columns.iter().all(|&at| layout.as_text[at] || evidence.tallies[at].is_text());
            columns.is_empty() || (are_text && evidence.rows >= ROWS_MIN && !evidence.escapes_are_valid)
        };
        while !is_decided(self) && (!window.bytes().is_empty() || window.widen()?) {
            if !splitter.take_row(window)? {
                window.skip_line()?;
                continue;
            }
            let cells = splitter.cells();
            if splitter.is_blank()
                || cells.as_ref().is_ok_and(|cells| dialect.is_no_row(cells) || dialect.is_totals(cells))
            {
                continue;
            }
            self.rows += 1;
            let Ok(mut record) = cells.and_then(|cells| dialect.fit(cells)) else { continue };
            for (first, counts) in (0..).zip(&mut self.counts_from) {
                *counts = *counts && record.cells[0].parse() == Ok(first + self.rows - 1);
            }
            // A bad row, such as one of units, must not decide a type. Finding out is slow, so it is done only
            // for a row that could change one.
            let is_usual = columns.iter().all(|&at| self.tallies[at].is_usual(&record.cells[at]));
            if !is_usual && layout.vectors(&mut record).is_err() {
                continue;
            }
            for &column in &columns {
                let cell = &*record.cells[column];
                self.has_null_escape |= cell == NULL_ESCAPE;
                self.escapes_are_valid =
                    self.escapes_are_valid && (cell == NULL_ESCAPE || unescape(cell).is_some());
                if let Some(readings) = self.tallies[column].add(cell).filter(|_| !layout.as_text[column]) {
                    self.spellings.add(column, cell.trim(), &readings)?;
                }
            }
        }
        Ok(())
    }
}
