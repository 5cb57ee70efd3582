//! A pass over tables before their rows are used, which decides the type of each column.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use tempfile::{SpooledTempFile, spooled_tempfile};
use truenear_core::Quoted;

use super::Table;
use super::dialect::{Dialect, NULL_ESCAPE, unescape};
use super::kinds::{Kind, Tally};
use super::sniff::UNNAMED;
use crate::record::Rows;

/// Rows that are read even if every column has shown itself to be text, so that the notes rest on enough cells.
const ROWS_MIN: u64 = 1000;

/// The types of an input's tables. Each table has its own, but cells that would merge are found across them all.
#[derive(Default)]
pub struct Inference {
    /// By the file's position in the input.
    pub tables: HashMap<usize, Evidence>,
    /// For each number, hashes of its column, its value and its spelling. Equal values meet in one part, and each
    /// part is small enough for memory.
    numbers: HashMap<u8, BufWriter<SpooledTempFile>>,
    /// The columns in which different cells, such as `1.10` and `1.1`, would become the same number.
    merging: HashSet<u64>,
}

#[derive(Default)]
pub struct Evidence {
    tallies: HashMap<usize, Tally>,
    /// Whether the first column has failed to count the rows, from 0 and from 1.
    miscounts: [bool; 2],
    /// Whether a cell was `\N`, whether one had other escapes, and whether a backslash began none.
    has_null_escape: bool,
    has_escape: bool,
    has_stray_backslash: bool,
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// Rounding leaves `-0.0` beside `0.0` in columns that are plainly numbers, so those two differ here.
fn value_of(plain: &str) -> u64 {
    let float = plain.parse::<f64>().unwrap_or_default();
    // Integers that round to one float stay apart.
    hash((float.to_bits(), plain.parse::<i128>().map_or(0, |integer| integer - float as i128)))
}

/// What a column under one decimal mark is known by across files.
fn key_of(dialect: &Dialect, column: usize, mark: usize) -> u64 {
    hash((if dialect.layout.id == Some(column) { "" } else { &dialect.layout.names[column] }, mark))
}

impl Inference {
    /// A fault of the file ends this, and is left for the real reading to report after the rows before it.
    pub fn read(&mut self, file: usize, mut table: Table) -> io::Result<()> {
        let (evidence, columns) = (self.tables.entry(file).or_default(), table.dialect.typed_columns());
        evidence.tallies = columns.iter().map(|&column| (column, Tally::default())).collect();
        evidence.has_stray_backslash = table.dialect.delimiter != b'\t';
        for row in 0.. {
            let are_text = || {
                columns.iter().all(|at| table.dialect.layout.is_text(*at) || evidence.tallies[at].is_text())
            };
            if columns.is_empty() || (row >= ROWS_MIN && evidence.has_stray_backslash && are_text()) {
                break;
            }
            let (Ok(Some((_, cells))), dialect) = (table.next(), &table.dialect) else { break };
            let Ok(cells) = cells else { continue };
            (0..)
                .zip(&mut evidence.miscounts)
                .for_each(|(first, failed)| *failed |= cells[0].parse() != Ok(first + row));
            // A bad row, such as one of units, must not decide a type. Finding out is slow, so it is done only
            // for a row that could change one.
            if !columns.iter().all(|at| evidence.tallies[at].is_usual(&cells[*at])) && !dialect.reads(&cells)
            {
                continue;
            }
            for (&column, tally) in &mut evidence.tallies {
                match &*cells[column] {
                    NULL_ESCAPE => evidence.has_null_escape = true,
                    cell if !cell.contains('\\') => {}
                    cell if unescape(cell).is_some() => evidence.has_escape = true,
                    _ => evidence.has_stray_backslash = true,
                }
                for (mark, plain) in tally.add(&cells[column]).into_iter().enumerate() {
                    let Some(plain) = plain.filter(|_| mark == 0 || dialect.may_use_commas()) else {
                        continue;
                    };
                    let record =
                        [key_of(dialect, column, mark), value_of(&plain), hash(cells[column].trim())];
                    let part = self
                        .numbers
                        .entry(record[1] as u8 % 128)
                        .or_insert_with(|| BufWriter::new(spooled_tempfile(256 << 10)));
                    part.write_all(record.map(u64::to_le_bytes).as_flattened())?;
                }
            }
        }
        Ok(())
    }

    fn find_merging(&mut self) -> io::Result<()> {
        for (_, mut part) in self.numbers.drain() {
            part.rewind()?;
            let (mut part, mut record, mut spellings) =
                (BufReader::new(part.into_inner()?), [[0; 8]; 3], HashMap::new());
            while part.read_exact(record.as_flattened_mut()).is_ok() {
                let [column, value, spelling] = record.map(u64::from_le_bytes);
                self.merging.extend(
                    (*spellings.entry(column ^ value).or_insert(spelling) != spelling).then_some(column),
                );
            }
        }
        Ok(())
    }

    /// Gives a table the types that were found for its file.
    pub fn rows(&mut self, file: usize, mut table: Table) -> io::Result<Rows> {
        self.find_merging()?;
        let evidence = self.tables.remove(&file).unwrap_or_default();
        let (dialect, tallies) = (&mut table.dialect, &evidence.tallies);
        let context = dialect.layout.context.clone();
        if !dialect.has_escapes && !evidence.has_stray_backslash && evidence.has_null_escape {
            context.note(r"`\N` is read as null, and `\n`, `\t` and `\\` are unescaped, as in PostgreSQL's text format; --backslash-escapes also keeps the quotes around a cell");
            dialect.has_escapes = true;
        } else if !dialect.has_escapes && !evidence.has_stray_backslash && evidence.has_escape {
            context.note(
                "backslashes are kept as written; for PostgreSQL's text format, pass --backslash-escapes",
            );
        }
        let shows = [0, 1]
            .map(|mark| (mark == 1 && dialect.decimal_comma) || tallies.values().any(|it| it.shows(mark)));
        for (column, tally) in
            dialect.typed_columns().into_iter().filter_map(|at| Some((at, tallies.get(&at)?)))
        {
            let (name, is_id) = (&dialect.layout.names[column], dialect.layout.id == Some(column));
            let is_unnamed = name.starts_with("Unnamed: ")
                || dialect
                    .header
                    .get(column)
                    .is_some_and(|cell| cell.is_empty() && name.starts_with(UNNAMED));
            if is_unnamed && (tally.filled == 0 || (column == 0 && evidence.miscounts.contains(&false))) {
                dialect.layout.payload.retain(|&other| other != column);
            }
            let (kind, reason) = match tally.kind(is_id, shows, dialect.may_use_commas()) {
                _ if dialect.layout.is_text(column) => continue,
                (Kind::Number { mark, .. }, _) if self.merging.contains(&key_of(dialect, column, mark)) => (
                    Kind::Text,
                    Some("different cells, as `1.10` and `1.1` are, would become one number".to_owned()),
                ),
                decided => decided,
            };
            if let Some(reason) = reason {
                context.note(format!("column {} is kept as text, since {reason}", Quoted(name)));
            } else if kind == Kind::Boolean && tally.has_letter_booleans {
                context.note(format!(
                    "`t` and `f` in column {} are read as booleans; --text-column keeps them",
                    Quoted(name)
                ));
            }
            dialect.kinds[column] = kind;
        }
        Ok(table.into_rows())
    }
}
