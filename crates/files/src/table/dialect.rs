//! How one table's rows are to be read.

use std::borrow::Cow;

use super::Cells;
use super::kinds::{Kind, could_be_thousands};
use crate::RowFault;
use crate::error::excerpt;
use crate::json_text::to_json;
use crate::layout::{Layout, VectorColumns};
use crate::numbers::{is_formula_error, push_number, shows_decimal_comma};
use crate::record::Record;
use crate::vector::Spelling;

/// A null in the text dumps of PostgreSQL and MySQL.
pub const NULL_ESCAPE: &str = r"\N";

#[derive(Clone)]
pub struct Dialect {
    pub delimiter: u8,
    pub layout: Layout,
    /// The header's cells. A table without one has none.
    pub header: Vec<String>,
    /// Whether the vectors have decimal commas.
    pub decimal_comma: bool,
    /// Whether backslashes in its cells are escapes.
    pub has_escapes: bool,
    pub has_quotes: bool,
    /// The number of rows that word2vec's first line gives.
    pub promised: Option<u64>,
    /// For each column.
    pub kinds: Vec<Kind>,
}

impl Dialect {
    /// `rows` are the first few.
    pub fn new(delimiter: u8, layout: Layout, header: Vec<String>, rows: &[Vec<String>]) -> Self {
        let values =
            || rows.iter().flat_map(|row| layout.vector.columns().iter().filter_map(|&at| row.get(at)));
        let count = |mark: char| values().filter(|value| value.contains(mark)).count();
        let is_decimal = |value: &String| value.contains(',') && !could_be_thousands(value, ',');
        let decimal_comma = match (&layout.vector, delimiter) {
            (VectorColumns::Spread(_), b';') => count(',') >= count('.'),
            (VectorColumns::Spread(_), _) => count(',') > count('.') && values().any(is_decimal),
            _ => values().any(|cell| shows_decimal_comma(cell, delimiter == b';')),
        };
        let (kinds, has_escapes) =
            (vec![Kind::Text; layout.stored()], layout.context.options.backslash_escapes);
        Self {
            delimiter,
            layout,
            header,
            decimal_comma,
            has_escapes,
            has_quotes: true,
            promised: None,
            kinds,
        }
    }

    pub fn may_use_commas(&self) -> bool {
        self.decimal_comma || self.delimiter == b';'
    }

    /// The id's and the payload's columns.
    pub fn typed_columns(&self) -> Vec<usize> {
        self.layout
            .id
            .iter()
            .chain(&self.layout.payload)
            .copied()
            .filter(|&at| at < self.kinds.len())
            .collect()
    }

    /// Whether a line is a comment, a code fence, or the header again where files were joined.
    pub fn is_no_row(&self, cells: &[String]) -> bool {
        let (first, begins_with_number) = (&cells[0], self.layout.vector.columns().contains(&0));
        let is_remark = cells.len() == 1
            || first.starts_with("# ") && begins_with_number
            || first == "#" && self.delimiter == b' ';
        let names = cells.iter().map(|cell| cell.trim_matches([' ', '\u{feff}']));
        (is_comment(first) && is_remark && self.fit(cells.to_vec()).is_err())
            || cells == ["```"]
            || (names.eq(&self.header) && self.header.iter().any(|name| name.contains(char::is_alphabetic)))
    }

    /// Gives a row one cell for each column, or refuses it.
    pub fn fit(&self, mut cells: Vec<String>) -> Cells {
        let expected = self.kinds.len();
        // Rejoins `[1, 2]` that was written without quotes.
        if let VectorColumns::Cell(at) = self.layout.vector
            && cells.len() > expected.max(at)
            && let Some(bracket) = "[{(".find(|open| cells[at].starts_with(open))
            && let Some(more) = cells[at..].iter().position(|cell| cell.ends_with(&"]})"[bracket..=bracket]))
        {
            let joined = cells[at..=at + more].join(&char::from(self.delimiter).to_string());
            cells.splice(at..=at + more, [joined]);
        }
        while cells.len() > expected && cells.pop_if(|cell| cell.is_empty()).is_some() {}
        if cells.len() == expected {
            Ok(cells)
        } else {
            Err(RowFault::Cells { actual: cells.len(), expected })
        }
    }

    pub fn record<'a>(&'a self, cells: &'a [String]) -> impl Record {
        TableRecord { dialect: self, cells }
    }

    /// Whether the row has a valid vector, or one that only an option is missing for.
    pub fn reads(&self, row: &[String]) -> bool {
        let vectors = self.fit(row.to_vec()).and_then(|cells| self.layout.vectors(&self.record(&cells)));
        matches!(vectors, Ok(_) | Err(RowFault::Bytes(_)))
    }

    /// Whether the row is labelled as spreadsheets label their sums.
    pub fn is_totals(&self, cells: &[String]) -> bool {
        const LABELS: [&str; 6] = ["Total", "TOTAL", "Totals", "Total:", "Grand Total", "Sum"];
        LABELS.contains(&&*cells[0]) && !self.layout.is_text(0) && self.delimiter != b' '
    }
}

/// Whether a line that begins with this cell may be a comment.
pub fn is_comment(first: &str) -> bool {
    first.starts_with('#') && !first.split([',', ';', '|', '\t', ' ']).next().is_some_and(is_formula_error)
}

/// A cell of a database's text dump, with its escapes undone. `None` if a backslash begins no escape.
pub fn unescape(cell: &str) -> Option<String> {
    let mut rest = cell.chars();
    let escaped = |letter| "\\bfnrtv".find(letter).map(|at| char::from(b"\\\x08\x0c\n\r\t\x0b"[at]));
    std::iter::from_fn(|| {
        rest.next().map(|next| if next == '\\' { rest.next().and_then(escaped) } else { Some(next) })
    })
    .collect()
}

struct TableRecord<'a> {
    dialect: &'a Dialect,
    cells: &'a [String],
}

impl Record for TableRecord<'_> {
    fn json(&self, column: usize) -> Cow<'_, str> {
        let (cell, Dialect { has_escapes, delimiter, kinds, .. }) = (&self.cells[column], self.dialect);
        kinds[column].literal(cell).unwrap_or_else(|| match *has_escapes && *delimiter == b'\t' {
            true if cell == NULL_ESCAPE => "null".into(),
            true => to_json(unescape(cell).as_ref().unwrap_or(cell)).into(),
            false => to_json(cell).into(),
        })
    }

    fn vector(&self, column: usize) -> Option<Spelling<'_>> {
        let cell = &self.cells[column];
        (!cell.starts_with("{\"")).then_some(Spelling::Text(cell, self.dialect.delimiter == b';'))
    }

    fn component(&self, column: usize, out: &mut Vec<f32>) -> Result<(), RowFault> {
        let (cell, decimal_comma) = (&self.cells[column], self.dialect.decimal_comma);
        if decimal_comma && could_be_thousands(cell, '.') {
            return Err(RowFault::NotANumber { position: out.len() + 1, text: excerpt(cell) });
        }
        push_number(cell, decimal_comma, out)
    }
}
