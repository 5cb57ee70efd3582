//! Finds a table's delimiter and header, by trying each on its first rows.

use std::cmp::Reverse;
use std::sync::Arc;

use super::dialect::{Dialect, is_comment};
use super::split::Splitter;
use crate::context::Context;
use crate::error::list;
use crate::layout::{Layout, VectorColumns};
use crate::numbers::{is_formula_error, is_missing};
use crate::window::{Window, line_length};
use crate::{FileFault, LayoutFault};

/// Lines looked at. A title and notes above the header must fit in the first half.
const SAMPLE_ROWS: usize = 64;
/// Where a line splits well by several, the first wins: `0,5;1,5` has decimal commas.
const DELIMITERS: [u8; 5] = [b';', b'\t', b'|', b',', b' '];
/// A column without a name is called this and its position, from 1.
pub const UNNAMED: &str = "column_";

struct Sniffed {
    dialect: Dialect,
    /// Where the first row begins.
    offset: usize,
    note: Option<&'static str>,
    /// Of the first rows, those that have a valid vector. Under a header, only one is looked for.
    good_rows: usize,
}

/// The first lines that hold anything, as one delimiter splits them.
struct Trial<'a> {
    delimiter: u8,
    context: &'a Arc<Context>,
    rows: Vec<Vec<String>>,
    /// Where each begins and ends.
    spans: Vec<(usize, usize)>,
}

/// The dialect, and where the first row begins. `None` if the text holds nothing.
pub fn sniff(
    window: &Window,
    is_tsv: bool,
    context: &Arc<Context>,
) -> Result<Option<(Dialect, usize)>, FileFault> {
    let (text, options) = (window.bytes(), &context.options);
    let declared = if let [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] = text {
        Some(*delimiter)
    } else {
        None
    };
    let mut delimiters = options.delimiter.or(declared).map_or(DELIMITERS.to_vec(), |given| vec![given]);
    delimiters.sort_by_key(|&delimiter| !(is_tsv && delimiter == b'\t'));
    let trials: Vec<_> =
        delimiters.into_iter().map(|delimiter| Trial::new(window, delimiter, context)).collect();

    let headed = trials.iter().filter(|_| !options.no_header).filter_map(Trial::with_header);
    let rank =
        |found: &Sniffed| (found.good_rows, found.dialect.delimiter != b' ', found.dialect.kinds.len());
    let mut found =
        trials.iter().find_map(Trial::word2vec).or_else(|| headed.min_by_key(|found| Reverse(rank(found))));
    if found.is_none() {
        let (bare, faults): (Vec<_>, Vec<_>) =
            trials.iter().filter_map(|it| it.without_header().transpose()).partition(Result::is_ok);
        found = bare
            .into_iter()
            .flatten()
            .min_by_key(|found| Reverse((found.good_rows, found.dialect.kinds.len() > 1)));
        // A column that one delimiter does not find is no fault if another finds it.
        let is_read = found.as_ref().is_some_and(|found| found.good_rows > 0);
        let mut faults = faults.into_iter().filter_map(Result::err);
        faults
            .find(|fault| !is_read || !matches!(fault, FileFault::Layout(LayoutFault::Missing { .. })))
            .map_or(Ok(()), Err)?;
    }
    let firsts = trials.iter().filter(|trial| trial.delimiter != b' ').filter_map(|trial| trial.rows.first());
    match (found, firsts.max_by_key(|first| first.len())) {
        (Some(found), _)
            if found.dialect.header.concat().contains('\u{fffd}')
                && str::from_utf8(&text[..found.offset]).is_err() =>
        {
            let advice = "name its encoding, as in --encoding windows-1252";
            Err(FileFault::Unsupported { kind: "not valid UTF-8 text in its header", advice })
        }
        (Some(Sniffed { dialect, offset, note, .. }), _) => {
            note.into_iter().for_each(|note| context.note(note));
            Ok(Some((dialect, offset)))
        }
        (None, Some(first)) => Err(refusal(first, context).into()),
        _ if text.iter().all(|byte| byte.is_ascii_whitespace() || DELIMITERS.contains(byte)) => Ok(None),
        _ => Err(FileFault::Text(1, "has a quoted cell that is not closed, or is longer than 16 MiB")),
    }
}

/// Why a line cannot be the header.
fn refusal(cells: &[String], context: &Arc<Context>) -> LayoutFault {
    let names = column_names(cells);
    Layout::find(names.clone(), context, false).err().unwrap_or_else(|| LayoutFault::NoVector(list(&names)))
}

fn column_names(cells: &[String]) -> Vec<String> {
    let name = |(at, cell): (usize, &String)| {
        if cell.is_empty() { format!("{UNNAMED}{}", at + 1) } else { cell.clone() }
    };
    cells.iter().take(width_of(cells)).enumerate().map(name).collect()
}

fn is_integer(cell: &str) -> bool {
    !cell.is_empty() && cell.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether a cell is a number or a vector, even a bad one, rather than a name or a title.
fn looks_like_data(cell: &str) -> bool {
    let begins_number = |text: &str| {
        text.trim_start_matches([' ', '[', '-', '+', '.']).starts_with(|c: char| c.is_ascii_digit())
    };
    let is_numeric = |c: char| !c.is_alphabetic() || c.eq_ignore_ascii_case(&'e');
    match cell.find(['[', '{', '(']) {
        Some(0) => begins_number(&cell[1..]) || cell.contains(','),
        _ if cell.starts_with("array([") || cell.starts_with("tensor([") => true,
        _ if is_missing(cell) || is_formula_error(cell) => !cell.is_empty(),
        _ => begins_number(cell) && cell.chars().all(is_numeric),
    }
}

impl<'a> Trial<'a> {
    fn new(window: &Window, delimiter: u8, context: &'a Arc<Context>) -> Self {
        let (text, mut splitter) =
            (window.bytes(), Splitter::new(delimiter, context.options.backslash_escapes, true));
        let (mut rows, mut spans, mut at) = (Vec::new(), Vec::new(), 0);
        while at < text.len() && rows.len() < SAMPLE_ROWS {
            let line = || (Vec::new(), 1 + line_length(&text[at..]));
            let (cells, bytes) = splitter.split(&text[at..], window.is_last()).unwrap_or_else(|_| line());
            if !cells.is_empty() {
                rows.push(cells.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect());
                spans.push((at, at + bytes));
            }
            at += bytes;
        }
        Self { delimiter, context, rows, spans }
    }

    /// Its first line is the number of rows and their dimension, and each row begins with its id.
    fn word2vec(&self) -> Option<Sniffed> {
        let [counts, rows @ ..] = &self.rows[..] else { return None };
        let dimension = counts.get(1)?.parse::<usize>().ok().filter(|&dimension| dimension > 1)?;
        let is_such = self.delimiter == b' '
            && !self.context.options.no_header
            && width_of(counts) == 2
            && is_integer(&counts[0]);
        (is_such && width_of(rows.first()?) - 1 == dimension).then_some(())?;
        let context = self.context.with(|options| _ = options.id_column.get_or_insert(format!("{UNNAMED}1")));
        let dialect =
            Dialect::new(self.delimiter, unnamed_layout(dimension + 1, &context).ok()?, Vec::new(), rows);
        Some(Sniffed {
            dialect: Dialect { has_quotes: false, promised: counts[0].parse().ok(), ..dialect },
            offset: self.spans[0].1,
            note: None,
            good_rows: 1,
        })
    }

    fn is_comment(&self, row: usize) -> bool {
        // Among words with their vectors, `#` is a word.
        let (first, rest) = (&self.rows[row][0], &self.rows[row][1..]);
        let is_point = !rest.is_empty() && rest.iter().all(|cell| looks_like_data(cell));
        is_comment(first) && !(self.context.options.id_column.is_some() && is_point)
    }

    fn first_data(&self) -> Option<usize> {
        (0..self.rows.len())
            .find(|&row| !self.is_comment(row) && self.rows[row].iter().any(|cell| looks_like_data(cell)))
    }

    /// A title may be a lone word such as `Embeddings`, so a header with more names beats it.
    fn with_header(&self) -> Option<Sniffed> {
        let candidates = (0..self.rows.len().min(SAMPLE_ROWS / 2)).filter_map(|row| self.header_at(row));
        candidates.min_by_key(|found| Reverse((found.good_rows, found.dialect.kinds.len() > 1)))
    }

    fn header_at(&self, row: usize) -> Option<Sniffed> {
        let (mut cells, rest) = (self.rows[row].clone(), &self.rows[row + 1..]);
        // NumPy's `savetxt` writes its header as a comment.
        match cells[0].strip_prefix('#').map(|name| name.trim().to_owned()) {
            Some(name) if !name.is_empty() => cells[0] = name,
            Some(_) if self.delimiter == b' ' => drop(cells.remove(0)),
            _ => {}
        }
        let values = cells.iter().filter(|cell| looks_like_data(cell) && !is_integer(cell)).count();
        if 2 * values >= cells.len() {
            return None;
        }
        let layout = Layout::find(column_names(&cells), self.context, false).ok()?;
        let note = match &layout.vector {
            VectorColumns::Spread(columns)
                if columns.iter().all(|&at| cells.get(at).is_some_and(|it| is_integer(it))) =>
            {
                self.numbers_as_header(row, &layout)?
            }
            &VectorColumns::Cell(at)
                if self.delimiter == b' ' && !rest.first()?.get(at)?.starts_with(['[', '{', '(']) =>
            {
                return None;
            }
            _ => None,
        };
        let dialect = Dialect::new(self.delimiter, layout, self.rows[row].clone(), rest);
        let good_rows = usize::from(rest.iter().any(|row| dialect.reads(row)));
        let is_plain = values == 0 && self.delimiter != b' ' && !self.is_comment(row);
        (good_rows > 0 || is_plain).then_some(Sniffed { dialect, offset: self.spans[row].1, note, good_rows })
    }

    /// Whether `0,1,2` names columns, as pandas writes them, and any doubt about that.
    fn numbers_as_header(&self, row: usize, layout: &Layout) -> Option<Option<&'static str>> {
        /// A run of this many consecutive numbers is unlikely to be data.
        const LONG: usize = 8;
        let columns = layout.vector.columns();
        let (from_zero, is_whole_line) = (layout.names[columns[0]] == "0", columns.len() == layout.stored());
        if !columns.is_sorted() || self.first_data().is_some_and(|first| first < row) && layout.id.is_none() {
            return None;
        }
        if layout.id.is_some()
            || (from_zero && layout.names[..layout.stored()].iter().any(|name| !is_integer(name)))
        {
            return Some(None);
        }
        let has_fractions = self.rows[row + 1..].iter().flatten().any(|cell| cell.contains(['.', ',']));
        let doubt = "the line that counts 0, 1, … is taken for the columns' names; if it is a vector, pass --no-header";
        (from_zero && is_whole_line && (has_fractions || columns.len() >= LONG)).then_some(Some(doubt))
    }

    /// Every column but the id is then part of the vector, unless an option says otherwise.
    fn without_header(&self) -> Result<Option<Sniffed>, FileFault> {
        let Some(first) = self.first_data() else { return Ok(None) };
        let (rows, options) = (&self.rows[first..], &self.context.options);
        let sharing = |width: &usize| rows.iter().filter(|row| width_of(row) == *width).count();
        let width =
            rows.iter().map(|row| width_of(row)).min_by_key(|width| Reverse(sharing(width))).unwrap_or(1);
        let above = (0..first).rev().find(|&row| !self.is_comment(row)).map(|row| &self.rows[row]);
        if let Some(above) = above.filter(|above| width > 1 && width_of(above) == width && !options.no_header)
        {
            return if self.delimiter == b' ' && rows[0][0].contains(DELIMITERS.map(char::from)) {
                Ok(None)
            } else {
                Err(refusal(above, self.context).into())
            };
        }
        if width == 1 && self.delimiter != b',' && !rows[0][0].contains(['[', '{', '(']) {
            return Ok(None);
        }
        let layout = match unnamed_layout(width, self.context) {
            Err(fault)
                if width > 1 && self.delimiter != b' ' && above.is_none() && !rows[0][0].starts_with('[') =>
            {
                return Err(fault.into());
            }
            Err(_) => return Ok(None),
            Ok(layout) => layout,
        };
        let is_unguided = layout.id.is_none() && options.vector_column.is_none() && !options.no_header;
        let dialect = Dialect::new(self.delimiter, layout, Vec::new(), rows);
        let good_rows = rows.iter().filter(|row| dialect.reads(row)).count();
        if good_rows > 0 && is_unguided && counts_up(rows) {
            let advice = "pass --id-column column_1, or --no-header if that column is part of the vector";
            return Err(FileFault::Unsupported {
                kind: "a table without a header whose first column counts up as ids do",
                advice,
            });
        }
        let advice = "there is no header, so --id-column and --vector-column know the columns as column_1, column_2, …";
        let (offset, note) = (self.spans[first].0, (good_rows == 0).then_some(advice));
        Ok(Some(Sniffed { dialect, offset, note, good_rows }))
    }
}

fn unnamed_layout(width: usize, context: &Context) -> Result<Layout, LayoutFault> {
    let context = context.with(|options| _ = options.vector_column.get_or_insert(UNNAMED.to_owned()));
    let mut layout =
        Layout::find((1..=width).map(|position| format!("{UNNAMED}{position}")).collect(), &context, false)?;
    if let &[column] = layout.vector.columns() {
        layout.vector = VectorColumns::Cell(column);
    }
    Ok(layout)
}

/// Without the empty cells at its end.
fn width_of(row: &[String]) -> usize {
    row.iter().rposition(|cell| !cell.is_empty()).map_or(1, |last| last + 1)
}

/// Whether the first column counts the rows, while others hold fractions.
fn counts_up(rows: &[Vec<String>]) -> bool {
    let number = |row: &Vec<String>| row[0].parse::<f64>().ok().filter(|value| value.fract() == 0.0);
    let is_step =
        |pair: &[Vec<String>]| number(&pair[0]).zip(number(&pair[1])).is_some_and(|(a, b)| b == a + 1.0);
    let is_fraction =
        |cell: &String| cell.replace(',', ".").parse::<f64>().is_ok_and(|value| value.fract() != 0.0);
    rows.len() >= 3 && rows.windows(2).all(is_step) && rows.iter().flatten().any(is_fraction)
}
