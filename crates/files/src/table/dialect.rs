//! How one table's rows are to be read.

use std::borrow::Cow;

use super::kinds::{Kind, could_be_thousands};
use super::split::Cells;
use crate::RowFault;
use crate::error::excerpt;
use crate::layout::{Layout, Vector};
use crate::record::{Record, push_json_string};
use crate::vector_text::{is_formula_error, parse_vector, push_number, shows_decimal_comma};

/// A null in the text dumps of PostgreSQL and MySQL.
pub const NULL_ESCAPE: &str = r"\N";

pub struct Dialect {
    pub delimiter: u8,
    pub layout: Layout,
    /// The header's cells. A table without one has none.
    pub header: Vec<String>,
    /// Whether the vectors have decimal commas.
    pub decimal_comma: bool,
    /// Whether backslashes in its cells are escapes.
    pub has_escapes: bool,
    /// For each column.
    pub kinds: Vec<Kind>,
}

impl Dialect {
    /// `rows` are the first few.
    pub fn new(delimiter: u8, layout: Layout, header: Vec<String>, rows: &[Vec<String>]) -> Self {
        let columns = if let Vector::Columns(columns) = &layout.vector { &columns[..] } else { &[] };
        let values = || rows.iter().flat_map(|row| columns.iter().filter_map(|&column| row.get(column)));
        let count = |mark: char| values().filter(|value| value.contains(mark)).count();
        let is_decimal = |value: &String| value.contains(',') && !could_be_thousands(value, ',');
        let decimal_comma = match (&layout.vector, delimiter) {
            (&Vector::Cell(at), _) => rows
                .iter()
                .filter_map(|row| row.get(at))
                .any(|cell| shows_decimal_comma(cell, delimiter == b';')),
            (_, b';') => !columns.is_empty() && count(',') >= count('.'),
            _ => count(',') > count('.') && values().any(is_decimal),
        };
        let kinds = vec![Kind::Text; layout.names.len()];
        Self { delimiter, layout, header, decimal_comma, has_escapes: false, kinds }
    }

    /// Whether a line is a comment, a code fence, or the header again where files were joined.
    pub fn is_no_row(&self, cells: &Cells) -> bool {
        let is_short = cells.len() == 1 && self.layout.names.len() > 1;
        let first = cells.first().map_or("", |first| first);
        let begins_with_number = self.layout.vector.columns().contains(&0);
        (is_comment(first)
            && cells.len() != self.layout.names.len()
            && (is_short
                || first.starts_with("# ") && begins_with_number
                || first == "#" && self.delimiter == b' '))
            || (first == "```" && cells.len() == 1)
            || (cells.len() == self.header.len()
                && self.header.iter().any(|name| name.contains(char::is_alphabetic))
                && cells.iter().zip(&self.header).all(|(cell, name)| cell.trim() == name))
    }

    /// Gives a row one cell for each column, or refuses it.
    pub fn fit<'a>(&'a self, mut cells: Cells<'a>) -> Result<TableRecord<'a>, RowFault> {
        let expected = self.layout.names.len();
        if let Vector::Cell(column) = self.layout.vector
            && cells.len() > expected
        {
            self.rejoin_vector(&mut cells, column);
        }
        while cells.len() > expected && cells.last().is_some_and(|cell| cell.is_empty()) {
            cells.pop();
        }
        if cells.len() != expected {
            return Err(RowFault::Cells { actual: cells.len(), expected });
        }
        Ok(TableRecord { dialect: self, cells })
    }

    /// Rejoins `[1, 2]` that was written without quotes.
    fn rejoin_vector(&self, cells: &mut Cells, column: usize) {
        if let Some(bracket) = "[{(".find(|open| cells[column].starts_with(open))
            && let Some(more) =
                cells[column..].iter().position(|cell| cell.ends_with(&"]})"[bracket..=bracket]))
        {
            let joined = cells[column..=column + more].join(&char::from(self.delimiter).to_string());
            cells.splice(column..=column + more, [joined.into()]);
        }
    }

    /// Whether the row has a valid vector.
    pub fn reads(&self, row: &[String]) -> bool {
        let record = self.fit(row.iter().map(|cell| cell.as_str().into()).collect());
        record.and_then(|mut record| self.layout.vectors(&mut record)).is_ok()
    }

    /// Whether the row is labelled as spreadsheets label their sums.
    pub fn is_totals(&self, cells: &Cells) -> bool {
        const LABELS: [&str; 6] = ["Total", "TOTAL", "Totals", "Total:", "Grand Total", "Sum"];
        !self.layout.as_text[0] && cells.first().is_some_and(|first| LABELS.contains(&&**first))
    }
}

/// Whether a line that begins with this cell may be a comment.
pub fn is_comment(first: &str) -> bool {
    first.starts_with('#') && !first.split([',', ';', '|', '\t', ' ']).next().is_some_and(is_formula_error)
}

/// A cell of a database's text dump, with its escapes undone. `None` if a backslash begins no escape.
pub fn unescape(cell: &str) -> Option<Cow<'_, str>> {
    if !cell.contains('\\') {
        return Some(cell.into());
    }
    let mut rest = cell.chars();
    let next = || match rest.next()? {
        '\\' => Some(
            rest.next().and_then(|c| "\\bfnrtv".find(c)).map(|at| char::from(b"\\\x08\x0c\n\r\t\x0b"[at])),
        ),
        other => Some(Some(other)),
    };
    std::iter::from_fn(next).collect::<Option<String>>().map(Cow::from)
}

pub struct TableRecord<'a> {
    dialect: &'a Dialect,
    pub cells: Cells<'a>,
}

impl Record for TableRecord<'_> {
    fn json(&mut self, column: usize, out: &mut String) -> Result<(), RowFault> {
        let cell = &self.cells[column];
        match self.dialect.kinds[column].literal(cell) {
            Some(literal) => out.push_str(&literal),
            None if !self.dialect.has_escapes => push_json_string(cell, out),
            None if cell == NULL_ESCAPE => out.push_str("null"),
            None => push_json_string(unescape(cell).as_ref().unwrap_or(cell), out),
        }
        Ok(())
    }

    fn vector(&mut self, column: usize, out: &mut Vec<f32>) -> Result<(), RowFault> {
        parse_vector(&self.cells[column], self.dialect.delimiter == b';', out)
    }

    fn component(&mut self, column: usize, out: &mut Vec<f32>) -> Result<(), RowFault> {
        let (cell, decimal_comma) = (&self.cells[column], self.dialect.decimal_comma);
        if decimal_comma && could_be_thousands(cell, '.') {
            return Err(RowFault::NotANumber { position: out.len() + 1, text: excerpt(cell) });
        }
        push_number(cell, decimal_comma, out)
    }
}
