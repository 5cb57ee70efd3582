//! A pass over tables before their rows are used, which decides the type of each column.

use std::collections::HashMap;
use std::io;

use truenear_core::Quoted;

use super::Table;
use super::dialect::{Dialect, NULL_ESCAPE, unescape};
use super::kinds::{self, Kind, Tally};
use super::sniff::UNNAMED;
use super::spellings::{Merges, Spellings};
use super::split::Splitter;
use crate::window::Window;

/// Rows that are read even if every column has shown itself to be text, so that the notes rest on enough cells.
const ROWS_MIN: u64 = 1000;
const ESCAPES_NOTE: &str =
    r"`\N` is read as null, and `\n`, `\t` and `\\` are unescaped, as in PostgreSQL's text format";

/// The types of an input's tables. Each table has its own, but cells that would merge are found across them all.
#[derive(Default)]
pub struct Inference {
    /// By the file's position in the input.
    tables: HashMap<usize, Types>,
    spellings: Spellings,
    merges: Merges,
}

#[derive(Default)]
struct Types {
    /// The id, and the payload's columns that are kept. Each has its kind, and why it is text if that may surprise.
    columns: HashMap<usize, (Kind, Option<String>)>,
    has_escapes: bool,
}

struct Evidence {
    /// For each column.
    tallies: Vec<Tally>,
    rows: u64,
    /// Whether the first column has counted the rows so far, from 0 and from 1.
    counts_from: [bool; 2],
    /// Whether a cell was `\N`, and whether every backslash began an escape. Together they mark a database's dump.
    has_null_escape: bool,
    escapes_are_valid: bool,
}

/// What a column is known by across files.
fn key_of(dialect: &Dialect, column: usize) -> &str {
    if dialect.layout.id == Some(column) { "" } else { &dialect.layout.names[column] }
}

impl Inference {
    pub fn has_read(&self, file: usize) -> bool {
        self.tables.contains_key(&file)
    }

    /// Reads a table that was just opened, and leaves it at its first row.
    pub fn read(&mut self, file: usize, table: &mut Table) -> io::Result<()> {
        let types = self.tables.entry(file).or_default();
        let Some((splitter, dialect)) = &mut table.parts else { return Ok(()) };
        let mut evidence = Evidence {
            tallies: vec![Tally::default(); dialect.layout.names.len()],
            rows: 0,
            counts_from: [true; 2],
            has_null_escape: false,
            escapes_are_valid: dialect.delimiter == b'\t',
        };
        table.window.look_ahead(|ahead| evidence.read(dialect, splitter, ahead, &mut self.spellings))?;
        types.has_escapes = evidence.has_null_escape && evidence.escapes_are_valid;
        types.columns = kinds::decide(dialect, &evidence.tallies);
        types.columns.retain(|&column, _| !evidence.is_filler(dialect, column));
        Ok(())
    }

    /// Sets the types of a table that has been read, and gives notes for the user.
    pub fn apply(&mut self, file: usize, table: &mut Table) -> io::Result<Vec<String>> {
        self.merges.extend(std::mem::take(&mut self.spellings).into_merges()?);
        let Types { mut columns, has_escapes } = self.tables.remove(&file).unwrap_or_default();
        let Some((_, dialect)) = &mut table.parts else { return Ok(Vec::new()) };
        dialect.has_escapes = has_escapes;
        dialect.layout.drop_payload(|column, _| !columns.contains_key(&column));
        let mut notes: Vec<_> =
            table.note.into_iter().chain(has_escapes.then_some(ESCAPES_NOTE)).map(str::to_owned).collect();
        for column in dialect.layout.used() {
            let Some((mut kind, mut reason)) = columns.remove(&column) else { continue };
            if let Some(number) =
                kind.style().and_then(|style| self.merges.get(&(key_of(dialect, column).to_owned(), style)))
            {
                (kind, reason) =
                    (Kind::Text, Some(format!("different cells would all become the number {number}")));
            }
            dialect.kinds[column] = kind;
            let name = Quoted(&dialect.layout.names[column]);
            notes.extend(reason.map(|reason| format!("column {name} is kept as text, since {reason}")));
        }
        Ok(notes)
    }
}

impl Evidence {
    /// Whether a column of the payload has no name, and is empty or only counts the rows.
    fn is_filler(&self, Dialect { header, layout, .. }: &Dialect, column: usize) -> bool {
        let name = &layout.names[column];
        let is_unnamed = header.get(column).is_some_and(|cell| cell.is_empty() && name.starts_with(UNNAMED))
            || name.starts_with("Unnamed: ");
        let counts_rows = column == 0 && self.counts_from.contains(&true);
        is_unnamed && layout.id != Some(column) && (counts_rows || !self.tallies[column].is_filled)
    }

    fn read(
        &mut self,
        dialect: &Dialect,
        splitter: &mut Splitter,
        window: &mut Window,
        spellings: &mut Spellings,
    ) -> io::Result<()> {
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
                    spellings.add(key_of(dialect, column), cell.trim(), &readings)?;
                }
            }
        }
        Ok(())
    }
}
